/* Starts and ends an instance, describes its devices, and keeps forked children out. */
#include "plugins/backend/cuda/instance.h"

#include "common/size_text.h"
#include "common/try.h"
#include "plugins/backend/cuda/contexts.h"
#include "plugins/backend/cuda/operations.h"
#include "plugins/backend/cuda/staging_backend.h"

#include <search.h>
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
    TRY(CUDA_CALL(cuda, DeviceGet, &device->handle, number));
    TRY(CUDA_CALL(cuda, DeviceGetAttribute, &max_pitch, CU_DEVICE_ATTRIBUTE_MAX_PITCH,
                  device->handle));
    TRY(CUDA_CALL(cuda, DeviceGetAttribute, &shares,
                  CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, device->handle));
    device->max_pitch = (size_t)max_pitch;
    device->shares_registered_addresses = shares;
    return GPUBUF_OK;
}

gpubuf_status cuda_instance_init(cuda_instance *cuda, const gpubuf_services *services)
{
    /* Two threads may both register the handler, which is harmless. */
    if (!counting_forks && pthread_atfork(NULL, NULL, count_fork) != 0) {
        return services->fail(GPUBUF_ERROR_SYSTEM, "out of host memory for a fork handler");
    }
    counting_forks = true;
    *cuda = (cuda_instance){.services = services,
                            .batch_copies = services->option(services, "batch_copies")->number,
                            .forks = forks,
                            .host_memory_device = NO_DEVICE,
                            .early_lock = MUTEX_INITIALIZER(RANK_CUDA),
                            .events_lock = MUTEX_INITIALIZER(RANK_CUDA)};
    TRY(driver_load(&cuda->driver, services->fail));
    cuda->devices = calloc((size_t)cuda->driver.device_count, sizeof(*cuda->devices));
    if (!cuda->devices) {
        return services->fail(GPUBUF_ERROR_SYSTEM, "out of host memory for the list of devices");
    }
    gpubuf_status status = GPUBUF_OK;
    for (int device = 0; !status && device < cuda->driver.device_count; device++) {
        status = find_device(cuda, device);
    }
    if (!status) {
        status = staging_create(services, &cuda_staging_backend, cuda, &cuda->staging);
    }
    if (status) {
        free(cuda->devices);
    }
    return status;
}

/* The tree only lists events; whoever made them destroys them. */
static void keep_event(void *event)
{
    (void)event;
}

void cuda_instance_fini(cuda_instance *cuda)
{
    if (cuda_is_forked(cuda)) {
        return;
    }
    staging_destroy(cuda->staging);
    for (int number = 0; number < cuda->driver.device_count; number++) {
        const cuda_device *device = &cuda->devices[number];
        tdestroy(device->events, keep_event);
        /* A reset does not release the context, so this is right after one too. */
        if (device->context) {
            CUDA_RELEASE(cuda, DevicePrimaryCtxRelease, device->handle);
        }
    }
    free(cuda->devices);
}

gpubuf_status cuda_explain_shortage(const cuda_instance *cuda, gpubuf_status status, int place,
                                    size_t bytes)
{
    if (status != GPUBUF_ERROR_OUT_OF_MEMORY) {
        return status;
    }
    if (place == GPUBUF_HOST) {
        return cuda->services->fail(status,
                                    "out of page-locked memory: the driver refused %s. Free some "
                                    "host memory, or set host_limit.",
                                    size_text(bytes).text);
    }
    return cuda->services->fail(status,
                                "out of memory on device %d: the driver refused %s. nvidia-smi "
                                "shows who has the rest.",
                                place, size_text(bytes).text);
}

bool cuda_check_release(const cuda_instance *cuda, const char *call, CUresult result)
{
    if (result != CUDA_SUCCESS && !driver_is_lost(result)) {
        cuda->services->log(cuda->services, GPUBUF_LOG_WARNING,
                            "%s failed with CUDA error %d; what it was to free stays out of use",
                            call, (int)result);
    }
    return result == CUDA_SUCCESS;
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
    TRY(cuda_check_device(cuda, place));
    const CUdevice handle = cuda->devices[place].handle;
    gpubuf_place_info found = *info;
    TRY(CUDA_CALL(cuda, DeviceGetName, found.name, (int)sizeof(found.name) - 1, handle));
    TRY(CUDA_CALL(cuda, DeviceTotalMem, &found.total_bytes, handle));
    /* Only a context can tell what is free. Without one, all of it may be. */
    found.free_bytes = found.total_bytes;
    if (cuda->devices[place].context ? !cuda_was_reset(cuda, place)
                                     : cuda_has_active_context(cuda, place)) {
        TRY(cuda_free_bytes(cuda, place, &found.free_bytes));
    }
    *info = found;
    return GPUBUF_OK;
}

void cuda_trim(void *self, int place)
{
    const cuda_instance *cuda = self;
    if (place == GPUBUF_HOST && !cuda_is_forked(cuda)) {
        staging_trim(cuda->staging);
    }
}

void cuda_stats(void *self, int place, gpubuf_stat_visitor *visit, void *user)
{
    const cuda_instance *cuda = self;
    if (place != GPUBUF_HOST) {
        visit(user, "copies_2d_refused", cuda->devices[place].copies_2d_refused);
    } else if (!cuda_is_forked(cuda)) {
        staging_stats(cuda->staging, visit, user);
    }
}
