/* The pool of reusable events, which also keeps the counters of each device's waits. */
#ifndef CORE_SRC_ORDER_EVENTS_H
#define CORE_SRC_ORDER_EVENTS_H

#include "core/src/base/lock_order.h"

#include <gpubuf/strategy.h>

struct event {
    gpubuf_event handle;
    int device;
    atomic_uint users; /* it is not recorded again until the last has released it */
    struct event *next;
};

enum order_counter {
    EVENTS_CREATED,
    EVENTS_REUSED,
    EVENTS_RECORDED,
    STREAM_WAITS,
    HOST_WAITS,
    ORDER_COUNTERS
};

struct device_events {
    struct event *idle;
    atomic_uint_least64_t counters[ORDER_COUNTERS];
};

/* Zero is a pool for no device. */
struct event_pool {
    const gpubuf_strategy_stack *strategy;
    int device_count;
    struct device_events *devices;
    word_lock lock;     /* protects each device's `idle`, and `lent` */
    struct event *lent; /* to the application */
};

gpubuf_status event_pool_start(struct event_pool *pool, const gpubuf_strategy_stack *strategy,
                               int device_count);

/* Destroys every event that is idle or lent. */
void event_pool_destroy(struct event_pool *pool);

/* An event with one user. */
gpubuf_status event_acquire(struct event_pool *pool, int device, struct event **out);

void event_release(struct event_pool *pool, struct event *event);

/* event_acquire for the application, which knows only the handle. */
gpubuf_status event_lend(struct event_pool *pool, int device, gpubuf_event *out);

/* False if the event is not on loan. */
bool event_take_back(struct event_pool *pool, gpubuf_event handle);

static inline void event_pool_count(struct event_pool *pool, int device, enum order_counter counter)
{
    atomic_fetch_add_explicit(&pool->devices[device].counters[counter], 1, memory_order_relaxed);
}

#endif
