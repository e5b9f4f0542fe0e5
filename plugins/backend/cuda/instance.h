/* One instance of a CUDA strategy: its driver and devices, and how driver calls are bracketed. */
#ifndef CUDA_INSTANCE_H
#define CUDA_INSTANCE_H

#include "common/compiler.h"
#include "plugins/backend/cuda/driver.h"

#include <gpubuf/strategy.h>

#include <pthread.h>
#include <stdatomic.h>

typedef struct cuda_device {
    CUdevice handle;
    size_t max_pitch;
    bool shares_registered_addresses; /* kernels reach registered memory at its host address */
    _Atomic(CUcontext) context;       /* the primary one, or NULL until the device is first used */
} cuda_device;

/* A strategy's state starts with this, so that `self` serves the operations that both share. */
typedef struct cuda_instance {
    const gpubuf_services *services;
    cuda_driver driver;
    cuda_device *devices;
    atomic_int home; /* the first device used, or -1: its context serves host allocations */
    unsigned forks;  /* how many had made this process when the instance began */
    atomic_size_t host_locked; /* bytes of host blocks and staging slots together */
    struct cuda_ring *ring;
} cuda_instance;

/* What cuda_leave() restores. */
typedef struct cuda_scope {
    int device;
    bool pushed;
    CUstreamCaptureMode capture_mode;
} cuda_scope;

gpubuf_status cuda_instance_init(cuda_instance *cuda, const gpubuf_services *services);
void cuda_instance_fini(cuda_instance *cuda);

/* Whether this is a child of the process that made the instance. It may then take no lock. */
bool cuda_is_forked(const cuda_instance *cuda);
gpubuf_status cuda_refuse_fork(const cuda_instance *cuda);

/*
 * Makes the primary context of `place` current (the home device's for GPUBUF_HOST), and relaxes
 * the capture mode, without which our calls would break another thread's graph capture.
 */
gpubuf_status cuda_enter(cuda_instance *cuda, int place, cuda_scope *scope);
/* The same for cleaning up a place that was entered before: it leaves the last error alone. */
bool cuda_enter_quietly(cuda_instance *cuda, int place, cuda_scope *scope);
void cuda_leave(const cuda_instance *cuda, const cuda_scope *scope);

/* The device's primary context, retained on first use. */
gpubuf_status cuda_context(cuda_instance *cuda, int device, CUcontext *out);

static inline gpubuf_status cuda_check(const cuda_instance *cuda, const char *call, CUresult result)
{
    return LIKELY(result == CUDA_SUCCESS)
               ? GPUBUF_OK
               : driver_failure(&cuda->driver, cuda->services->fail, call, result);
}

/* Calls the driver, and words a failure. */
#define CUDA_CALL(cuda, name, ...) cuda_check(cuda, "cu" #name, (cuda)->driver.name(__VA_ARGS__))

/* For calls whose failure nobody can be told of: tries twice, silently. True if it worked. */
#define CUDA_TRY_TWICE(cuda, name, ...)                                                            \
    ((cuda)->driver.name(__VA_ARGS__) == CUDA_SUCCESS ||                                           \
     (cuda)->driver.name(__VA_ARGS__) == CUDA_SUCCESS)

static inline bool cuda_is_legacy_stream(CUstream stream)
{
    return !stream || stream == CU_STREAM_LEGACY;
}

gpubuf_status cuda_describe(const cuda_instance *cuda, gpubuf_memory_kind kind,
                            gpubuf_strategy_info *info);
/* A strategy's describe_place, but for the granularity. */
gpubuf_status cuda_describe_place(void *self, int place, gpubuf_place_info *info);

#endif
