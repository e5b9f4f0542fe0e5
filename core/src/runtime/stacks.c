/* Starting a runtime's two stacks of plugins, with the fallback and the meter. */
#include "core/src/loader/stack.h"
#include "core/src/runtime/runtime.h"

static gpubuf_status start_strategy(gpubuf_runtime *runtime, const struct flat_stack *below)
{
    gpubuf_services services = services_of(runtime);
    services.strategy = below ? &below->strategy : NULL;
    return chain_start_next(&runtime->setup->strategies, &services, below);
}

static gpubuf_status start_bottom_strategy(gpubuf_runtime *runtime)
{
    const gpubuf_status status = start_strategy(runtime, NULL);
    if (status != GPUBUF_ERROR_NO_DEVICE) {
        return status;
    }
    TRY(setup_fall_back(runtime->setup));
    return start_strategy(runtime, NULL);
}

static gpubuf_status add_meter(gpubuf_runtime *runtime, bool keeps_fences,
                               const struct flat_stack **stack)
{
    const struct meter_options options = {
        .below = *stack,
        .info = &runtime->info,
        .keeps_fences = keeps_fences,
        .device_limit = section_value(&runtime->setup->core, "device_limit"),
        .host_limit = section_value(&runtime->setup->core, "host_limit"),
        .log_level = runtime->log_level,
        .listener = tell_observers,
        .listener_user = runtime};
    TRY(meter_create(&options, &runtime->setup->config.group, &runtime->meter));
    *stack = meter_stack(runtime->meter);
    return GPUBUF_OK;
}

/* The meter goes beneath the lowest plugin that relays, or else on top. */
gpubuf_status strategies_start(gpubuf_runtime *runtime)
{
    const struct chain *chain = &runtime->setup->strategies;
    bool keeps_fences = false;
    TRY(start_bottom_strategy(runtime));
    for (size_t position = 0;; position++) {
        const struct layer *layer = chain_from_bottom(chain, position);
        const struct layer *above =
            position + 1 < chain->count ? chain_from_bottom(chain, position + 1) : NULL;
        const struct flat_stack *stack = &layer->flat;
        if (layer->table.strategy.free) {
            keeps_fences = layer->table.plugin.flags & GPUBUF_STRATEGY_KEEPS_FENCES;
        }
        TRY(layer_describe(layer, &runtime->info));
        if (!runtime->meter && (!above || above->table.plugin.flags & GPUBUF_STRATEGY_RELAYS)) {
            TRY(add_meter(runtime, keeps_fences, &stack));
        }
        if (!above) {
            runtime->strategy = stack->strategy;
            return GPUBUF_OK;
        }
        TRY(start_strategy(runtime, stack));
    }
}

gpubuf_status flows_start(gpubuf_runtime *runtime)
{
    struct chain *chain = &runtime->setup->flows;
    const struct flat_stack *below = NULL;
    for (size_t position = 0; position < chain->count; position++) {
        const struct layer *layer = chain_from_bottom(chain, position);
        gpubuf_services services = services_of(runtime);
        services.strategy = &runtime->stack_for_flows.flat.strategy;
        services.flow = below ? &below->flow : NULL;
        TRY(chain_start_next(chain, &services, below));
        TRY(layer_check_complete(layer, false));
        below = &layer->flat;
        runtime->flow = below->flow;
        const gpubuf_flow *own = &layer->table.flow;
        if (!own->resize && (own->attach_buffer || own->detach_buffer)) {
            runtime->flow_without_resize = own->plugin.name;
        }
        if (layer->table.plugin.flags & GPUBUF_FLOW_KEEPS_RELEASED_HANDLES) {
            runtime->keeps_released_handles = true;
        }
    }
    return GPUBUF_OK;
}
