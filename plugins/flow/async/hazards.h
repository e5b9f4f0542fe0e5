/*
 * The work pending on a copy, and so who must wait for whom.
 *
 * A copy has few hazards for each stream. Work that was ordered after other work replaces it, and
 * past a bound the oldest two merge, which can add a wait but never lose one. All of this is under
 * the buffer's lock, or on a copy that is in no buffer.
 */
#ifndef PLUGINS_FLOW_ASYNC_HAZARDS_H
#define PLUGINS_FLOW_ASYNC_HAZARDS_H

#include "plugins/flow/async/async.h"

/* Adds work that has not been ordered after the rest. */
void hazards_append(const struct flow *flow, struct hazards *list, const struct hazard *added);

/* Adds work that follows what it conflicts with, in place of what it therefore stands for. */
void hazards_supersede(const struct flow *flow, struct hazards *list, const struct hazard *added);

/*
 * Records an action that repeats an earlier one, as most do, by giving that one's hazard the new
 * ticket. If it gives false, nothing has changed, and the caller must use hazards_record.
 */
static FAST_PATH bool hazards_renew(struct hazards *list, const gpubuf_region *region,
                                    gpubuf_fence fence, bool writes)
{
    struct hazard *const old = list->renewable[writes];
    if (UNLIKELY(!old) || UNLIKELY(list->no_wait_timeline != fence.timeline) ||
        UNLIKELY(!region_equals(&old->region, region))) {
        return !fence.timeline && !list->count; /* the CPU leaves no work pending */
    }
    old->fence.ticket = fence.ticket;
    list->count = list->count_when_renewed[writes];
    return true;
}

/* hazards_supersede for any action. The next like it can then be renewed. */
void hazards_record(const struct flow *flow, struct hazards *list, const struct hazard *added);

/* Adds to `waits` what an access on `timeline`, or the host for NULL, must follow and does not. */
void hazards_gather(const struct flow *flow, struct copy *copy, const gpubuf_region *region,
                    bool writes, const gpubuf_timeline *timeline, gpubuf_fence_set *waits);

void hazards_gather_box(const struct flow *flow, struct copy *copy, const struct box *box,
                        bool writes, const gpubuf_timeline *timeline, gpubuf_fence_set *waits);

/* hazards_allow by looking at the hazards. Fills the cache. */
bool hazards_scan(const struct flow *flow, struct hazards *list, const gpubuf_region *region,
                  gpubuf_mode mode, const gpubuf_timeline *timeline);

/* hazards_allow from the cache alone. False means only that it is not known. */
static FAST_PATH bool hazards_known_to_allow(const struct hazards *list, gpubuf_mode mode,
                                             const gpubuf_timeline *timeline)
{
    return list->no_wait_timeline == timeline && list->no_wait_modes >= mode;
}

/* Whether hazards_gather would add nothing. */
static FAST_PATH bool hazards_allow(const struct flow *flow, struct hazards *list,
                                    const gpubuf_region *region, gpubuf_mode mode,
                                    const gpubuf_timeline *timeline)
{
    return hazards_known_to_allow(list, mode, timeline) ||
           hazards_scan(flow, list, region, mode, timeline);
}

/* Adds the fences of all the work to one set or the other. They may be the same set. */
void hazards_collect(const struct flow *flow, const struct hazards *list, gpubuf_fence_set *reads,
                     gpubuf_fence_set *writes);

/* Blocks until none of the work can touch the copy again: it is done, or its device has faulted. */
gpubuf_status hazards_finish(const struct flow *flow, const struct hazards *list);

void hazards_clear(const struct flow *flow, struct hazards *list);

/* Has the timeline, or the host for NULL, follow every fence. Empties the set either way. */
gpubuf_status wait_for_fences(const struct flow *flow, gpubuf_fence_set *waits,
                              gpubuf_timeline *timeline);

/*
 * Whether another stream had to wait for this one's last action on the buffer; and forgets that.
 * Its next action there is likely to be awaited too, so its event is worth recording at once.
 */
bool hazards_forget_awaited(struct buffer *buffer, const gpubuf_timeline *timeline);

#endif
