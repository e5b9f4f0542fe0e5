/* Making room for blocks, and the errors for a full device. */
#include "plugins/flow/async/room.h"

#include "common/size_text.h"
#include "plugins/flow/async/headroom.h"
#include "plugins/flow/async/spill.h"
#include "plugins/flow/async/victim.h"

#include <stdio.h>

gpubuf_status room_capacity(struct flow *flow, int device, size_t *out)
{
    size_t capacity = flow->devices[device].capacity;
    if (!capacity) {
        gpubuf_place_info info = {.size = sizeof info};
        TRY(GPUBUF_STRATEGY_CALL(flow->strategy, describe_place, device, &info));
        /* The CPU's "device" is address space, of which there is more than memory. */
        const size_t total = flow->info.kind == GPUBUF_MEMORY_HOST ? SIZE_MAX : info.total_bytes;
        capacity = min_size(total, flow->services->limit(flow->services, device));
        flow->devices[device].capacity = capacity;
    }
    *out = capacity;
    return GPUBUF_OK;
}

size_t room_for_copies(struct flow *flow, int device)
{
    size_t capacity = 0;
    (void)room_capacity(flow, device, &capacity);
    return capacity - min_size(capacity, flow->services->allocated(flow->services, device));
}

bool room_is_possible(const struct flow *flow, const struct shortage *shortage)
{
    /* Adding up the blocks looks at every context, which is not needed if the copies will do. */
    return shortage->needed <= flow->devices[shortage->device].resident ||
           (shortage->needed <= shortage->capacity &&
            flow->services->allocated(flow->services, shortage->device) <=
                shortage->capacity - shortage->needed);
}

/* None at all is given in the unit that the other sizes of the error most likely have. */
static struct size_text amount_text(size_t bytes)
{
    return bytes ? size_text(bytes) : (struct size_text){"0 MiB"};
}

/* The second sentence of the error. `kept` bytes of the device cannot be spilled. */
static void advise(const struct flow *flow, const struct shortage *shortage, size_t kept,
                   char *text, size_t size)
{
    const gpubuf_services *const services = flow->services;
    const size_t room = shortage->capacity - min_size(shortage->capacity, kept);
    const bool is_limited = services->limit(services, shortage->device) == shortage->capacity;
    (void)snprintf(text, size, "The strategy says: %s", services->last_error());
    gpubuf_place_info info = {.size = sizeof info};
    if (GPUBUF_STRATEGY_CALL(flow->strategy, describe_place, shortage->device, &info) !=
        GPUBUF_OK) {
        return;
    }
    /* Gaps between live blocks can waste room, but hardly half of it. */
    const bool is_full = shortage->needed > info.free_bytes / 2;
    if (is_limited && shortage->needed > room / 2) {
        (void)snprintf(text, size, "Use smaller ranges, or raise device_limit from %s.",
                       size_text(shortage->capacity).text);
    } else if (is_full) {
        (void)snprintf(text, size, "Use smaller ranges, or free memory: the device has %s left.",
                       amount_text(info.free_bytes).text);
    }
}

/* Whether the request might fit but for the `fixed` bytes, and they are not too few to matter. */
static bool addresses_are_in_the_way(const struct shortage *shortage, size_t fixed, size_t in_use)
{
    const size_t room = shortage->capacity - min_size(shortage->capacity, in_use);
    return shortage->needed <= room &&
           fixed >= min_size(shortage->needed, room - shortage->needed) && fixed;
}

gpubuf_status room_refuse(struct flow *flow, struct context *context,
                          const struct shortage *shortage)
{
    const gpubuf_services *const services = flow->services;
    const int device = shortage->device;
    if (shortage->met_capture) {
        return services->fail(GPUBUF_ERROR_CAPTURING,
                              "device %d has no room until a graph capture ends: the memory that "
                              "could be had was last used on the capturing stream",
                              device);
    }
    size_t kept_by[OBSTACLES];
    victim_count_obstacles(flow, context, device, kept_by);
    const size_t fixed = kept_by[OBSTACLE_FIX];
    const size_t in_use = kept_by[OBSTACLE_ACTION] + services->allocated(services, device);
    char advice[256];
    advise(flow, shortage, fixed + in_use, advice, sizeof advice);
    if (addresses_are_in_the_way(shortage, fixed, in_use)) {
        (void)snprintf(advice, sizeof advice,
                       "A fixed or acquired address is never spilled: unfix it, or free its device "
                       "side.");
    }
    return services->fail(GPUBUF_ERROR_OUT_OF_MEMORY,
                          "out of memory on device %d: %s needed, with %s in use and %s fixed. %s",
                          device, size_text(shortage->needed).text, amount_text(in_use).text,
                          amount_text(fixed).text, advice);
}

/* For a block, which never waits for an action. The core's attempt follows a success. */
static bool block_may_try_again(struct flow *flow, struct waiter *waiter,
                                const struct shortage *shortage)
{
    /* Attempts are counted across calls, for as long as no block has come or gone. */
    const size_t block_bytes = flow->services->allocated(flow->services, shortage->device);
    if (block_bytes != waiter->block_bytes_seen) {
        waiter->retries = 0;
    }
    waiter->may_wait = false;
    waiter->arrival = NOT_WAITING;
    const bool again = memory_await(flow, waiter, shortage) == SHORTAGE_TRY_AGAIN;
    memory_queue_leave(flow, waiter);
    memory_begin_attempt(&flow->devices[shortage->device], waiter);
    waiter->retries = again ? waiter->retries : 0;
    return again;
}

static gpubuf_status spill_for_block(struct flow *flow, struct context *context, size_t bytes,
                                     struct spill_result *out)
{
    const int device = context->lane->place;
    const size_t block_bytes = flow->services->allocated(flow->services, device);
    if (flow->devices[device].resident + block_bytes > context->used_after_spill) {
        context->block_progress = (struct spill_progress){0};
    }
    context->block_progress.wanted = bytes;
    const gpubuf_status status = spill_one(flow, context, device, &context->block_progress, out);
    context->used_after_spill = flow->devices[device].resident + block_bytes;
    return status;
}

gpubuf_status async_make_room(void *self, gpubuf_lane *lane, size_t bytes)
{
    struct flow *const flow = self;
    struct context *const context = lane->state[flow->layer];
    struct shortage shortage = {.device = lane->place, .needed = bytes};
    TRY(room_capacity(flow, lane->place, &shortage.capacity));
    if (!room_is_possible(flow, &shortage)) {
        return room_refuse(flow, context, &shortage);
    }
    if (spill_for_headroom(flow, context, lane->place)) {
        return GPUBUF_OK;
    }
    struct spill_result result;
    TRY(spill_for_block(flow, context, bytes, &result));
    if (result.try_again && !result.bytes) {
        headroom_note_taken(flow, lane->place, bytes);
    }
    shortage.met_capture = result.met_capture;
    return result.try_again || block_may_try_again(flow, &context->waiter, &shortage)
               ? GPUBUF_OK
               : room_refuse(flow, context, &shortage);
}
