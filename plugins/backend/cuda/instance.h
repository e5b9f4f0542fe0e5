/* One instance of a CUDA strategy: its driver and devices, and how driver calls are bracketed. */
#ifndef CUDA_INSTANCE_H
#define CUDA_INSTANCE_H

#include "common/compiler.h"
#include "common/lock.h"
#include "plugins/backend/cuda/driver.h"

#include <gpubuf/strategy.h>

#include <stdatomic.h>
#include <sys/queue.h>

enum {
    NO_DEVICE = -1
};

typedef struct cuda_device {
    CUdevice handle;
    size_t max_pitch;
    bool shares_registered_addresses; /* kernels reach registered memory at its host address */
    _Atomic(CUcontext) context;       /* the primary one, or NULL until the device is first used */
    atomic_ullong context_id;         /* set before `context`; a reset changes the driver's */
    atomic_bool was_reset;
    void *events; /* a tsearch tree of the events made here, under `events_lock` */
    atomic_size_t copies_2d_refused;
} cuda_device;

/* A strategy's state starts with this, so that `self` serves the operations that both share. */
typedef struct cuda_instance {
    const gpubuf_services *services;
    cuda_driver driver;
    cuda_device *devices;
    bool batch_copies;
    unsigned forks; /* how many had made this process when the instance began */
    /* The first device used, or NO_DEVICE. All host memory is page-locked in its context. */
    atomic_int host_memory_device;
    atomic_size_t host_locked; /* bytes of host blocks and staging slots together */
    mutex waiting_lock;        /* protects `waiting_blocks`, and the flags of each host_mapping */
    LIST_HEAD(, host_mapping) waiting_blocks;
    mutex events_lock;
    struct cuda_ring *ring;
} cuda_instance;

/* From cuda_enter() to cuda_leave(). */
typedef struct cuda_scope {
    int device;
    driver_scope saved;
} cuda_scope;

gpubuf_status cuda_instance_init(cuda_instance *cuda, const gpubuf_services *services);
void cuda_instance_fini(cuda_instance *cuda);

/* Whether this is a child of the process that made the instance. It may then take no lock. */
bool cuda_is_forked(const cuda_instance *cuda);
gpubuf_status cuda_refuse_fork(const cuda_instance *cuda);

/* Refuses a forked child, and a number that is no device's. */
gpubuf_status cuda_check_device(const cuda_instance *cuda, int device);

/* Whether the program has reset the device since we first used it. Our handles are then dead. */
bool cuda_was_reset(cuda_instance *cuda, int number);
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

static inline gpubuf_status cuda_check(const cuda_instance *cuda, const char *call, CUresult result)
{
    return LIKELY(result == CUDA_SUCCESS)
               ? GPUBUF_OK
               : driver_failure(&cuda->driver, cuda->services->fail, call, result);
}

/* Calls the driver, and words a failure. */
#define CUDA_CALL(cuda, name, ...) cuda_check(cuda, "cu" #name, (cuda)->driver.name(__VA_ARGS__))

/*
 * Gives something back to the driver, where no caller can be told of a failure. True if it worked;
 * otherwise it logs a warning. Never repeat such a call: the error may be left over from earlier
 * work, and the handle may by then be someone else's.
 */
#define CUDA_RELEASE(cuda, name, ...)                                                              \
    cuda_check_release(cuda, "cu" #name, (cuda)->driver.name(__VA_ARGS__))
bool cuda_check_release(const cuda_instance *cuda, const char *call, CUresult result);

static inline bool cuda_is_legacy_stream(CUstream stream)
{
    return !stream || stream == CU_STREAM_LEGACY;
}

gpubuf_status cuda_describe(const cuda_instance *cuda, gpubuf_memory_kind kind,
                            gpubuf_strategy_info *info);
/* A strategy's describe_place, but for the granularity. It makes no context. */
gpubuf_status cuda_describe_place(void *self, int place, gpubuf_place_info *info);

#endif
