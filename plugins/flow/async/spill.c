/* Freeing device copies without losing a byte. victim.c chooses them. */
#include "plugins/flow/async/spill.h"

#include "plugins/flow/async/copies.h"
#include "plugins/flow/async/hazards.h"
#include "plugins/flow/async/headroom.h"
#include "plugins/flow/async/holds.h"
#include "plugins/flow/async/publish.h"
#include "plugins/flow/async/transfer.h"

#include <stdio.h>

enum {
    MOST_WINDOWS = 256,           /* every write looks at each copy of its buffer */
    MOST_FRUITLESS_ROUNDS = 2048, /* of back_off: about a tenth of a second */
};

static gpubuf_status write_back(struct flow *flow, struct context *context, struct copy *copy,
                                struct pieces *dirty)
{
    TRY(publish_postponed(flow, copy->buffer));
    if (!plan_only_here(copy, dirty)) {
        return fail_malloc(flow);
    }
    if (!dirty->count) {
        return GPUBUF_OK;
    }
    struct requester requester = {.flow = flow, .context = context, .in_background = true};
    struct copy *host = NULL;
    TRY(copy_on_host(flow, context, copy->buffer, &host));
    return transfer_pieces(&requester, copy, host, dirty, &copy->extent);
}

static gpubuf_status spill(struct flow *flow, struct context *context, struct copy *copy)
{
    assert_locked(&copy->buffer->lock);
    struct pieces dirty = {0};
    const gpubuf_status status = write_back(flow, context, copy, &dirty);
    if (status == GPUBUF_OK) {
        count_up(flow, copy->place, SPILLS, 1);
        count_up(flow, copy->place, BYTES_SPILLED, pieces_size(&dirty));
        send_note(flow, (gpubuf_note){GPUBUF_NOTE_SPILL, copy->place, GPUBUF_HOST,
                                      copy->block.bytes, copy->buffer->storage->label});
        fences_add_all(flow, &copy->buffer->work_on_freed_copies[true], &copy->hazards.unlisted);
        for (uint32_t i = 0; i < copy->hazards.count; i++) {
            const struct hazard *const hazard = &copy->hazards.items[i];
            flow->services->fences_add(&copy->buffer->work_on_freed_copies[hazard->writes],
                                       hazard->fence);
        }
        copy_free(flow, context->lane->index, copy);
    }
    pieces_free(&dirty);
    return status;
}

/* Whoever gets the copy's memory next must be able to wait for the work that is pending on it. */
static gpubuf_status record_pending(const struct flow *flow, const struct context *context,
                                    const struct copy *copy)
{
    gpubuf_fence_set pending = {0};
    hazards_collect(flow, &copy->hazards, &pending);
    gpubuf_status status = GPUBUF_OK;
    for (uint32_t i = 0; i < pending.count && status == GPUBUF_OK; i++) {
        const gpubuf_fence fence = gpubuf_fences(&pending)[i];
        if (fence.timeline != context->lane->timeline) {
            status = flow->services->fence_record(fence);
        }
    }
    flow->services->fences_clear(&pending);
    return status;
}

/* Spills a copy that the flow chose, and so can do without. */
static gpubuf_status spill_victim(struct flow *flow, struct context *context, struct copy *victim)
{
    assert_locked(&victim->buffer->lock);
    gpubuf_status status = record_pending(flow, context, victim);
    if (status == GPUBUF_OK) {
        status = spill(flow, context, victim);
    }
    if (status == GPUBUF_ERROR_CAPTURING) {
        victim->captured_at = flow->devices[victim->place].searches;
    }
    return status;
}

/* Sets `freed` to the size of the copy that it spilled, or to zero if none can go. */
static gpubuf_status spill_oldest(struct flow *flow, struct context *context, int device,
                                  struct shortage *shortage, bool *contended, size_t *freed)
{
    const uint64_t search = ++flow->devices[device].searches;
    gpubuf_status status = GPUBUF_ERROR_CAPTURING;
    size_t bytes = 0;
    while (status == GPUBUF_ERROR_CAPTURING) {
        *shortage = (struct shortage){.task = shortage->task, .search = search};
        struct copy *const victim = victim_choose(flow, context, device, shortage, contended);
        if (!victim) {
            *freed = 0;
            return GPUBUF_OK;
        }
        struct buffer *const buffer = victim->buffer;
        bytes = victim->block.bytes;
        status = spill_victim(flow, context, victim);
        word_lock_drop(&buffer->lock);
    }
    TRY(status);
    *freed = bytes;
    return GPUBUF_OK;
}

/* Spills that many bytes if it can. Whether it spilled any. */
static bool spill_bytes(struct flow *flow, struct context *context, int device, size_t missing)
{
    size_t total = 0;
    struct shortage shortage = {0};
    bool contended = false;
    for (size_t freed = 0; total < missing; total += freed) {
        if (spill_oldest(flow, context, device, &shortage, &contended, &freed) != GPUBUF_OK ||
            !freed) {
            break;
        }
    }
    return total != 0;
}

bool spill_for_headroom(struct flow *flow, struct context *context, int device)
{
    /* A pool cannot give back memory that a live neighbour shares, so one round may not do. */
    bool spilled = false;
    while (spill_bytes(flow, context, device, headroom_measure(flow, device))) {
        headroom_trim(flow, device);
        headroom_keep(flow, device);
        spilled = true;
    }
    return spilled;
}

gpubuf_status spill_one(struct flow *flow, struct context *context, int device,
                        struct shortage *shortage)
{
    struct device *const state = &flow->devices[device];
    bool contended = false;
    size_t freed = 0;
    const gpubuf_status status = spill_oldest(flow, context, device, shortage, &contended, &freed);
    if (freed) {
        context->fruitless_rounds = 0;
        headroom_keep(flow, device);
        return GPUBUF_OK;
    }
    if (status != GPUBUF_ERROR_DEVICE_FAULT && !contended && headroom_give_up(flow, device)) {
        return GPUBUF_OK;
    }
    TRY(status);
    /* Memory that another thread was just freeing, or has taken but not listed, may yet serve. */
    const bool in_transit = state->in_transit != 0;
    const uint64_t memory_changes = state->memory_changes;
    const bool unsettled = in_transit || memory_changes != context->seen_memory_changes;
    context->seen_memory_changes = memory_changes;
    if (contended || (unsettled && context->fruitless_rounds < MOST_FRUITLESS_ROUNDS)) {
        back_off(context->fruitless_rounds++);
        return GPUBUF_OK;
    }
    context->fruitless_rounds = 0;
    shortage->exhausted = true;
    return GPUBUF_ERROR_OUT_OF_MEMORY;
}

gpubuf_status spill_excess_window(struct flow *flow, struct context *context, struct buffer *buffer)
{
    assert_locked(&buffer->lock);
    struct copy *oldest = NULL;
    for (struct copy *copy = buffer->window_count > MOST_WINDOWS ? buffer->copies : NULL; copy;
         copy = copy->next) {
        if (!copy_is_whole(copy) && (!oldest || copy->last_use < oldest->last_use) &&
            victim_may_go(copy)) {
            oldest = copy;
        }
    }
    const gpubuf_status status = oldest ? spill_victim(flow, context, oldest) : GPUBUF_OK;
    return status == GPUBUF_ERROR_CAPTURING ? GPUBUF_OK : status;
}

gpubuf_status spill_capacity(struct flow *flow, int device, size_t *out)
{
    *out = flow->devices[device].capacity;
    if (!*out) {
        gpubuf_place_info info = {.size = sizeof info};
        TRY(GPUBUF_STRATEGY_CALL(flow->strategy, describe_place, device, &info));
        /* The CPU's "device" is address space, of which there is more than memory. */
        const size_t total = flow->info.kind == GPUBUF_MEMORY_HOST ? SIZE_MAX : info.total_bytes;
        *out = min_size(total, flow->services->limit(flow->services, device));
        flow->devices[device].capacity = *out;
    }
    return GPUBUF_OK;
}

gpubuf_status spill_refuse(struct flow *flow, int device, size_t needed,
                           const struct shortage *shortage)
{
    const gpubuf_services *const services = flow->services;
    if (shortage->captured_bytes) {
        return services->fail(GPUBUF_ERROR_CAPTURING,
                              "device %d has no room until a graph capture ends: the buffers that "
                              "could be spilled were last used on the capturing stream",
                              device);
    }
    struct shortage obstacles = {0};
    victim_count_obstacles(&flow->devices[device], &obstacles);
    const size_t limit = services->limit(services, device);
    char advice[128];
    if (limit == SIZE_MAX) {
        (void)snprintf(advice, sizeof advice,
                       "device_limit is not set, so the device itself is full");
    } else {
        (void)snprintf(advice, sizeof advice, "raise device_limit from %zu", limit);
    }
    return services->fail(
        GPUBUF_ERROR_OUT_OF_MEMORY,
        "out of memory on device %d: %zu bytes are needed at once, while %zu are fixed, %zu are in "
        "use by open actions and %zu are in gpubuf_malloc blocks; use smaller ranges, or free "
        "those; %s (%s)",
        device, needed, obstacles.fixed_bytes, obstacles.held_bytes,
        services->allocated(services, device), advice, services->last_error());
}

gpubuf_status async_make_room(void *self, gpubuf_lane *lane, size_t bytes)
{
    struct flow *const flow = self;
    const int device = lane->place;
    size_t capacity = 0;
    TRY(spill_capacity(flow, device, &capacity));
    struct shortage shortage = {0};
    /* Nothing is spilled for a request that could never be met. */
    if (bytes > capacity || flow->services->allocated(flow->services, device) > capacity - bytes) {
        return spill_refuse(flow, device, bytes, &shortage);
    }
    struct context *const context = lane->state[flow->layer];
    if (spill_for_headroom(flow, context, device)) {
        return GPUBUF_OK;
    }
    const gpubuf_status status = spill_one(flow, context, device, &shortage);
    return shortage.exhausted ? spill_refuse(flow, device, bytes, &shortage) : status;
}

static bool is_to_be_freed(const struct copy *copy, int device, const gpubuf_region *region)
{
    return copy->place == device && copy_is_spillable(copy) &&
           region_overlaps(&copy->extent, region);
}

static gpubuf_status free_overlapping(struct flow *flow, struct context *context,
                                      struct buffer *buffer, const gpubuf_region *region,
                                      bool *freed)
{
    assert_locked(&buffer->lock);
    const int device = context->lane->place;
    for (const struct copy *copy = buffer->copies; copy; copy = copy->next) {
        if (is_to_be_freed(copy, device, region) && !victim_may_go(copy)) {
            return flow->services->fail(GPUBUF_ERROR_BUSY,
                                        "cannot free buffer \"%s\" on device %d: it is %s",
                                        buffer->storage->label, device,
                                        copy_is_fixed(copy) ? "fixed" : "in an open action");
        }
    }
    for (struct copy *copy = buffer->copies, *next; copy; copy = next) {
        next = copy->next;
        if (is_to_be_freed(copy, device, region)) {
            TRY(spill(flow, context, copy));
            *freed = true;
        }
    }
    return GPUBUF_OK;
}

gpubuf_status async_free_device(void *self, gpubuf_lane *lane, gpubuf_storage *storage,
                                const gpubuf_region *region, bool *freed)
{
    struct flow *const flow = self;
    struct buffer *const buffer = buffer_of(flow, storage);
    *freed = false;
    word_lock_take(&buffer->lock);
    const gpubuf_status status =
        free_overlapping(flow, lane->state[flow->layer], buffer, region, freed);
    word_lock_drop(&buffer->lock);
    return status;
}
