/*
 * Each device's copies in order of use.
 *
 * Using a copy only stamps it. The queue is put right lazily, when a victim is wanted, so the fast
 * path shares no lock between buffers.
 */
#ifndef PLUGINS_FLOW_ASYNC_LRU_H
#define PLUGINS_FLOW_ASYNC_LRU_H

#include "plugins/flow/async/async.h"

/* Values of lru_index. A copy IN_TRANSIT is counted in its device's `in_transit`. */
#define NOT_IN_LRU SIZE_MAX
#define IN_TRANSIT (SIZE_MAX - 1)

/* Exact among one context's uses; between contexts, exact to the last time that a copy was made. */
static inline uint64_t lru_tick(const struct flow *flow, struct context *context)
{
    const uint64_t epoch = atomic_load_explicit(&flow->epoch, memory_order_relaxed);
    context->now = (context->now > epoch ? context->now : epoch) + 1;
    return context->now;
}

static inline void lru_touch(struct copy *copy, uint64_t now)
{
    atomic_store_explicit(&copy->last_use, now, memory_order_relaxed);
}

/* Ends the copy's transit. False if malloc fails. */
bool lru_insert(struct flow *flow, struct context *context, struct copy *copy);

/* Leaves the copy in transit, whatever it was before. */
void lru_remove(struct flow *flow, struct copy *copy);

/* Called with the copy's buffer locked. */
typedef bool lru_filter(void *user, const struct copy *copy);

/*
 * The least recently used copy that the filter accepts, with its buffer locked; or NULL. Sets
 * `contended` if it passed over a buffer that was locked.
 */
struct copy *lru_choose(struct device *device, uint64_t now, lru_filter *accepts, void *user,
                        bool *contended);

#endif
