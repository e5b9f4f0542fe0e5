/* Retains primary contexts, notices their resets, and brackets driver calls with them. */
#include "plugins/backend/cuda/contexts.h"

#include "common/try.h"
#include "plugins/backend/cuda/operations.h"
#include "plugins/backend/cuda/page_locked.h"

/*
 * A reset keeps the context's handle, and the program may have made it active again since. Only
 * its id tells. Any other failure is left for the call that follows to report.
 */
bool cuda_was_reset(cuda_instance *cuda, int device)
{
    cuda_device *state = &cuda->devices[device];
    CUcontext context = atomic_load_explicit(&state->context, memory_order_acquire);
    if (!context || !cuda->driver.CtxGetId) {
        return false;
    }
    unsigned long long id = 0;
    const CUresult result = cuda->driver.CtxGetId(context, &id);
    const bool is_gone =
        result == CUDA_ERROR_CONTEXT_IS_DESTROYED || result == CUDA_ERROR_INVALID_CONTEXT;
    if (is_gone || (result == CUDA_SUCCESS && id != state->context_id)) {
        state->was_reset = true;
    }
    return state->was_reset;
}

gpubuf_status cuda_refuse_reset(cuda_instance *cuda, int device)
{
    return UNLIKELY(cuda_was_reset(cuda, device))
               ? cuda->services->fail(GPUBUF_ERROR_DEVICE_FAULT,
                                      "device %d was reset, which destroyed gpubuf's memory and "
                                      "streams there; close gpubuf before cudaDeviceReset",
                                      device)
               : GPUBUF_OK;
}

/* Making a context allocates, which a graph capture forbids unless this thread's mode is relaxed.
 */
static CUresult retain_relaxed(const cuda_driver *driver, CUdevice device, CUcontext *out)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    const bool relaxed = driver->ThreadExchangeStreamCaptureMode(&mode) == CUDA_SUCCESS;
    const CUresult result = driver->DevicePrimaryCtxRetain(out, device);
    if (relaxed) {
        (void)driver->ThreadExchangeStreamCaptureMode(&mode);
    }
    return result;
}

static SLOW_PATH gpubuf_status retain_context(cuda_instance *cuda, int number, CUcontext *out)
{
    cuda_device *device = &cuda->devices[number];
    CUcontext context = NULL;
    TRY(cuda_check(cuda, "cuDevicePrimaryCtxRetain",
                   retain_relaxed(&cuda->driver, device->handle, &context)));
    unsigned long long id = 0;
    gpubuf_status status =
        cuda->driver.CtxGetId ? CUDA_CALL(cuda, CtxGetId, context, &id) : GPUBUF_OK;
    mutex_take(&cuda->early_lock);
    if (!status) {
        status = page_lock_early_blocks(cuda, context);
    }
    const bool is_kept = !status && !device->context; /* or else another thread was first */
    if (is_kept) {
        device->context_id = id;
        device->context = context;
    }
    if (!status && cuda->host_memory_device == NO_DEVICE) {
        cuda->host_memory_device = number;
    }
    mutex_drop(&cuda->early_lock);
    if (!is_kept) {
        CUDA_RELEASE(cuda, DevicePrimaryCtxRelease, device->handle);
    }
    TRY(status);
    *out = context;
    return GPUBUF_OK;
}

gpubuf_status cuda_check_device(const cuda_instance *cuda, int device)
{
    TRY(cuda_refuse_fork(cuda));
    return device >= 0 && device < cuda->driver.device_count
               ? GPUBUF_OK
               : cuda->services->fail(GPUBUF_ERROR_INVALID, "there is no device %d: the last is %d",
                                      device, cuda->driver.device_count - 1);
}

gpubuf_status cuda_context(cuda_instance *cuda, int device, CUcontext *out)
{
    TRY(cuda_check_device(cuda, device));
    CUcontext context = atomic_load_explicit(&cuda->devices[device].context, memory_order_acquire);
    if (UNLIKELY(!context)) {
        return retain_context(cuda, device, out);
    }
    TRY(cuda_refuse_reset(cuda, device));
    *out = context;
    return GPUBUF_OK;
}

bool cuda_has_active_context(const cuda_instance *cuda, int device)
{
    unsigned flags = 0;
    int active = 0;
    return cuda->driver.DevicePrimaryCtxGetState(cuda->devices[device].handle, &flags, &active) ==
               CUDA_SUCCESS &&
           active;
}

int cuda_device_in_use(const cuda_instance *cuda)
{
    const int chosen = cuda->host_memory_device;
    if (chosen != NO_DEVICE) {
        return chosen;
    }
    const int count = cuda->driver.device_count;
    CUdevice current = 0;
    const bool has_current = cuda->driver.CtxGetDevice(&current) == CUDA_SUCCESS;
    const int first = cuda->services->default_device(cuda->services);
    for (int step = 0; step < count; step++) {
        const int device = (first + step) % count;
        if (has_current ? cuda->devices[device].handle == current
                        : cuda_has_active_context(cuda, device)) {
            return device;
        }
    }
    return NO_DEVICE;
}

static gpubuf_status choose_host_memory_device(cuda_instance *cuda, int *out)
{
    if (cuda->host_memory_device == NO_DEVICE) {
        TRY(cuda_refuse_fork(cuda));
        const int used = cuda_device_in_use(cuda);
        CUcontext context = NULL;
        TRY(retain_context(
            cuda, used == NO_DEVICE ? cuda->services->default_device(cuda->services) : used,
            &context));
    }
    *out = cuda->host_memory_device;
    return GPUBUF_OK;
}

gpubuf_status cuda_start_page_locking(void *self)
{
    int device = NO_DEVICE;
    return choose_host_memory_device(self, &device);
}

gpubuf_status cuda_enter(cuda_instance *cuda, int place, cuda_scope *scope)
{
    *scope = (cuda_scope){.device = place};
    if (place == GPUBUF_HOST) {
        TRY(choose_host_memory_device(cuda, &scope->device));
    }
    CUcontext context = NULL;
    TRY(cuda_context(cuda, scope->device, &context));
    return cuda_check(cuda, "making the device current",
                      driver_scope_open(&cuda->driver, context, &scope->saved));
}

gpubuf_status cuda_refuse_capture(const cuda_instance *cuda, CUstream stream)
{
    bool capturing = false;
    TRY(cuda_check(cuda, "cuStreamIsCapturing",
                   driver_is_capturing(&cuda->driver, stream, &capturing)));
    if (LIKELY(!capturing)) {
        return GPUBUF_OK;
    }
    return cuda->services->fail(
        GPUBUF_ERROR_CAPTURING, "%s; try again when the capture has ended",
        cuda_is_legacy_stream(stream)
            ? "the legacy stream cannot be used while a blocking stream captures a CUDA graph"
            : "the stream is capturing a CUDA graph");
}

gpubuf_status cuda_enter_stream(cuda_instance *cuda, gpubuf_queue queue, cuda_scope *scope)
{
    TRY(cuda_enter(cuda, queue.device, scope));
    const gpubuf_status status = cuda_refuse_capture(cuda, queue.stream);
    if (status) {
        cuda_leave(cuda, scope);
    }
    return status;
}

bool cuda_enter_quietly(cuda_instance *cuda, int place, cuda_scope *scope)
{
    scope->device = place == GPUBUF_HOST ? cuda->host_memory_device : place;
    if (cuda_is_forked(cuda) || scope->device == NO_DEVICE) {
        return false;
    }
    CUcontext context = cuda->devices[scope->device].context;
    return context && !cuda_was_reset(cuda, scope->device) &&
           driver_scope_open(&cuda->driver, context, &scope->saved) == CUDA_SUCCESS;
}

void cuda_leave(const cuda_instance *cuda, const cuda_scope *scope)
{
    driver_scope_close(&cuda->driver, &scope->saved);
}

gpubuf_status cuda_free_bytes(const cuda_instance *cuda, int device, size_t *out)
{
    /* A retain of its own, since asking is not using: the program may yet release this context. */
    CUcontext context = NULL;
    TRY(CUDA_CALL(cuda, DevicePrimaryCtxRetain, &context, cuda->devices[device].handle));
    driver_scope scope;
    gpubuf_status status = cuda_check(cuda, "making the device current",
                                      driver_scope_open(&cuda->driver, context, &scope));
    if (!status) {
        size_t total_bytes = 0;
        status = CUDA_CALL(cuda, MemGetInfo, out, &total_bytes);
        driver_scope_close(&cuda->driver, &scope);
    }
    CUDA_RELEASE(cuda, DevicePrimaryCtxRelease, cuda->devices[device].handle);
    return status;
}
