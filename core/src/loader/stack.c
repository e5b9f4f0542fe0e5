/* Starting and stopping a runtime's two stacks of plugins, and the services that each gets. */
#include "loader/stack.h"

#include "base/error.h"
#include "base/log.h"
#include "common/try.h"
#include "core/src/order/order.h"
#include "handles/handles.h"
#include "loader/meter.h"
#include "runtime.h"

#include <stdio.h>

static const struct layer *layer_of(const gpubuf_services *services)
{
    return (const void *)((const char *)services - offsetof(struct layer, services));
}

gpubuf_runtime *runtime_of_services(const gpubuf_services *services)
{
    return layer_of(services)->runtime;
}

void runtime_note(const gpubuf_runtime *runtime, const gpubuf_note *note)
{
    const struct chain *flows = &runtime->plan->flows;
    const size_t started = atomic_load_explicit(&flows->started, memory_order_acquire);
    for (size_t position = 0; position < started; position++) {
        const struct layer *layer = chain_from_bottom(flows, position);
        if (layer->table.flow.observe) {
            layer->table.flow.observe(layer->self, note);
        }
    }
}

__attribute__((format(printf, 3, 4))) static void
serve_log(const gpubuf_services *services, gpubuf_log_level level, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    log_message_list(runtime_of_services(services), level, format, arguments);
    va_end(arguments);
}

static const gpubuf_value *serve_option(const gpubuf_services *services, const char *key)
{
    return key ? section_value(&layer_of(services)->section, key) : NULL;
}

static size_t serve_limit(const gpubuf_services *services, int place)
{
    return runtime_limit(runtime_of_services(services), place);
}

static void serve_note(const gpubuf_services *services, const gpubuf_note *note)
{
    runtime_note(runtime_of_services(services), note);
}

static gpubuf_status serve_timeline_create(const gpubuf_services *services, int device,
                                           gpubuf_timeline **out)
{
    gpubuf_runtime *const runtime = runtime_of_services(services);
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

static void order_provide(gpubuf_runtime *runtime, gpubuf_services *services)
{
    services->events = &runtime->events;
    services->timeline_create = serve_timeline_create;
    services->timeline_retire = timeline_retire;
    services->timeline_queue = serve_timeline_queue;
    services->timeline_advance = timeline_advance;
    services->timeline_mark = timeline_mark;
    services->timeline_wait = timeline_wait;
    services->timeline_follows = timeline_follows;
    services->fence_record = fence_record;
    services->fence_is_done = fence_is_done;
    services->fence_poll = fence_poll;
    services->fence_wait = fence_wait;
    services->fences_add = fences_add;
    services->fences_clear = fences_clear;
}

static gpubuf_status fail_in(const struct layer *layer, gpubuf_status status)
{
    return fail(status, "%s '%s' (%s): %s", kind_name(layer->kind), layer->table.plugin.name,
                layer->origin, gpubuf_last_error());
}

/* Starts the lowest layer that has not started, over `below`. */
static gpubuf_status start_next(gpubuf_runtime *runtime, struct chain *chain,
                                const struct flat_stack *below)
{
    const size_t position = atomic_load(&chain->started);
    struct layer *layer = chain_from_bottom(chain, position);
    layer->runtime = runtime;
    layer->services = (gpubuf_services){.size = sizeof(gpubuf_services),
                                        .layer = (uint32_t)position,
                                        .fail = fail,
                                        .last_error = gpubuf_last_error,
                                        .log = serve_log,
                                        .option = serve_option,
                                        .limit = serve_limit,
                                        .note = serve_note,
                                        .thread_holds_action = handles_thread_holds_action};
    if (layer->kind == GPUBUF_PLUGIN_FLOW) {
        layer->services.strategy = &runtime->strategy;
        layer->services.flow = below ? &below->flow : NULL;
    } else {
        layer->services.strategy = below ? &below->strategy : NULL;
    }
    order_provide(runtime, &layer->services);
    handles_provide(&layer->services);

    const gpubuf_plugin *plugin = &layer->table.plugin;
    layer->self = &layer->services;
    if (plugin->init) {
        /* Stands if the plugin words no cause; a stale text would mislead. */
        char earlier[ERROR_BYTES];
        (void)snprintf(earlier, sizeof earlier, "%s", gpubuf_last_error());
        fail(GPUBUF_OK, "its `init` failed and gave no cause");
        const gpubuf_status status = plugin->init(&layer->services, &layer->self);
        if (status != GPUBUF_OK) {
            return fail_in(layer, status);
        }
        fail(GPUBUF_OK, "%s", earlier);
    }
    table_flatten(layer->kind, &layer->table, layer->self, below, &layer->flat);
    atomic_store(&chain->started, position + 1);
    return GPUBUF_OK;
}

/* Comes after `init`, which may first say that there is no device. */
static gpubuf_status check_complete(const struct layer *layer, bool has_device)
{
    const char *missing = table_missing(layer->kind, &layer->flat.ops, has_device);
    if (!missing) {
        return GPUBUF_OK;
    }
    return fail_in(
        layer, fail(GPUBUF_ERROR_PLUGIN,
                    "the operation `%s` is missing: define it, or inherit it from an `upstream`",
                    missing));
}

static gpubuf_status describe(const struct layer *layer, gpubuf_strategy_info *info)
{
    TRY(check_complete(layer, false));
    *info = (gpubuf_strategy_info){.size = sizeof *info};
    gpubuf_status status = GPUBUF_STRATEGY_CALL(&layer->flat.strategy, describe, info);
    if (status == GPUBUF_OK && (info->kind < GPUBUF_MEMORY_HOST ||
                                info->kind > GPUBUF_MEMORY_MANAGED || info->device_count < 1)) {
        status = fail(GPUBUF_ERROR_PLUGIN,
                      "`describe` must set `kind`, and `device_count` to 1 or more");
    }
    return status == GPUBUF_OK ? check_complete(layer, info->kind != GPUBUF_MEMORY_HOST)
                               : fail_in(layer, status);
}

static gpubuf_status start_bottom(gpubuf_runtime *runtime)
{
    struct plan *plan = runtime->plan;
    const gpubuf_status status = start_next(runtime, &plan->strategies, NULL);
    if (status != GPUBUF_ERROR_NO_DEVICE) {
        return status;
    }
    TRY(plan_fall_back(plan));
    return start_next(runtime, &plan->strategies, NULL);
}

gpubuf_status strategies_start(gpubuf_runtime *runtime)
{
    struct chain *chain = &runtime->plan->strategies;
    bool keeps_fences = false;
    TRY(start_bottom(runtime));
    for (size_t position = 0;; position++) {
        const struct layer *layer = chain_from_bottom(chain, position);
        const struct layer *above =
            position + 1 < chain->count ? chain_from_bottom(chain, position + 1) : NULL;
        const struct flat_stack *flat = &layer->flat;
        if (layer->table.strategy.free) {
            keeps_fences = layer->table.plugin.flags & GPUBUF_STRATEGY_KEEPS_FENCES;
        }
        TRY(describe(layer, &runtime->info));
        if (!runtime->meter && (!above || above->table.plugin.flags & GPUBUF_STRATEGY_RELAYS)) {
            TRY(meter_open(runtime, flat, &runtime->info, keeps_fences, &flat));
        }
        if (!above) {
            runtime->strategy = flat->strategy;
            return GPUBUF_OK;
        }
        TRY(start_next(runtime, chain, flat));
    }
}

gpubuf_status flows_start(gpubuf_runtime *runtime)
{
    struct chain *chain = &runtime->plan->flows;
    const struct flat_stack *below = NULL;
    for (size_t position = 0; position < chain->count; position++) {
        const struct layer *layer = chain_from_bottom(chain, position);
        TRY(start_next(runtime, chain, below));
        TRY(check_complete(layer, false));
        below = &layer->flat;
        runtime->flow = below->flow;
        if (layer->table.plugin.flags & GPUBUF_FLOW_KEEPS_RELEASED_HANDLES) {
            runtime->keeps_released_handles = true;
        }
    }
    return GPUBUF_OK;
}

void chain_stop(struct chain *chain)
{
    while (atomic_load(&chain->started) > 0) {
        const struct layer *layer =
            chain_from_bottom(chain, atomic_fetch_sub(&chain->started, 1) - 1);
        if (layer->table.plugin.fini) {
            layer->table.plugin.fini(layer->self);
        }
    }
}

static void chain_stats(const struct chain *chain, int place, gpubuf_stat_visitor *visit,
                        void *user)
{
    for (size_t i = 0; i < chain->count; i++) {
        const struct layer *layer = chain->layers[i];
        if (layer->table.plugin.stats) {
            layer->table.plugin.stats(layer->self, place, visit, user);
        }
    }
}

void stacks_stats(const gpubuf_runtime *runtime, int place, gpubuf_stat_visitor *visit, void *user)
{
    chain_stats(&runtime->plan->flows, place, visit, user);
    chain_stats(&runtime->plan->strategies, place, visit, user);
}
