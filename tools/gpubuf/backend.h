/* Which driver a runtime's devices belong to. */
#ifndef TOOLS_GPUBUF_BACKEND_H
#define TOOLS_GPUBUF_BACKEND_H

#include "plugins/backend/opencl/detect.h"

typedef enum backend_kind {
    BACKEND_NONE, /* the CPU is the device */
    BACKEND_CUDA,
    BACKEND_OPENCL
} backend_kind;

static inline backend_kind backend_of(gpubuf_runtime *runtime)
{
    if (!gpubuf_has_device(runtime)) {
        return BACKEND_NONE;
    }
    return runtime_uses_opencl(runtime) ? BACKEND_OPENCL : BACKEND_CUDA;
}

/* The value of "driver" in the JSON reports. */
static inline const char *backend_name(backend_kind backend)
{
    static const char *const names[] = {
        [BACKEND_NONE] = "none", [BACKEND_CUDA] = "cuda", [BACKEND_OPENCL] = "opencl"};
    return names[backend];
}

#endif
