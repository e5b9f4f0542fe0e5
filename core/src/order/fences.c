/* Sets of fences: the latest of each timeline. */
#include "order/timeline.h"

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
    } else {
        (void)fence_wait(fence); /* fails only if its work will never run */
    }
}

void fences_clear(gpubuf_fence_set *set)
{
    if (set->capacity) {
        free(set->many);
    }
    *set = (gpubuf_fence_set){0};
}
