/* The services: what a plugin may ask of the core. plugin.h describes each. */
#include "core/src/api/context/open_actions.h"
#include "core/src/base/log.h"
#include "core/src/runtime/runtime.h"

static const struct layer *layer_of(const gpubuf_services *services)
{
    return (const void *)((const char *)services - offsetof(struct layer, services));
}

static gpubuf_runtime *runtime_of(const gpubuf_services *services)
{
    return services->events->runtime;
}

void tell_observers(void *runtime, const gpubuf_note *note)
{
    struct chain *flows = &((const gpubuf_runtime *)runtime)->setup->flows;
    const size_t started = atomic_load_explicit(&flows->started, memory_order_acquire);
    for (size_t position = 0; position < started; position++) {
        const struct layer *layer = chain_from_bottom(flows, position);
        if (layer->table.flow.observe) {
            flows->observing++;
            if (position < flows->started) { /* see chain_stop */
                layer->table.flow.observe(layer->self, note);
            }
            flows->observing--;
        }
    }
}

__attribute__((format(printf, 3, 4))) static void
serve_log(const gpubuf_services *services, gpubuf_log_level level, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    log_message_list(runtime_of(services)->log_level, level, format, arguments);
    va_end(arguments);
}

static const gpubuf_value *serve_option(const gpubuf_services *services, const char *key)
{
    return key ? section_value(&layer_of(services)->section, key) : NULL;
}

static size_t serve_limit(const gpubuf_services *services, int place)
{
    struct meter *const meter = runtime_of(services)->meter;
    return meter ? meter_limit(meter, place) : SIZE_MAX;
}

static void serve_set_headroom(const gpubuf_services *services, int device, size_t bytes)
{
    struct meter *const meter = runtime_of(services)->meter;
    if (meter) {
        meter_set_headroom(meter, device, bytes);
    }
}

static size_t serve_headroom(const gpubuf_services *services, int place)
{
    struct meter *const meter = runtime_of(services)->meter;
    return meter ? meter_headroom(meter, place) : 0;
}

static size_t serve_reserved(const gpubuf_services *services, int place)
{
    struct meter *const meter = runtime_of(services)->meter;
    return meter ? meter_reserved(meter, place) : 0;
}

static void serve_await_frees(bool begins)
{
    if (begins) {
        memory_waiters++;
    } else {
        memory_waiters--;
    }
}

static size_t serve_allocated(const gpubuf_services *services, int place)
{
    const struct block_tables *const tables = &runtime_of(services)->block_tables;
    const bool is_place = (size_t)(place - GPUBUF_HOST) < tables->places;
    return is_place ? usage_of_blocks(block_tables_usage(tables, place)) : 0;
}

static int serve_default_device(const gpubuf_services *services)
{
    return runtime_of(services)->default_device;
}

static void serve_note(const gpubuf_services *services, const gpubuf_note *note)
{
    tell_observers(runtime_of(services), note);
}

static bool serve_thread_holds_action(const gpubuf_services *services)
{
    gpubuf_runtime *const runtime = runtime_of(services);
    /* A flow that knows nothing of orphans can be kept from waiting for them only in this way. */
    return thread_holds_action(runtime) ||
           (!runtime->flow.ops.lane_orphaned && runtime_has_orphans(runtime));
}

static gpubuf_status serve_timeline_create(const gpubuf_services *services, int device,
                                           gpubuf_timeline **out)
{
    gpubuf_runtime *const runtime = runtime_of(services);
    if (!gpubuf_has_device(runtime)) {
        return fail(GPUBUF_ERROR_NO_DEVICE, "there are no streams without a GPU");
    }
    TRY(runtime_resolve_device(runtime, device, &device));
    return timeline_create(&runtime->order, device, 0, out);
}

static gpubuf_queue serve_timeline_queue(const gpubuf_timeline *timeline)
{
    return timeline->queue;
}

gpubuf_services services_of(gpubuf_runtime *runtime)
{
    return (gpubuf_services){
        .size = sizeof(gpubuf_services),
        .events = &runtime->events,
        .fail = fail,
        .last_error = gpubuf_last_error,
        .log = serve_log,
        .option = serve_option,
        .limit = serve_limit,
        .allocated = serve_allocated,
        .default_device = serve_default_device,
        .note = serve_note,
        .thread_holds_action = serve_thread_holds_action,
        .timeline_create = serve_timeline_create,
        .timeline_retire = timeline_retire,
        .timeline_queue = serve_timeline_queue,
        .timeline_advance = timeline_advance,
        .timeline_mark = timeline_mark,
        .timeline_wait = timeline_wait,
        .timeline_follows = timeline_follows,
        .fence_record = fence_record,
        .fence_is_done = fence_is_done,
        .fence_poll = fence_poll,
        .fence_wait = fence_wait,
        .fences_add = fences_add,
        .fences_clear = fences_clear,
        .set_headroom = serve_set_headroom,
        .headroom = serve_headroom,
        .lane_is_orphaned = lane_is_orphaned,
        .fence_query = fence_query,
        .reserved = serve_reserved,
        .await_frees = serve_await_frees,
    };
}
