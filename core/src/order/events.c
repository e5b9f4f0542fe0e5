/* The pool of reusable events. */
#include "core/src/order/events.h"

#include "core/src/base/checks.h"

#include <stdlib.h>

gpubuf_status event_pool_start(struct event_pool *pool, const gpubuf_strategy_stack *strategy,
                               int device_count)
{
    pool->devices = calloc((size_t)device_count, sizeof *pool->devices);
    if (!pool->devices) {
        return fail_malloc("the event pool");
    }
    pool->strategy = strategy;
    pool->device_count = device_count;
    return GPUBUF_OK;
}

static void destroy_list(const struct event_pool *pool, struct event *event)
{
    while (event) {
        struct event *const next = event->next;
        GPUBUF_STRATEGY_CALL(pool->strategy, event_destroy, event->device, event->handle);
        free(event);
        event = next;
    }
}

void event_pool_destroy(struct event_pool *pool)
{
    destroy_list(pool, pool->lent);
    for (int device = 0; device < pool->device_count; device++) {
        destroy_list(pool, pool->devices[device].idle);
    }
    free(pool->devices);
    *pool = (struct event_pool){0};
}

static gpubuf_status event_create(struct event_pool *pool, int device, struct event **out)
{
    struct event *const event = malloc(sizeof *event);
    if (!event) {
        return fail_malloc("an event");
    }
    const gpubuf_status status =
        GPUBUF_STRATEGY_CALL(pool->strategy, event_create, device, &event->handle);
    if (status != GPUBUF_OK) {
        free(event);
        return status;
    }
    event->device = device;
    atomic_init(&event->users, 1);
    event_pool_count(pool, device, EVENTS_CREATED);
    *out = event;
    return GPUBUF_OK;
}

gpubuf_status event_acquire(struct event_pool *pool, int device, struct event **out)
{
    assert(device >= 0 && device < pool->device_count);
    word_lock_take(&pool->lock);
    struct event *const event = pool->devices[device].idle;
    if (event) {
        pool->devices[device].idle = event->next;
    }
    word_lock_drop(&pool->lock);
    if (!event) {
        return event_create(pool, device, out);
    }
    atomic_store_explicit(&event->users, 1, memory_order_relaxed);
    event_pool_count(pool, device, EVENTS_REUSED);
    *out = event;
    return GPUBUF_OK;
}

void event_release(struct event_pool *pool, struct event *event)
{
    if (atomic_fetch_sub_explicit(&event->users, 1, memory_order_acq_rel) == 1) {
        word_lock_take(&pool->lock);
        event->next = pool->devices[event->device].idle;
        pool->devices[event->device].idle = event;
        word_lock_drop(&pool->lock);
    }
}

gpubuf_status event_lend(struct event_pool *pool, int device, gpubuf_event *out)
{
    struct event *event = NULL;
    TRY(event_acquire(pool, device, &event));
    word_lock_take(&pool->lock);
    event->next = pool->lent;
    pool->lent = event;
    *out = event->handle;
    word_lock_drop(&pool->lock);
    return GPUBUF_OK;
}

bool event_take_back(struct event_pool *pool, gpubuf_event handle)
{
    word_lock_take(&pool->lock);
    struct event **link = &pool->lent;
    while (*link && (*link)->handle != handle) {
        link = &(*link)->next;
    }
    struct event *const found = *link;
    if (found) {
        *link = found->next;
    }
    word_lock_drop(&pool->lock);
    if (found) {
        event_release(pool, found);
    }
    return found != NULL;
}
