/* Choosing which copy to spill. victim.c has the policy. */
#ifndef PLUGINS_FLOW_ASYNC_VICTIM_H
#define PLUGINS_FLOW_ASYNC_VICTIM_H

#include "plugins/flow/async/async.h"

/* One search for a victim, which may take several calls of victim_choose. */
struct victim_search {
    uint64_t number;                       /* the device's `searches` when it began */
    const struct spill_progress *progress; /* of the request, or NULL */
    bool met_capture;                      /* a copy could have gone but for a graph capture */
};

/* What keeps the copy from being spilled now, if anything. */
enum obstacle victim_obstacle(const struct copy *copy);

/* Whether spilling it has failed during this search, because a graph capture has its stream. */
static inline bool victim_is_kept_by_capture(const struct copy *copy,
                                             const struct victim_search *search)
{
    return copy->captured_at >= search->number;
}

/* The least recently used copy that may go, with its buffer's lock taken; or NULL. It skips those
   whose buffer another thread has locked. */
struct copy *victim_least_recent(struct flow *flow, struct context *context, int device,
                                 struct victim_search *search);

/* The copy to spill next, with its buffer's lock taken; or NULL. Call it with no lock held. */
struct copy *victim_choose(struct flow *flow, struct context *context, int device,
                           struct victim_search *search);

/* For a copy that is set aside, and whose obstacle may have gone. */
void victim_reconsider(struct flow *flow, struct context *context, struct copy *copy);

/* The bytes of the device's copies that each obstacle keeps there. It looks at every copy. */
void victim_count_obstacles(struct flow *flow, struct context *context, int device,
                            size_t bytes[OBSTACLES]);

#endif
