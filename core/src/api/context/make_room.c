/*
 * Making room for memory that somebody else will take from the driver.
 *
 * What counts is what the driver says is free. Idle memory goes first. Then the flow spills, and
 * the strategy is trimmed, in rounds: a pool cannot give back a piece that a live neighbour shares.
 */
#include "common/size_text.h"
#include "core/src/api/context/context.h"

enum {
    /* Other threads may take memory as fast as it is spilled, and are not raced for ever. */
    MOST_FRUITLESS_SPILLS = 256
};

static gpubuf_status describe(const gpubuf_context *context, gpubuf_place_info *out)
{
    *out = (gpubuf_place_info){.size = sizeof *out};
    return GPUBUF_STRATEGY_CALL(&context->runtime->strategy, describe_place, context->lane.place,
                                out);
}

/* The driver hands out whole granules. */
static size_t bytes_missing(const gpubuf_place_info *device, size_t bytes)
{
    const size_t wanted = min_size(bytes, device->total_bytes);
    const size_t padding = device->granularity ? -wanted % device->granularity : 0;
    return wanted + padding - min_size(wanted + padding, device->free_bytes);
}

/* `*spilled` falls short of `bytes` if no more can go. */
static gpubuf_status spill(gpubuf_context *context, const struct usage *usage, size_t bytes,
                           size_t *spilled)
{
    *spilled = 0;
    for (unsigned fruitless = 0; *spilled < bytes && fruitless < MOST_FRUITLESS_SPILLS;) {
        const size_t before = usage->of_buffers;
        /* Asked for more, the flow would hold that against the limit, which does not apply. */
        const gpubuf_status status =
            GPUBUF_FLOW_CALL(&context->runtime->flow, make_room, &context->lane, 1);
        if (status != GPUBUF_OK) {
            return status == GPUBUF_ERROR_OUT_OF_MEMORY ? GPUBUF_OK : status;
        }
        const size_t freed = before - min_size(before, usage->of_buffers);
        *spilled += freed;
        fruitless += freed == 0;
    }
    return GPUBUF_OK;
}

/* Keeps `device` up to date. */
static gpubuf_status spill_and_trim(gpubuf_context *context, const struct usage *usage,
                                    size_t bytes, gpubuf_place_info *device)
{
    for (size_t left = usage->of_buffers; left && bytes_missing(device, bytes);) {
        const size_t missing = bytes_missing(device, bytes);
        size_t spilled = 0;
        TRY(spill(context, usage, missing, &spilled));
        GPUBUF_STRATEGY_CALL(&context->runtime->strategy, trim, context->lane.place);
        TRY(describe(context, device));
        left = spilled < missing ? 0 : left - min_size(left, spilled);
    }
    return GPUBUF_OK;
}

static gpubuf_status make_room_on_device(gpubuf_context *context, size_t bytes)
{
    gpubuf_runtime *const runtime = context->runtime;
    const int place = context->lane.place;
    struct usage *const usage = block_tables_usage(&runtime->block_tables, place);
    gpubuf_place_info device;
    TRY(describe(context, &device));
    if (bytes_missing(&device, bytes)) {
        reclaim_place(place);
        TRY(describe(context, &device));
    }
    const size_t reserved = meter_reserved(runtime->meter, place);
    const size_t most_free =
        device.free_bytes + reserved - min_size(reserved, usage_of_blocks(usage));
    if (runtime->info.kind == GPUBUF_MEMORY_MIRRORED && bytes <= most_free) {
        TRY(spill_and_trim(context, usage, bytes, &device));
    }
    /* The driver moves managed pages out of the way by itself. */
    const size_t evictable = runtime->info.kind == GPUBUF_MEMORY_MANAGED ? reserved : 0;
    if (bytes <= min_size(device.free_bytes + evictable, device.total_bytes)) {
        return GPUBUF_OK;
    }
    const size_t kept = meter_reserved(runtime->meter, place);
    return fail(GPUBUF_ERROR_OUT_OF_MEMORY,
                "no room for %s on device %d: it has %s free, and this runtime holds %s. Blocks, "
                "open actions, and fixed or acquired addresses keep their memory.",
                size_text(bytes).text, place, size_text(device.free_bytes).text,
                size_text(kept).text);
}

gpubuf_status gpubuf_make_room(gpubuf_context *context, size_t bytes)
{
    TRY(context_record(context, context_enter(context, __func__)));
    if (context->lane.timeline) {
        return context_record(context, make_room_on_device(context, bytes));
    }
    /* The system cannot say what it would grant, and the CPU's memory has nowhere to spill to. */
    if (bytes) {
        reclaim_place(context->lane.place);
    }
    return GPUBUF_OK;
}
