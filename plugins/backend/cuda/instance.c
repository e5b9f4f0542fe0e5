/* Finds the devices, retains their primary contexts, and brackets driver calls. */
#include "plugins/backend/cuda/instance.h"

#include "plugins/backend/cuda/ring.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static atomic_uint forks;
static atomic_bool counting_forks;

static void count_fork(void)
{
    atomic_fetch_add_explicit(&forks, 1, memory_order_relaxed);
}

bool cuda_is_forked(const cuda_instance *cuda)
{
    return UNLIKELY(cuda->forks != atomic_load_explicit(&forks, memory_order_relaxed));
}

gpubuf_status cuda_refuse_fork(const cuda_instance *cuda)
{
    return cuda_is_forked(cuda)
               ? cuda->services->fail(GPUBUF_ERROR_FORKED,
                                      "the GPU belongs to the parent of this forked process; fork "
                                      "before the first use of the GPU, or exec")
               : GPUBUF_OK;
}

static gpubuf_status find_device(cuda_instance *cuda, int number)
{
    cuda_device *device = &cuda->devices[number];
    int max_pitch = 0;
    int shares = 0;
    gpubuf_status status = CUDA_CALL(cuda, DeviceGet, &device->handle, number);
    if (!status) {
        status = CUDA_CALL(cuda, DeviceGetAttribute, &max_pitch, CU_DEVICE_ATTRIBUTE_MAX_PITCH,
                           device->handle);
    }
    if (!status) {
        status =
            CUDA_CALL(cuda, DeviceGetAttribute, &shares,
                      CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, device->handle);
    }
    device->max_pitch = (size_t)max_pitch;
    device->shares_registered_addresses = shares;
    return status;
}

gpubuf_status cuda_instance_init(cuda_instance *cuda, const gpubuf_services *services)
{
    /* Two threads may both register the handler, which is harmless. */
    if (!counting_forks && pthread_atfork(NULL, NULL, count_fork) != 0) {
        return services->fail(GPUBUF_ERROR_SYSTEM, "out of heap memory for a fork handler");
    }
    counting_forks = true;
    *cuda = (cuda_instance){.services = services, .home = -1, .forks = forks};
    gpubuf_status status = driver_load(&cuda->driver, services->fail);
    if (status) {
        return status;
    }
    cuda->devices = calloc((size_t)cuda->driver.device_count, sizeof(*cuda->devices));
    if (!cuda->devices) {
        return services->fail(GPUBUF_ERROR_SYSTEM, "out of heap memory for the list of devices");
    }
    for (int device = 0; !status && device < cuda->driver.device_count; device++) {
        status = find_device(cuda, device);
    }
    if (!status) {
        status = ring_create(cuda, &cuda->ring);
    }
    if (status) {
        free(cuda->devices);
    }
    return status;
}

void cuda_instance_fini(cuda_instance *cuda)
{
    if (cuda_is_forked(cuda)) {
        return;
    }
    ring_destroy(cuda->ring);
    for (int device = 0; device < cuda->driver.device_count; device++) {
        if (cuda->devices[device].context) {
            (void)CUDA_TRY_TWICE(cuda, DevicePrimaryCtxRelease, cuda->devices[device].handle);
        }
    }
    free(cuda->devices);
}

static SLOW_PATH gpubuf_status retain_context(cuda_instance *cuda, int number, CUcontext *out)
{
    cuda_device *device = &cuda->devices[number];
    const gpubuf_status status = CUDA_CALL(cuda, DevicePrimaryCtxRetain, out, device->handle);
    if (status) {
        return status;
    }
    CUcontext none = NULL;
    if (!atomic_compare_exchange_strong(&device->context, &none, *out)) {
        (void)CUDA_TRY_TWICE(cuda, DevicePrimaryCtxRelease, device->handle);
    }
    int no_home = -1;
    atomic_compare_exchange_strong(&cuda->home, &no_home, number);
    return GPUBUF_OK;
}

gpubuf_status cuda_context(cuda_instance *cuda, int device, CUcontext *out)
{
    if (cuda_is_forked(cuda)) {
        return cuda_refuse_fork(cuda);
    }
    if (device < 0 || device >= cuda->driver.device_count) {
        return cuda->services->fail(GPUBUF_ERROR_INVALID, "there is no device %d: the last is %d",
                                    device, cuda->driver.device_count - 1);
    }
    *out = atomic_load_explicit(&cuda->devices[device].context, memory_order_acquire);
    return LIKELY(*out) ? GPUBUF_OK : retain_context(cuda, device, out);
}

/* A context costs much of a GPU's memory, so prefer a device that has one already. */
static int home_device(const cuda_instance *cuda)
{
    const int home = cuda->home;
    CUdevice current = 0;
    if (home >= 0 || cuda_is_forked(cuda) || cuda->driver.CtxGetDevice(&current) != CUDA_SUCCESS) {
        return home >= 0 ? home : 0;
    }
    int device = cuda->driver.device_count - 1;
    while (device > 0 && cuda->devices[device].handle != current) {
        device--;
    }
    return device;
}

static CUresult open_scope(const cuda_driver *driver, CUcontext context, cuda_scope *scope,
                           const char **call)
{
    CUcontext current = NULL;
    *call = "cuCtxGetCurrent";
    CUresult result = driver->CtxGetCurrent(&current);
    scope->pushed = false;
    if (result == CUDA_SUCCESS && current != context) {
        *call = "cuCtxPushCurrent";
        result = driver->CtxPushCurrent(context);
        scope->pushed = result == CUDA_SUCCESS;
    }
    if (result != CUDA_SUCCESS) {
        return result;
    }
    *call = "cuThreadExchangeStreamCaptureMode";
    scope->capture_mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    result = driver->ThreadExchangeStreamCaptureMode(&scope->capture_mode);
    if (result != CUDA_SUCCESS && scope->pushed) {
        (void)driver->CtxPopCurrent(&current);
    }
    return result;
}

gpubuf_status cuda_enter(cuda_instance *cuda, int place, cuda_scope *scope)
{
    CUcontext context = NULL;
    *scope = (cuda_scope){.device = place == GPUBUF_HOST ? home_device(cuda) : place};
    const gpubuf_status status = cuda_context(cuda, scope->device, &context);
    if (status) {
        return status;
    }
    const char *call = NULL;
    const CUresult result = open_scope(&cuda->driver, context, scope, &call);
    return cuda_check(cuda, call, result);
}

bool cuda_enter_quietly(cuda_instance *cuda, int place, cuda_scope *scope)
{
    if (cuda_is_forked(cuda)) {
        return false;
    }
    scope->device = place == GPUBUF_HOST ? home_device(cuda) : place;
    CUcontext context = cuda->devices[scope->device].context;
    const char *call = NULL;
    for (int attempt = 0; context && attempt < 2; attempt++) {
        if (open_scope(&cuda->driver, context, scope, &call) == CUDA_SUCCESS) {
            return true;
        }
    }
    return false;
}

void cuda_leave(const cuda_instance *cuda, const cuda_scope *scope)
{
    CUstreamCaptureMode mode = scope->capture_mode;
    if (mode != CU_STREAM_CAPTURE_MODE_RELAXED) {
        (void)CUDA_TRY_TWICE(cuda, ThreadExchangeStreamCaptureMode, &mode);
    }
    CUcontext popped = NULL;
    if (scope->pushed) {
        (void)CUDA_TRY_TWICE(cuda, CtxPopCurrent, &popped);
    }
}

gpubuf_status cuda_describe(const cuda_instance *cuda, gpubuf_memory_kind kind,
                            gpubuf_strategy_info *info)
{
    info->kind = kind;
    info->device_count = cuda->driver.device_count;
    info->driver_version = cuda->driver.version;
    return GPUBUF_OK;
}

gpubuf_status cuda_describe_place(void *self, int place, gpubuf_place_info *info)
{
    cuda_instance *cuda = self;
    if (place == GPUBUF_HOST) {
        const size_t page = (size_t)sysconf(_SC_PAGESIZE);
        (void)snprintf(info->name, sizeof(info->name), "host");
        info->total_bytes = (size_t)sysconf(_SC_PHYS_PAGES) * page;
        info->free_bytes = (size_t)sysconf(_SC_AVPHYS_PAGES) * page;
        return GPUBUF_OK;
    }
    cuda_scope scope;
    gpubuf_status status = cuda_enter(cuda, place, &scope);
    if (status) {
        return status;
    }
    gpubuf_place_info found = *info;
    status = CUDA_CALL(cuda, MemGetInfo, &found.free_bytes, &found.total_bytes);
    if (!status) {
        status = CUDA_CALL(cuda, DeviceGetName, found.name, (int)sizeof(found.name) - 1,
                           cuda->devices[place].handle);
    }
    cuda_leave(cuda, &scope);
    if (!status) {
        *info = found;
    }
    return status;
}
