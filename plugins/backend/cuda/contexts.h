/* Primary contexts, and the scope that brackets driver calls. */
#ifndef PLUGINS_BACKEND_CUDA_CONTEXTS_H
#define PLUGINS_BACKEND_CUDA_CONTEXTS_H

#include "plugins/backend/cuda/instance.h"

/* From cuda_enter() to cuda_leave(). */
typedef struct cuda_scope {
    int device;
    driver_scope saved;
} cuda_scope;

/* Refuses a forked child, and a number that is no device's. */
gpubuf_status cuda_check_device(const cuda_instance *cuda, int device);

/* Whether the program has reset the device since we first used it. Our handles are then dead. */
bool cuda_was_reset(cuda_instance *cuda, int device);
gpubuf_status cuda_refuse_reset(cuda_instance *cuda, int device);

/* GPUBUF_ERROR_CAPTURING if the stream may not be used; see driver_is_capturing(). */
gpubuf_status cuda_refuse_capture(const cuda_instance *cuda, CUstream stream);

/* Opens a driver_scope on the primary context of `place`, making the context if need be. */
gpubuf_status cuda_enter(cuda_instance *cuda, int place, cuda_scope *scope);
/* The same for work on a stream, which must not be capturing. */
gpubuf_status cuda_enter_stream(cuda_instance *cuda, gpubuf_queue queue, cuda_scope *scope);
/* The same for cleaning up: it makes no context, and leaves the last error alone. */
bool cuda_enter_quietly(cuda_instance *cuda, int place, cuda_scope *scope);
void cuda_leave(const cuda_instance *cuda, const cuda_scope *scope);

/* The device's primary context, retained on first use. */
gpubuf_status cuda_context(cuda_instance *cuda, int device, CUcontext *out);
/* Whether anyone in the process has made the device's primary context. */
bool cuda_has_active_context(const cuda_instance *cuda, int device);
/* A device on which the process has a context already, or NO_DEVICE. */
int cuda_device_in_use(const cuda_instance *cuda);
/* For a device with an active context. */
gpubuf_status cuda_free_bytes(const cuda_instance *cuda, int device, size_t *out);

#endif
