/* Starting and stopping the layers of one stack. */
#include "core/src/loader/stack.h"

#include "common/lock.h"
#include "core/src/base/checks.h"

static gpubuf_status fail_in(const struct layer *layer, gpubuf_status status)
{
    return fail(status, "%s '%s' (%s): %s", kind_name(layer->kind), layer->table.plugin.name,
                layer->origin, gpubuf_last_error());
}

gpubuf_status chain_start_next(struct chain *chain, const gpubuf_services *services,
                               const struct flat_stack *below)
{
    const size_t position = atomic_load(&chain->started);
    struct layer *layer = chain_from_bottom(chain, position);
    layer->services = *services;
    layer->services.layer = (uint32_t)position;

    const gpubuf_plugin *plugin = &layer->table.plugin;
    layer->self = &layer->services;
    if (plugin->init) {
        /* Stands if the plugin words no cause; a stale text would mislead. */
        struct saved_error earlier;
        error_save(&earlier);
        fail(GPUBUF_OK, "its `init` failed and gave no cause");
        const gpubuf_status status = plugin->init(&layer->services, &layer->self);
        if (status != GPUBUF_OK) {
            return fail_in(layer, status);
        }
        error_restore(GPUBUF_OK, &earlier);
    }
    table_flatten(layer->kind, &layer->table, layer->self, below, &layer->flat);
    atomic_store(&chain->started, position + 1);
    return GPUBUF_OK;
}

/* Comes after `init`, which may first say that there is no device. */
gpubuf_status layer_check_complete(const struct layer *layer, bool has_device)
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

gpubuf_status layer_describe(const struct layer *layer, gpubuf_strategy_info *info)
{
    TRY(layer_check_complete(layer, false));
    *info = (gpubuf_strategy_info){.size = sizeof *info};
    gpubuf_status status = GPUBUF_STRATEGY_CALL(&layer->flat.strategy, describe, info);
    if (status == GPUBUF_OK && (info->kind < GPUBUF_MEMORY_HOST ||
                                info->kind > GPUBUF_MEMORY_MANAGED || info->device_count < 1)) {
        status = fail(GPUBUF_ERROR_PLUGIN,
                      "`describe` must set `kind`, and `device_count` to 1 or more");
    }
    return status == GPUBUF_OK ? layer_check_complete(layer, info->kind != GPUBUF_MEMORY_HOST)
                               : fail_in(layer, status);
}

void chain_stop(struct chain *chain)
{
    while (atomic_load(&chain->started) > 0) {
        const struct layer *layer =
            chain_from_bottom(chain, atomic_fetch_sub(&chain->started, 1) - 1);
        /* A lower layer's own thread may send notes until that layer ends. */
        for (unsigned round = 0; chain->observing; round++) {
            back_off(round);
        }
        if (layer->table.plugin.fini) {
            layer->table.plugin.fini(layer->self);
        }
    }
}

void chain_stats(const struct chain *chain, int place, gpubuf_stat_visitor *visit, void *user)
{
    for (size_t i = 0; i < chain->count; i++) {
        const struct layer *layer = chain->layers[i];
        if (layer->table.plugin.stats) {
            layer->table.plugin.stats(layer->self, place, visit, user);
        }
    }
}
