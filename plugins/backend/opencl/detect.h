/* Tells an OpenCL runtime from a CUDA one, by the public API. It needs no OpenCL header. */
#ifndef PLUGINS_BACKEND_OPENCL_DETECT_H
#define PLUGINS_BACKEND_OPENCL_DETECT_H

#include <gpubuf/inspect.h>

#include <string.h>

#define OPENCL_STRATEGY_NAME "opencl"

static inline void note_opencl_layer(void *found, const gpubuf_plugin_info *layer)
{
    if (layer->kind == GPUBUF_PLUGIN_STRATEGY &&
        strcmp(layer->plugin->name, OPENCL_STRATEGY_NAME) == 0) {
        *(bool *)found = true;
    }
}

/*
 * Whether the runtime's streams are cl_command_queues, and its device pointers shared virtual
 * memory. If not, gpubuf_has_device() means CUDA. It takes no lock and makes no driver call.
 */
static inline bool runtime_uses_opencl(gpubuf_runtime *runtime)
{
    bool found = false;
    return gpubuf_layer_each(runtime, note_opencl_layer, &found) == GPUBUF_OK && found;
}

#endif
