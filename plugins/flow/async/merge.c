/* Emptying a window into a larger copy on the same device. */
#include "plugins/flow/async/merge.h"

#include "plugins/flow/async/copies.h"
#include "plugins/flow/async/hazards.h"
#include "plugins/flow/async/publish.h"
#include "plugins/flow/async/transfer.h"
#include "plugins/flow/async/unlocking.h"
#include "plugins/flow/async/victim.h"

/* The context's uploads queue behind the move, and must not come to wait for another stream. */
static bool writers_are_followed(const struct requester *requester, struct copy *window)
{
    const gpubuf_services *const services = requester->flow->services;
    gpubuf_fence_set writers = {0};
    hazards_gather(requester->flow, window, &window->extent, false,
                   requester->context->lane->timeline, &writers);
    bool are_done = true;
    for (uint32_t i = 0; are_done && i < writers.count; i++) {
        are_done = services->fence_poll(gpubuf_fences(&writers)[i]);
    }
    services->fences_clear(&writers);
    return are_done;
}

/* The bytes that are current in the window and stale in the other. False if malloc fails. */
static bool plan_merge(struct flow *flow, const struct copy *window, const struct copy *into,
                       struct pieces *out)
{
    out->count = 0;
    return publish_postponed(flow, window->buffer) == GPUBUF_OK && plan_current(window, out) &&
           pieces_keep(out, &into->stale, true);
}

/* Whether the window is then idle, and has no byte that the other copy lacks. */
static bool empty_unlocking(struct requester *requester, struct copy *window, struct copy *into)
{
    struct flow *const flow = requester->flow;
    struct pieces pieces = {0};
    bool is_planned = plan_merge(flow, window, into, &pieces);
    if (is_planned && pieces.count && writers_are_followed(requester, window)) {
        requester->plan_is_old = false;
        copy_begin_transfer(window);
        const struct box all = copy_box(window);
        (void)transfer_unlocking(requester, window, into, &pieces, &all);
        copy_end_transfer(flow, requester->context, window);
        is_planned = plan_merge(flow, window, into, &pieces);
    }
    const bool is_empty = is_planned && !pieces.count;
    pieces_free(&pieces);
    return is_empty && victim_obstacle(window) == OBSTACLE_NONE;
}

/* A window may reach past the end of a buffer that has shrunk. */
static bool is_inside(const struct copy *window, const struct copy *into)
{
    const struct box inner = copy_box(window);
    const struct box outer = copy_box(into);
    return copy_is_whole(into) || box_contains(&outer, &inner);
}

void merge_windows_unlocking(struct flow *flow, struct context *context, struct copy *into)
{
    struct buffer *const buffer = into->buffer;
    struct requester requester = {.flow = flow, .context = context, .is_prefetch = true};
    struct copy_search search = copies_overlapping(buffer, &into->extent);
    copy_begin_transfer(into);
    for (struct copy *window; (window = copies_next(&search));) {
        if (window != into && window->place == into->place && is_inside(window, into) &&
            victim_obstacle(window) == OBSTACLE_NONE && empty_unlocking(&requester, window, into)) {
            copy_remove_keeping_work(flow, window);
            buffer_drop_lock(buffer);
            copy_free(flow, context, window);
            buffer_retake_lock(buffer);
        }
    }
    copy_end_transfer(flow, context, into);
}
