/* The public calls by which the application borrows events from the pool. */
#include "core/src/api/api.h"
#include "core/src/base/checks.h"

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
    TRY(check(&runtime->events, out != NULL, __func__));
    *out = GPUBUF_FLOW_CALL(&runtime->flow, events_provider, &runtime->events);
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
    return event_lend(&events->runtime->order.events, device, out);
}

gpubuf_status gpubuf_events_release(gpubuf_events *events, gpubuf_event event)
{
    TRY(check(events, true, __func__));
    if (event && !event_take_back(&events->runtime->order.events, event)) {
        return fail(GPUBUF_ERROR_INVALID, "%s: %p is not on loan from this pool", __func__,
                    (void *)event);
    }
    return GPUBUF_OK;
}

gpubuf_status gpubuf_events_counts(gpubuf_events *events, uint64_t *created, uint64_t *reused)
{
    TRY(check(events, created && reused, __func__));
    const struct event_pool *const pool = &events->runtime->order.events;
    *created = 0;
    *reused = 0;
    for (int device = 0; device < pool->device_count; device++) {
        *created += pool->devices[device].counters[EVENTS_CREATED];
        *reused += pool->devices[device].counters[EVENTS_REUSED];
    }
    return GPUBUF_OK;
}
