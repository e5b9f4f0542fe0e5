/*
 * The one binding of the CUDA driver, which is loaded at run time: each function once, with the
 * version that we call. It needs nothing from the core, so anything may link it (libdriver.la).
 */
#ifndef PLUGINS_BACKEND_CUDA_DRIVER_H
#define PLUGINS_BACKEND_CUDA_DRIVER_H

#include <gpubuf/strategy.h>

#include <cuda.h>
#include <cudaTypedefs.h>

/* X(name without "cu", version, required). An optional function that is missing is NULL. */
#define DRIVER_FUNCTIONS(X)                                                                        \
    X(GetErrorName, 6000, true)                                                                    \
    X(GetErrorString, 6000, true)                                                                  \
    X(DeviceGet, 2000, true)                                                                       \
    X(DeviceGetCount, 2000, true)                                                                  \
    X(DeviceGetName, 2000, true)                                                                   \
    X(DeviceGetAttribute, 2000, true)                                                              \
    X(DeviceTotalMem, 3020, true)                                                                  \
    X(DeviceCanAccessPeer, 4000, true)                                                             \
    X(DevicePrimaryCtxRetain, 7000, true)                                                          \
    X(DevicePrimaryCtxRelease, 11000, true)                                                        \
    X(DevicePrimaryCtxGetState, 7000, true)                                                        \
    X(CtxGetId, 12000, false)                                                                      \
    X(CtxGetCurrent, 4000, true)                                                                   \
    X(CtxSetCurrent, 4000, true)                                                                   \
    X(CtxPushCurrent, 4000, true)                                                                  \
    X(CtxPopCurrent, 4000, true)                                                                   \
    X(CtxGetDevice, 2000, true)                                                                    \
    X(CtxEnablePeerAccess, 4000, true)                                                             \
    X(ThreadExchangeStreamCaptureMode, 10010, true)                                                \
    X(MemGetInfo, 3020, true)                                                                      \
    X(MemAlloc, 3020, true)                                                                        \
    X(MemAllocManaged, 6000, true)                                                                 \
    X(MemFree, 3020, true)                                                                         \
    X(MemHostAlloc, 2020, true)                                                                    \
    X(MemFreeHost, 2000, true)                                                                     \
    X(MemHostRegister, 6050, true)                                                                 \
    X(MemHostUnregister, 4000, true)                                                               \
    X(MemPrefetchAsync, 8000, true)                                                                \
    X(MemcpyAsync, 4000, true)                                                                     \
    X(Memcpy2DAsync, 3020, true)                                                                   \
    X(Memcpy3DAsync, 3020, false)                                                                  \
    X(MemsetD8Async, 3020, true)                                                                   \
    X(MemsetD16Async, 3020, true)                                                                  \
    X(MemsetD32Async, 3020, true)                                                                  \
    X(MemsetD2D8Async, 3020, true)                                                                 \
    X(MemsetD2D16Async, 3020, true)                                                                \
    X(MemsetD2D32Async, 3020, true)                                                                \
    X(StreamCreate, 2000, true)                                                                    \
    X(StreamDestroy, 4000, true)                                                                   \
    X(StreamGetId, 12000, true)                                                                    \
    X(StreamGetFlags, 5050, true)                                                                  \
    X(StreamQuery, 2000, true)                                                                     \
    X(LaunchHostFunc, 10000, true)                                                                 \
    X(StreamGetCtx, 9020, true)                                                                    \
    X(StreamGetCaptureInfo, 11030, true)                                                           \
    X(StreamIsCapturing, 10000, true)                                                              \
    X(StreamSynchronize, 2000, true)                                                               \
    X(StreamWaitEvent, 3020, true)                                                                 \
    X(EventCreate, 2000, true)                                                                     \
    X(EventDestroy, 4000, true)                                                                    \
    X(EventRecord, 2000, true)                                                                     \
    X(EventQuery, 2000, true)                                                                      \
    X(EventSynchronize, 2000, true)                                                                \
    X(UserObjectCreate, 11030, true)                                                               \
    X(UserObjectRelease, 11030, true)                                                              \
    X(GraphRetainUserObject, 11030, true)                                                          \
    X(MemGetAllocationGranularity, 10020, true)                                                    \
    X(MemAddressReserve, 10020, true)                                                              \
    X(MemAddressFree, 10020, true)                                                                 \
    X(MemCreate, 10020, true)                                                                      \
    X(MemRelease, 10020, true)                                                                     \
    X(MemMap, 10020, true)                                                                         \
    X(MemUnmap, 10020, true)                                                                       \
    X(MemSetAccess, 10020, true)                                                                   \
    DRIVER_BATCH_FUNCTIONS(X)

/* Toolkits before 12.8 lack its types. Later drivers keep this first form of it. */
#define DRIVER_HAS_BATCH_TYPES (CUDA_VERSION >= 12080)
#if DRIVER_HAS_BATCH_TYPES
#define DRIVER_BATCH_FUNCTIONS(X) X(MemcpyBatchAsync, 12080, false)
#else
#define DRIVER_BATCH_FUNCTIONS(X)
#endif

#define DRIVER_MEMBER(name, version, required) PFN_cu##name##_v##version name;

typedef struct cuda_driver {
    int version;
    int device_count;
    PFN_cuGetProcAddress_v12000 GetProcAddress;
    DRIVER_FUNCTIONS(DRIVER_MEMBER)
} cuda_driver;

/* Words a failure and returns its status, as gpubuf_services::fail does. */
typedef gpubuf_status driver_fail(gpubuf_status status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Loads and starts the driver, which then stays loaded: its threads outlive any user. */
gpubuf_status driver_load(cuda_driver *driver, driver_fail *fail);

/* One function, by its name without a version suffix; NULL if the driver lacks it. */
void (*driver_find(const cuda_driver *driver, const char *name, int version))(void);

/* Words the failure of `call`, and gives the status that stands for `result`. */
gpubuf_status driver_failure(const cuda_driver *driver, driver_fail *fail, const char *call,
                             CUresult result);

/* Whether `result` means that queued work will never run: a fault, or the process's exit. */
bool driver_is_lost(CUresult result);

/* What driver_scope_close() restores. */
typedef struct driver_scope {
    bool pushed;
    CUstreamCaptureMode capture_mode;
} driver_scope;

/*
 * Makes `context` current, and relaxes this thread's capture mode: otherwise an allocation, a query
 * or a wait would end any thread's graph capture.
 */
CUresult driver_scope_open(const cuda_driver *driver, CUcontext context, driver_scope *out);
void driver_scope_close(const cuda_driver *driver, const driver_scope *scope);

/*
 * Whether using the stream would join or end a graph capture. That is so for the legacy stream too,
 * while a blocking stream captures. Asking is harmless. A built-in handle needs a current context.
 */
CUresult driver_is_capturing(const cuda_driver *driver, CUstream stream, bool *out);

static inline CUdeviceptr driver_address(const void *pointer)
{
    return (CUdeviceptr)(uintptr_t)pointer;
}

static inline void *driver_pointer(CUdeviceptr address)
{
    return (void *)(uintptr_t)address;
}

/* A move as the argument of cuMemcpy2DAsync. */
static inline CUDA_MEMCPY2D driver_plane(const gpubuf_move *move)
{
    return (CUDA_MEMCPY2D){
        .srcMemoryType = CU_MEMORYTYPE_UNIFIED,
        .srcDevice = driver_address(move->from),
        .srcPitch = move->from_pitch,
        .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
        .dstDevice = driver_address(move->to),
        .dstPitch = move->to_pitch,
        .WidthInBytes = move->bytes,
        .Height = move->rows,
    };
}

#if DRIVER_HAS_BATCH_TYPES
/* Queues copies that read their sources in stream order. The driver must have the function. */
static inline CUresult driver_copy_batch(const cuda_driver *driver, CUdeviceptr *to,
                                         CUdeviceptr *from, size_t *bytes, size_t count,
                                         CUstream stream)
{
    CUmemcpyAttributes attributes = {.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
    size_t first = 0;
    size_t failed = 0;
    return driver->MemcpyBatchAsync(to, from, bytes, count, &attributes, &first, 1, &failed,
                                    stream);
}
#endif

#endif
