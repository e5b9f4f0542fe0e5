/*
 * Sets of fences: the latest of each timeline.
 *
 * Adding cannot fail, and must lose nothing. If malloc fails, the host waits for the fence instead.
 * If that fails too, the fence is kept in its own timeline, as `overflow_ticket`, and the set gets
 * an *overflow fence*. That is a fence of a timeline with no stream, and stands for the
 * `overflow_ticket` of every timeline of the runtime.
 */
#include "core/src/order/private.h"

#include <stdlib.h>

static bool grow(gpubuf_fence_set *set)
{
    const uint32_t capacity = set->capacity ? 2 * set->capacity : 4;
    gpubuf_fence *const many = realloc(set->capacity ? set->many : NULL, capacity * sizeof *many);
    if (!many) {
        return false;
    }
    if (!set->capacity) {
        many[0] = set->one;
    }
    set->many = many;
    set->capacity = capacity;
    return true;
}

/* Makes `slot` stand both for the fence that it holds and for `added`. */
static void merge_into_overflow(gpubuf_fence *slot, gpubuf_fence added)
{
    raise_ticket(&slot->timeline->overflow_ticket, slot->ticket);
    raise_ticket(&added.timeline->overflow_ticket, added.ticket);
    *slot = timeline_next_fence(&added.timeline->order->overflow);
}

gpubuf_status overflow_for_each(gpubuf_fence overflow, gpubuf_status (*operation)(gpubuf_fence))
{
    gpubuf_status result = GPUBUF_OK;
    for (gpubuf_timeline *timeline = overflow.timeline->order->all;
         timeline && wait_is_over(result); timeline = timeline->next) {
        /* A fault on one device does not end the work of another. */
        const gpubuf_status status = operation((gpubuf_fence){timeline, timeline->overflow_ticket});
        result = status == GPUBUF_OK ? result : status;
    }
    return result;
}

void fences_add(gpubuf_fence_set *set, gpubuf_fence fence)
{
    if (fence_is_done(fence)) {
        return;
    }
    gpubuf_fence *const fences = set->capacity ? set->many : &set->one;
    for (uint32_t i = 0; i < set->count;) {
        if (fences[i].timeline == fence.timeline) {
            if (fences[i].ticket < fence.ticket) {
                fences[i].ticket = fence.ticket;
            }
            return;
        }
        if (fence_is_done(fences[i])) {
            fences[i] = fences[--set->count];
        } else {
            i++;
        }
    }
    if (set->count < (set->capacity ? set->capacity : 1)) {
        fences[set->count++] = fence;
    } else if (grow(set)) {
        set->many[set->count++] = fence;
    } else if (!wait_is_over(fence_wait(fence))) {
        merge_into_overflow(&fences[0], fence);
    }
}

void fences_clear(gpubuf_fence_set *set)
{
    if (set->capacity) {
        free(set->many);
    }
    *set = (gpubuf_fence_set){0};
}
