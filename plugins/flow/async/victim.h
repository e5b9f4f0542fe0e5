/* Choosing which copy to spill. */
#ifndef PLUGINS_FLOW_ASYNC_VICTIM_H
#define PLUGINS_FLOW_ASYNC_VICTIM_H

#include "plugins/flow/async/async.h"

/* One search for a victim, and what was in its way. */
struct shortage {
    const gpubuf_task *task; /* in: whose own holds do not count; may be NULL */
    uint64_t search;         /* in: the device's `searches` when this one began */
    bool exhausted;          /* nothing can be spilled */
    size_t fixed_bytes, held_bytes;
    size_t captured_bytes; /* whose work is on a stream that is being captured */
};

/* Whether the copy could be spilled now. */
bool victim_may_go(const struct copy *copy);

/*
 * The device's least recently used copy that may go, with its buffer locked; or NULL. Sets
 * `contended` if it passed over a buffer that another thread had locked.
 */
struct copy *victim_choose(struct flow *flow, struct context *context, int device,
                           struct shortage *shortage, bool *contended);

/* Adds up what keeps the device's copies from being spilled. */
void victim_count_obstacles(struct device *device, struct shortage *shortage);

#endif
