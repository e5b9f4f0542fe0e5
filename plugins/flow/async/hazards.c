/* The work pending on a copy. */
#include "plugins/flow/async/hazards.h"

#include <stdlib.h>
#include <string.h>

static void drop_done(const struct flow *flow, struct hazards *list)
{
    uint32_t kept = 0;
    for (uint32_t i = 0; i < list->count; i++) {
        if (!flow->services->fence_is_done(list->items[i].fence)) {
            list->items[kept++] = list->items[i];
        }
    }
    list->count = kept;
}

/* Once the timeline has too many hazards, merges its oldest two reads or writes. */
static void merge_oldest(struct hazards *list, const gpubuf_timeline *timeline)
{
    uint32_t count = 0;
    for (uint32_t i = 0; i < list->count; i++) {
        count += list->items[i].fence.timeline == timeline;
    }
    struct hazard *oldest[2] = {NULL, NULL}; /* read, write */
    for (uint32_t i = 0; count >= HAZARDS_BEFORE_MERGING && i < list->count; i++) {
        struct hazard *const later = &list->items[i];
        struct hazard *const earlier = oldest[later->writes];
        if (later->fence.timeline != timeline) {
            continue;
        }
        if (!earlier) {
            oldest[later->writes] = later;
            continue;
        }
        earlier->region = region_span_of_both(&earlier->region, &later->region);
        if (earlier->fence.ticket < later->fence.ticket) {
            earlier->fence.ticket = later->fence.ticket;
        }
        memmove(later, later + 1, (--list->count - i) * sizeof *later);
        return;
    }
}

static bool grow(struct hazards *list)
{
    const uint32_t capacity = list->capacity ? 2 * list->capacity : 2;
    struct hazard *const items = realloc(list->items, capacity * sizeof *items);
    if (items) {
        list->items = items;
        list->capacity = capacity;
    }
    return items != NULL;
}

void hazards_append(const struct flow *flow, struct hazards *list, const struct hazard *added)
{
    if (!added->fence.timeline) {
        return;
    }
    if (added->fence.timeline != list->no_wait_timeline) {
        list->no_wait_modes &= added->writes ? 0 : GPUBUF_READ;
    }
    if (list->count == list->capacity) {
        drop_done(flow, list);
    }
    if (list->count >= HAZARDS_BEFORE_MERGING) {
        merge_oldest(list, added->fence.timeline);
    }
    if (list->count < list->capacity || grow(list)) {
        list->items[list->count++] = *added;
    } else {
        flow->services->fences_add(&list->unlisted, added->fence);
        list->no_wait_modes = 0;
    }
}

void hazards_supersede(const struct flow *flow, struct hazards *list, const struct hazard *added)
{
    uint32_t kept = 0;
    for (uint32_t i = 0; i < list->count; i++) {
        const struct hazard *const old = &list->items[i];
        /* Reads do not wait for each other, so one stands only for its own stream's. */
        const bool followed =
            added->writes || (!old->writes && old->fence.timeline == added->fence.timeline);
        if (!followed || !region_contains(&added->region, &old->region)) {
            list->items[kept++] = *old;
        }
    }
    list->count = kept;
    hazards_append(flow, list, added);
}

bool hazards_forget_awaited(struct buffer *buffer, const gpubuf_timeline *timeline)
{
    assert_locked(&buffer->lock);
    for (unsigned i = 0; i < buffer->awaited_stream_count; i++) {
        if (buffer->awaited_streams[i] == timeline) {
            buffer->awaited_streams[i] = buffer->awaited_streams[--buffer->awaited_stream_count];
            return true;
        }
    }
    return false;
}

static void remember_awaited(struct buffer *buffer, gpubuf_timeline *timeline)
{
    if (!hazards_forget_awaited(buffer, timeline) &&
        buffer->awaited_stream_count == MOST_AWAITED_STREAMS) {
        (void)hazards_forget_awaited(buffer, buffer->awaited_streams[0]);
    }
    buffer->awaited_streams[buffer->awaited_stream_count++] = timeline;
}

static bool conflicts(const struct hazard *hazard, const gpubuf_region *region, bool writes)
{
    return (writes || hazard->writes) && region_overlaps(&hazard->region, region);
}

bool hazards_scan(const struct flow *flow, struct hazards *list, const gpubuf_region *region,
                  gpubuf_mode mode, const gpubuf_timeline *timeline)
{
    for (uint32_t i = 0; i < list->unlisted.count; i++) {
        if (!flow->services->timeline_follows(timeline, gpubuf_fences(&list->unlisted)[i])) {
            return false;
        }
    }
    gpubuf_mode no_wait_modes = GPUBUF_READ_WRITE;
    for (uint32_t i = 0; i < list->count; i++) {
        const struct hazard *const hazard = &list->items[i];
        if (hazard->fence.timeline != timeline &&
            !flow->services->timeline_follows(timeline, hazard->fence)) {
            if (conflicts(hazard, region, mode & GPUBUF_WRITE)) {
                return false;
            }
            no_wait_modes &= hazard->writes ? 0 : GPUBUF_READ;
        }
    }
    list->no_wait_timeline = timeline;
    list->no_wait_modes = no_wait_modes;
    return true;
}

void hazards_gather(const struct flow *flow, struct copy *copy, const gpubuf_region *region,
                    bool writes, const gpubuf_timeline *timeline, gpubuf_fence_set *waits)
{
    assert_locked(&copy->buffer->lock);
    fences_add_all(flow, waits, &copy->hazards.unlisted);
    for (uint32_t i = 0; i < copy->hazards.count; i++) {
        const struct hazard *const hazard = &copy->hazards.items[i];
        if (conflicts(hazard, region, writes) &&
            !flow->services->timeline_follows(timeline, hazard->fence)) {
            flow->services->fences_add(waits, hazard->fence);
            if (!hazard->is_transfer) {
                remember_awaited(copy->buffer, hazard->fence.timeline);
            }
        }
    }
}

void hazards_collect(const struct flow *flow, const struct hazards *list, gpubuf_fence_set *fences)
{
    fences_add_all(flow, fences, &list->unlisted);
    for (uint32_t i = 0; i < list->count; i++) {
        flow->services->fences_add(fences, list->items[i].fence);
    }
}

gpubuf_status hazards_finish(const struct flow *flow, const struct hazards *list)
{
    gpubuf_fence_set pending = {0};
    hazards_collect(flow, list, &pending);
    gpubuf_status status = GPUBUF_OK;
    for (uint32_t i = 0; i < pending.count && status == GPUBUF_OK; i++) {
        status = flow->services->fence_wait(gpubuf_fences(&pending)[i]);
        status = status == GPUBUF_ERROR_DEVICE_FAULT ? GPUBUF_OK : status;
    }
    flow->services->fences_clear(&pending);
    return status;
}

gpubuf_status wait_for_fences(const struct flow *flow, gpubuf_fence_set *waits,
                              gpubuf_timeline *timeline)
{
    const uint32_t count = waits->count;
    waits->count = 0;
    for (uint32_t i = 0; i < count; i++) {
        TRY(flow->services->timeline_wait(timeline, gpubuf_fences(waits)[i]));
    }
    return GPUBUF_OK;
}
