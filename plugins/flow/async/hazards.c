/* The work pending on a copy. */
#include "plugins/flow/async/hazards.h"

#include "plugins/flow/async/hazard_index.h"

#include <stdlib.h>
#include <string.h>

/* One stream's hazards and a few of others. Past that, scanning costs more than the index. */
enum {
    MOST_LISTED_HAZARDS = MOST_HAZARDS_OF_A_STREAM + 8
};

static bool is_indexed(const struct hazards *list)
{
    return !use_index_is_empty(&list->indexed);
}

static void forget_renewable(struct hazards *list)
{
    list->renewable[false] = list->renewable[true] = NULL;
}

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
    for (uint32_t i = 0; count >= MOST_HAZARDS_OF_A_STREAM && i < list->count; i++) {
        struct hazard *const later = &list->items[i];
        if (later->fence.timeline != timeline) {
            continue;
        }
        if (oldest[later->writes]) {
            hazard_merge(oldest[later->writes], later);
            memmove(later, later + 1, (--list->count - i) * sizeof *later);
            return;
        }
        oldest[later->writes] = later;
    }
}

static bool grow(struct hazards *list)
{
    const uint32_t capacity =
        (uint32_t)min_size(list->capacity ? 2 * list->capacity : 2, MOST_LISTED_HAZARDS);
    struct hazard *const items = realloc(list->items, capacity * sizeof *items);
    if (items) {
        list->items = items;
        list->capacity = capacity;
    }
    return items != NULL;
}

static SLOW_PATH void leave_unlisted(const struct flow *flow, struct hazards *list,
                                     gpubuf_fence fence)
{
    flow->services->fences_add(&list->unlisted, fence);
    list->no_wait_modes = 0;
}

/* The list then starts again, so the copy's busiest streams seldom touch the index. */
static NOT_INLINED void move_to_index(const struct flow *flow, struct hazards *list)
{
    for (uint32_t i = 0; i < list->count; i++) {
        if (!hazard_index_add(&list->indexed, &list->items[i])) {
            leave_unlisted(flow, list, list->items[i].fence);
        }
    }
    list->count = 0;
}

void hazards_append(const struct flow *flow, struct hazards *list, const struct hazard *added)
{
    forget_renewable(list);
    if (!added->fence.timeline) {
        return;
    }
    if (added->fence.timeline != list->no_wait_timeline) {
        list->no_wait_modes &= added->writes ? 0 : GPUBUF_READ;
    }
    if (list->count == list->capacity) {
        drop_done(flow, list);
    }
    if (list->count >= MOST_HAZARDS_OF_A_STREAM) {
        merge_oldest(list, added->fence.timeline);
    }
    if (list->count == MOST_LISTED_HAZARDS) {
        move_to_index(flow, list);
    }
    if (list->count < list->capacity || grow(list)) {
        list->items[list->count++] = *added;
    } else {
        leave_unlisted(flow, list, added->fence);
    }
}

void hazards_supersede(const struct flow *flow, struct hazards *list, const struct hazard *added)
{
    if (UNLIKELY(is_indexed(list)) && hazard_index_supersede(flow, &list->indexed, added)) {
        if (added->fence.timeline != list->no_wait_timeline) {
            list->no_wait_modes = 0;
        }
        return;
    }
    uint32_t kept = 0;
    for (uint32_t i = 0; i < list->count; i++) {
        if (!hazard_supersedes(flow, added, &list->items[i])) {
            list->items[kept++] = list->items[i];
        }
    }
    list->count = kept;
    hazards_append(flow, list, added);
}

/* Caches the last of the first `count` items, if an action on the same bytes as `added` left it. */
static bool note_renewable(struct hazards *list, uint32_t count, const struct hazard *added,
                           bool writes)
{
    struct hazard *const item = count ? &list->items[count - 1] : NULL;
    if (!item || item->writes != writes || item->fence.timeline != added->fence.timeline ||
        item->is_transfer || item->more_planes || !region_equals(&item->region, &added->region)) {
        return false;
    }
    list->renewable[writes] = item;
    list->count_when_renewed[writes] = count;
    return true;
}

void hazards_record(const struct flow *flow, struct hazards *list, const struct hazard *added)
{
    hazards_supersede(flow, list, added);
    forget_renewable(list);
    if (list->no_wait_timeline == added->fence.timeline &&
        note_renewable(list, list->count, added, added->writes) && !added->writes) {
        (void)note_renewable(list, list->count - 1, added, true);
    }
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

static bool conflicts(const struct hazard *hazard, const struct box *box, bool writes)
{
    const struct box pending = hazard_box(hazard);
    return (writes || hazard->writes) && box_overlaps(&pending, box);
}

/* The next indexed hazard that the timeline does not follow. It drops those that are done. */
static const struct hazard *next_to_follow(const struct flow *flow, struct hazards *list,
                                           struct use_search *search, const struct box *box,
                                           const gpubuf_timeline *timeline)
{
    for (struct hazard *hazard; (hazard = hazard_index_next(&list->indexed, search));) {
        if (flow->services->fence_is_done(hazard->fence)) {
            hazard_index_remove(&list->indexed, hazard);
        } else if (conflicts(hazard, box, true) &&
                   !flow->services->timeline_follows(timeline, hazard->fence)) {
            return hazard;
        }
    }
    return NULL;
}

/* Whether the timeline follows what it must of the hazards outside `items`. */
static NOT_INLINED bool others_allow(const struct flow *flow, struct hazards *list,
                                     const gpubuf_region *region, bool writes,
                                     const gpubuf_timeline *timeline)
{
    for (uint32_t i = 0; i < list->unlisted.count; i++) {
        if (!flow->services->timeline_follows(timeline, gpubuf_fences(&list->unlisted)[i])) {
            return false;
        }
    }
    struct use_search search = uses_conflicting(region, writes);
    const struct box box = box_of(region);
    return !next_to_follow(flow, list, &search, &box, timeline);
}

bool hazards_scan(const struct flow *flow, struct hazards *list, const gpubuf_region *region,
                  gpubuf_mode mode, const gpubuf_timeline *timeline)
{
    gpubuf_mode no_wait_modes = GPUBUF_READ_WRITE;
    if (UNLIKELY(is_indexed(list) || list->unlisted.count)) {
        if (!others_allow(flow, list, region, mode & GPUBUF_WRITE, timeline)) {
            return false;
        }
        no_wait_modes = is_indexed(list) ? 0 : no_wait_modes; /* it saw only part of the index */
    }
    for (uint32_t i = 0; i < list->count; i++) {
        const struct hazard *const hazard = &list->items[i];
        if (hazard->fence.timeline != timeline &&
            !flow->services->timeline_follows(timeline, hazard->fence)) {
            const struct box box = box_of(region);
            if (conflicts(hazard, &box, mode & GPUBUF_WRITE)) {
                return false;
            }
            no_wait_modes &= hazard->writes ? 0 : GPUBUF_READ;
        }
    }
    if (list->no_wait_timeline != timeline) {
        forget_renewable(list);
    }
    list->no_wait_timeline = timeline;
    list->no_wait_modes = no_wait_modes;
    return true;
}

static void add_wait(const struct flow *flow, struct buffer *buffer, const struct hazard *hazard,
                     gpubuf_fence_set *waits)
{
    flow->services->fences_add(waits, hazard->fence);
    if (!hazard->is_transfer) {
        remember_awaited(buffer, hazard->fence.timeline);
    }
}

void hazards_gather(const struct flow *flow, struct copy *copy, const gpubuf_region *region,
                    bool writes, const gpubuf_timeline *timeline, gpubuf_fence_set *waits)
{
    const struct box box = box_of(region);
    hazards_gather_box(flow, copy, &box, writes, timeline, waits);
}

void hazards_gather_box(const struct flow *flow, struct copy *copy, const struct box *box,
                        bool writes, const gpubuf_timeline *timeline, gpubuf_fence_set *waits)
{
    assert_locked(&copy->buffer->lock);
    struct hazards *const list = &copy->hazards;
    for (uint32_t i = 0; i < list->count; i++) {
        const struct hazard *const hazard = &list->items[i];
        if (conflicts(hazard, box, writes) &&
            !flow->services->timeline_follows(timeline, hazard->fence)) {
            add_wait(flow, copy->buffer, hazard, waits);
        }
    }
    if (is_indexed(list)) {
        const gpubuf_region bounds = box_bounds(box);
        struct use_search search = uses_conflicting(&bounds, writes);
        for (const struct hazard *hazard;
             (hazard = next_to_follow(flow, list, &search, box, timeline));) {
            add_wait(flow, copy->buffer, hazard, waits);
        }
    }
    fences_add_all(flow, waits, &list->unlisted);
}

void hazards_collect(const struct flow *flow, const struct hazards *list, gpubuf_fence_set *reads,
                     gpubuf_fence_set *writes)
{
    for (uint32_t i = 0; i < list->count; i++) {
        flow->services->fences_add(list->items[i].writes ? writes : reads, list->items[i].fence);
    }
    struct use_search search = hazard_index_search_all();
    for (const struct hazard *hazard; (hazard = hazard_index_next(&list->indexed, &search));) {
        flow->services->fences_add(hazard->writes ? writes : reads, hazard->fence);
    }
    fences_add_all(flow, writes, &list->unlisted);
}

gpubuf_status hazards_finish(const struct flow *flow, const struct hazards *list)
{
    assert_no_locks_held();
    gpubuf_fence_set pending = {0};
    hazards_collect(flow, list, &pending, &pending);
    gpubuf_status status = GPUBUF_OK;
    for (uint32_t i = 0; i < pending.count && status == GPUBUF_OK; i++) {
        status = flow->services->fence_wait(gpubuf_fences(&pending)[i]);
        status = status == GPUBUF_ERROR_DEVICE_FAULT ? GPUBUF_OK : status;
    }
    flow->services->fences_clear(&pending);
    return status;
}

void hazards_clear(const struct flow *flow, struct hazards *list)
{
    struct use_search search = hazard_index_search_all();
    for (struct hazard *hazard; (hazard = hazard_index_next(&list->indexed, &search));) {
        hazard_index_remove(&list->indexed, hazard);
    }
    flow->services->fences_clear(&list->unlisted);
    free(list->items);
    *list = (struct hazards){0};
}

gpubuf_status wait_for_fences(const struct flow *flow, gpubuf_fence_set *waits,
                              gpubuf_timeline *timeline)
{
    assert_no_locks_held();
    const uint32_t count = waits->count;
    waits->count = 0;
    for (uint32_t i = 0; i < count; i++) {
        TRY(flow->services->timeline_wait(timeline, gpubuf_fences(waits)[i]));
    }
    return GPUBUF_OK;
}
