/*
 * What the `pinned` and `unified` strategies share: everything that speaks to CUDA, but for the
 * kinds of memory themselves. A strategy's state begins with a cuda_instance, so the functions in
 * operations.h go straight into its table.
 *
 *   cuda_instance --- driver     the functions of libcuda.so.1                driver.c
 *                 |-- devices[]  each one's primary context, once it is used  contexts.c
 *                 '-- staging    the ring for pageable transfers              staging_backend.c
 *
 *   scope        the time from cuda_enter() to cuda_leave(), in which a device's context is current
 *                and our calls cannot end anyone's graph capture
 *   reset        the program's cudaDeviceReset, after which our handles on that device are dead
 *   early block  host memory that was asked for before the program used any device
 *   to word      to set the thread's last error; what is done "quietly" does not
 *
 * driver.h stands alone: it needs no services table, and interop/ and the command link it too.
 */
#ifndef PLUGINS_BACKEND_CUDA_INSTANCE_H
#define PLUGINS_BACKEND_CUDA_INSTANCE_H

#include "common/compiler.h"
#include "common/lock.h"
#include "plugins/backend/cuda/driver.h"
#include "plugins/support/staging/staging.h"

#include <gpubuf/strategy.h>

#include <stdatomic.h>
#include <sys/queue.h>

enum {
    NO_DEVICE = -1
};

/*
 * Of the locks here and in the two strategies, a thread holds one at a time, and none across a
 * transfer, a wait or a mapping. The two that are held across a slow call, `early_lock` and
 * `stuck_lock`, are needed only by whoever starts a device, has an early block or has seen an unmap
 * fail.
 */
enum cuda_lock_rank {
    RANK_CUDA
};

typedef struct cuda_device {
    CUdevice handle;
    size_t max_pitch;
    bool shares_registered_addresses; /* kernels reach registered memory at its host address */
    _Atomic(CUcontext) context;       /* the primary one, or NULL until the device is first used */
    atomic_ullong context_id;         /* set before `context`; a reset changes the driver's */
    atomic_bool was_reset;
    void *events; /* a tsearch tree of the events made here, to know them after a reset */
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
    atomic_size_t page_locked_bytes; /* bytes of host blocks and staging slots together */
    mutex early_lock; /* protects the list below, its blocks' flags, and starting a device */
    LIST_HEAD(, host_mapping) early_blocks; /* those that are not yet page-locked */
    mutex events_lock;                      /* protects each device's `events` */
    staging_ring *staging;
} cuda_instance;

gpubuf_status cuda_instance_init(cuda_instance *cuda, const gpubuf_services *services);
void cuda_instance_fini(cuda_instance *cuda);

/* Whether this is a child of the process that made the instance. It may then take no lock. */
bool cuda_is_forked(const cuda_instance *cuda);
gpubuf_status cuda_refuse_fork(const cuda_instance *cuda);

static inline gpubuf_status cuda_check(const cuda_instance *cuda, const char *call, CUresult result)
{
    return LIKELY(result == CUDA_SUCCESS)
               ? GPUBUF_OK
               : driver_failure(&cuda->driver, cuda->services->fail, call, result);
}

/* Calls the driver, and words a failure. */
#define CUDA_CALL(cuda, name, ...) cuda_check(cuda, "cu" #name, (cuda)->driver.name(__VA_ARGS__))

/* Gives `status` back. If that is out of memory, it words it again, with the size asked for. */
gpubuf_status cuda_explain_shortage(const cuda_instance *cuda, gpubuf_status status, int place,
                                    size_t bytes);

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
