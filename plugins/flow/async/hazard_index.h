/*
 * The older hazards of a copy that many streams use, kept so that an action's cost does not grow
 * with the streams that it does not conflict with. Only hazards.c calls this.
 */
#ifndef PLUGINS_FLOW_ASYNC_HAZARD_INDEX_H
#define PLUGINS_FLOW_ASYNC_HAZARD_INDEX_H

#include "plugins/flow/async/async.h"

/* A tile loop has this many pieces in flight at most, and each hazard lengthens every scan. */
enum {
    MOST_HAZARDS_OF_A_STREAM = 16
};

static inline gpubuf_region hazard_bounds(const struct hazard *hazard)
{
    const struct box box = hazard_box(hazard);
    return box_bounds(&box);
}

/* Makes `into` stand for both. They are of one timeline, and both read or both write. */
static inline void hazard_merge(struct hazard *into, const struct hazard *other)
{
    const gpubuf_region bounds[] = {hazard_bounds(into), hazard_bounds(other)};
    into->region = region_span_of_both(&bounds[0], &bounds[1]);
    into->more_planes = 0;
    into->plane_stride = 0;
    if (into->fence.ticket < other->fence.ticket) {
        into->fence.ticket = other->fence.ticket;
    }
}

/* Whether waiting for `added` will do wherever one would have had to wait for `old`. */
static inline bool hazard_supersedes(const struct flow *flow, const struct hazard *added,
                                     const struct hazard *old)
{
    /* Reads do not wait for each other, so one stands only for its own stream's. */
    const bool is_ordered =
        added->writes || (!old->writes && old->fence.timeline == added->fence.timeline);
    const struct box boxes[] = {hazard_box(added), hazard_box(old)};
    /* A transfer is queued without the buffer's lock, and so misses what was added meanwhile. */
    return is_ordered && box_contains(&boxes[0], &boxes[1]) &&
           (!added->is_transfer ||
            flow->services->timeline_follows(added->fence.timeline, old->fence));
}

/* False if malloc fails. */
bool hazard_index_add(struct use_index *index, const struct hazard *added);

/* Removes what `added` supersedes. True if it has taken the place of one, and so is added. */
bool hazard_index_supersede(const struct flow *flow, struct use_index *index,
                            const struct hazard *added);

/* The next that the search finds, or NULL. */
struct hazard *hazard_index_next(const struct use_index *index, struct use_search *search);

/* A search for them all. */
struct use_search hazard_index_search_all(void);

void hazard_index_remove(struct use_index *index, struct hazard *hazard);

#endif
