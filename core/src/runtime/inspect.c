/* The calls by which tools see how a runtime was put together. */
#include "core/src/runtime/runtime.h"

static void show_chain(const struct chain *chain, gpubuf_plugin_visitor *visit, void *user)
{
    for (size_t i = 0; i < chain->count; i++) {
        const struct layer *layer = chain->layers[i];
        visit(user, &(gpubuf_plugin_info){.kind = layer->kind,
                                          .name = layer->table.plugin.name,
                                          .path = layer->path,
                                          .plugin = &layer->table.plugin,
                                          .origin = layer->origin});
    }
}

gpubuf_status gpubuf_layer_each(gpubuf_runtime *runtime, gpubuf_plugin_visitor *visit, void *user)
{
    TRY(runtime_check(runtime, __func__));
    if (!visit) {
        return fail(GPUBUF_ERROR_INVALID, "%s: `visit` is NULL", __func__);
    }
    show_chain(&runtime->setup->strategies, visit, user);
    show_chain(&runtime->setup->flows, visit, user);
    return GPUBUF_OK;
}

gpubuf_status gpubuf_describe(gpubuf_runtime *runtime, const gpubuf_runtime_info **out)
{
    TRY(runtime_check(runtime, __func__));
    if (!out) {
        return fail(GPUBUF_ERROR_INVALID, "%s: `out` is NULL", __func__);
    }
    *out = &runtime->setup->description;
    return GPUBUF_OK;
}
