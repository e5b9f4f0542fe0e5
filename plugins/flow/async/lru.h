/*
 * Each device's spillable copies in order of use.
 *
 * Using a copy only stamps it with the time. The queue is put in order when a victim is wanted, so
 * the fast path shares no lock between buffers.
 */
#ifndef PLUGINS_FLOW_ASYNC_LRU_H
#define PLUGINS_FLOW_ASYNC_LRU_H

#include "plugins/flow/async/async.h"

/*
 * The time of a use. Each context counts by itself, and catches up with the flow's epoch, which
 * moves when a copy is made. So the order is exact among one context's uses, and between contexts
 * it is exact up to the last new copy.
 */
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

/* These two take the device's lock. */

/* Adds a new copy, and ends the work of allocating it. False if malloc fails. */
bool lru_add(struct flow *flow, struct context *context, struct copy *copy);
void lru_remove(struct flow *flow, struct copy *copy);

/* The rest need the device's lock. */

/* Takes the least recently used copy out of the queue; NULL if there is none. */
struct copy *lru_pop_oldest(struct device *device);

/* Puts one back. */
void lru_push(struct device *device, struct copy *copy);

/* Counts a copy that is out of the queue as set aside for an obstacle, or with none as not. */
void lru_set_aside(struct device *device, struct copy *copy, enum obstacle obstacle);

#endif
