/* The pool of reusable events, and the public calls on it. */
#include "order/events.h"

#include "base/checks.h"
#include "common/lock.h"
#include "runtime.h"

#include <stdlib.h>

struct device_events {
    struct event *idle;
    atomic_uint_least64_t counters[ORDER_COUNTERS];
};

struct gpubuf_events {
    gpubuf_runtime *runtime;
    word_lock lock;                /* protects `devices`, each `idle`, and `lent` */
    struct device_events *devices; /* made on first use: the pool is older than the strategy */
    struct event *lent;
};

gpubuf_events *events_create(gpubuf_runtime *runtime)
{
    gpubuf_events *const events = calloc(1, sizeof *events);
    if (events) {
        events->runtime = runtime;
    }
    return events;
}

static void destroy_list(const gpubuf_runtime *runtime, struct event *event)
{
    while (event) {
        struct event *const next = event->next;
        GPUBUF_STRATEGY_CALL(&runtime->strategy, event_destroy, event->device, event->handle);
        free(event);
        event = next;
    }
}

void events_drain(gpubuf_events *events)
{
    destroy_list(events->runtime, events->lent);
    events->lent = NULL;
    for (int device = 0; events->devices && device < events->runtime->info.device_count; device++) {
        destroy_list(events->runtime, events->devices[device].idle);
    }
    free(events->devices);
    events->devices = NULL;
}

void events_count(gpubuf_events *events, int device, enum order_counter counter)
{
    atomic_fetch_add_explicit(&events->devices[device].counters[counter], 1, memory_order_relaxed);
}

uint64_t events_counted(gpubuf_events *events, int device, enum order_counter counter)
{
    word_lock_take(&events->lock);
    const uint64_t count =
        events->devices && device >= 0 ? events->devices[device].counters[counter] : 0;
    word_lock_drop(&events->lock);
    return count;
}

static gpubuf_status event_create(gpubuf_events *events, int device, struct event **out)
{
    struct event *const event = malloc(sizeof *event);
    if (!event) {
        return fail_heap("an event");
    }
    const gpubuf_status status =
        GPUBUF_STRATEGY_CALL(&events->runtime->strategy, event_create, device, &event->handle);
    if (status != GPUBUF_OK) {
        free(event);
        return status;
    }
    event->device = device;
    atomic_init(&event->users, 1);
    events_count(events, device, EVENTS_CREATED);
    *out = event;
    return GPUBUF_OK;
}

gpubuf_status events_prepare(gpubuf_events *events)
{
    word_lock_take(&events->lock);
    if (!events->devices) {
        events->devices =
            calloc((size_t)events->runtime->info.device_count, sizeof *events->devices);
    }
    const bool ready = events->devices != NULL;
    word_lock_drop(&events->lock);
    return ready ? GPUBUF_OK : fail_heap("the event pool");
}

gpubuf_status event_take(gpubuf_events *events, int device, struct event **out)
{
    word_lock_take(&events->lock);
    struct device_events *const pool = &events->devices[device];
    struct event *const event = pool->idle;
    if (event) {
        pool->idle = event->next;
    }
    word_lock_drop(&events->lock);
    if (!event) {
        return event_create(events, device, out);
    }
    atomic_store_explicit(&event->users, 1, memory_order_relaxed);
    events_count(events, device, EVENTS_REUSED);
    *out = event;
    return GPUBUF_OK;
}

void event_let_go(gpubuf_events *events, struct event *event)
{
    if (atomic_fetch_sub_explicit(&event->users, 1, memory_order_acq_rel) == 1) {
        word_lock_take(&events->lock);
        event->next = events->devices[event->device].idle;
        events->devices[event->device].idle = event;
        word_lock_drop(&events->lock);
    }
}

static gpubuf_status check(gpubuf_events *events, bool has_outputs, const char *call)
{
    if (!events || !has_outputs) {
        return fail(GPUBUF_ERROR_INVALID, "%s: %s is NULL", call,
                    events ? "an output" : "the event pool");
    }
    return runtime_check(events->runtime, call);
}

gpubuf_status gpubuf_events_provider(gpubuf_runtime *runtime, gpubuf_events **out)
{
    TRY(runtime_check(runtime, __func__));
    TRY(check(runtime->events, out != NULL, __func__));
    *out = GPUBUF_FLOW_CALL(&runtime->flow, events_provider, runtime->events);
    return GPUBUF_OK;
}

gpubuf_status gpubuf_events_acquire(gpubuf_events *events, int device, gpubuf_event *out)
{
    TRY(check(events, out != NULL, __func__));
    if (!gpubuf_has_device(events->runtime)) {
        return fail(GPUBUF_ERROR_NO_DEVICE, "%s: there are no events without a GPU", __func__);
    }
    if (device == GPUBUF_HOST) {
        return fail(GPUBUF_ERROR_INVALID, "%s: the host has no events", __func__);
    }
    TRY(runtime_resolve_device(events->runtime, device, &device));
    struct event *event = NULL;
    TRY(events_prepare(events));
    TRY(event_take(events, device, &event));
    word_lock_take(&events->lock);
    event->next = events->lent;
    events->lent = event;
    *out = event->handle;
    word_lock_drop(&events->lock);
    return GPUBUF_OK;
}

gpubuf_status gpubuf_events_release(gpubuf_events *events, gpubuf_event event)
{
    TRY(check(events, true, __func__));
    if (!event) {
        return GPUBUF_OK;
    }
    word_lock_take(&events->lock);
    struct event **link = &events->lent;
    while (*link && (*link)->handle != event) {
        link = &(*link)->next;
    }
    struct event *const found = *link;
    if (found) {
        *link = found->next;
    }
    word_lock_drop(&events->lock);
    if (!found) {
        return fail(GPUBUF_ERROR_INVALID, "%s: %p is not on loan from this pool", __func__,
                    (void *)event);
    }
    event_let_go(events, found);
    return GPUBUF_OK;
}

gpubuf_status gpubuf_events_counts(gpubuf_events *events, uint64_t *created, uint64_t *reused)
{
    TRY(check(events, created && reused, __func__));
    *created = 0;
    *reused = 0;
    for (int device = 0; device < events->runtime->info.device_count; device++) {
        *created += events_counted(events, device, EVENTS_CREATED);
        *reused += events_counted(events, device, EVENTS_REUSED);
    }
    return GPUBUF_OK;
}
