/*
 * Preloaded in place of the CUDA runtime's calls that the peers' allocators make. Each costs
 * nothing and memory is only addresses, so what is left to time is a peer's own bookkeeping.
 */
#include <cuda_runtime_api.h>
#include <stdint.h>

#define EXPORTED __attribute__((visibility("default")))
#define DEVICE_BYTES ((size_t)80 << 30U)
#define PAGE_BYTES ((size_t)2 << 20U)

/* Defines a call that succeeds and does nothing. */
#define DOES_NOTHING(name, ...)                                                                    \
    EXPORTED cudaError_t name(__VA_ARGS__)                                                         \
    {                                                                                              \
        return cudaSuccess;                                                                        \
    }

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */
DOES_NOTHING(cudaDeviceSynchronize, void)
DOES_NOTHING(cudaEventDestroy, cudaEvent_t event)
DOES_NOTHING(cudaEventQuery, cudaEvent_t event)
DOES_NOTHING(cudaEventRecord, cudaEvent_t event, cudaStream_t stream)
DOES_NOTHING(cudaEventSynchronize, cudaEvent_t event)
DOES_NOTHING(cudaFree, void *devPtr)
DOES_NOTHING(cudaGetLastError, void)
DOES_NOTHING(cudaSetDevice, int device)
DOES_NOTHING(cudaStreamSynchronize, cudaStream_t stream)
DOES_NOTHING(cudaStreamWaitEvent, cudaStream_t stream, cudaEvent_t event, unsigned flags)
DOES_NOTHING(cudaThreadExchangeStreamCaptureMode, enum cudaStreamCaptureMode *mode)

EXPORTED cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    static uintptr_t events;
    *event = (cudaEvent_t)++events;
    return cudaSuccess;
}

EXPORTED cudaError_t cudaStreamIsCapturing(cudaStream_t stream,
                                           enum cudaStreamCaptureStatus *pCaptureStatus)
{
    *pCaptureStatus = cudaStreamCaptureStatusNone;
    return cudaSuccess;
}

/* PyTorch is built for CUDA 13, where this has no suffix, and the structure has another size. */
#undef cudaGetDeviceProperties
EXPORTED cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device)
{
    prop->totalGlobalMem = DEVICE_BYTES;
    return cudaSuccess;
}
/* NOLINTEND(misc-unused-parameters) */

EXPORTED cudaError_t cudaGetDevice(int *device)
{
    *device = 0;
    return cudaSuccess;
}

EXPORTED cudaError_t cudaGetDeviceCount(int *count)
{
    *count = 1;
    return cudaSuccess;
}

EXPORTED cudaError_t cudaMemGetInfo(size_t *free, size_t *total)
{
    *free = *total = DEVICE_BYTES;
    return cudaSuccess;
}

EXPORTED cudaError_t cudaMalloc(void **devPtr, size_t size)
{
    static uintptr_t next = DEVICE_BYTES;
    *devPtr = (void *)next;
    next += (size / PAGE_BYTES + 1) * PAGE_BYTES;
    return cudaSuccess;
}

EXPORTED cudaError_t cudaDeviceGetStreamPriorityRange(int *leastPriority, int *greatestPriority)
{
    *leastPriority = 0;
    *greatestPriority = -1;
    return cudaSuccess;
}
