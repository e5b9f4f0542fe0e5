/* Starting up, errors, and choosing and describing devices. */
#include "tests/standin/runtime/runtime.h"
#include "tests/standin/standin.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

static _Thread_local cudaError_t last_error;

cudaError_t remember(CUresult result)
{
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY)
        last_error = (cudaError_t)result;
    return (cudaError_t)result;
}

CUresult start(void)
{
    static atomic_bool started;
    if (started)
        return CUDA_SUCCESS;
    const CUresult result = cuInit(0);
    started = result == CUDA_SUCCESS;
    return result;
}

CUresult primary_context(int device, CUcontext *out)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static CUcontext retained[STANDIN_MAX_DEVICES];
    if (device < 0 || device >= STANDIN_MAX_DEVICES)
        return CUDA_ERROR_INVALID_DEVICE;
    pthread_mutex_lock(&lock);
    const CUresult result =
        retained[device] ? CUDA_SUCCESS : cuDevicePrimaryCtxRetain(&retained[device], device);
    *out = retained[device];
    pthread_mutex_unlock(&lock);
    return result;
}

static CUresult make_current(int device)
{
    CUcontext context = NULL;
    return start() ?: primary_context(device, &context) ?: cuCtxSetCurrent(context);
}

CUresult start_context(void)
{
    return gpubuf_standin_current_device() >= 0 ? CUDA_SUCCESS : make_current(0);
}

cudaError_t cudaGetLastError(void)
{
    const cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

cudaError_t cudaPeekAtLastError(void)
{
    return last_error;
}

const char *cudaGetErrorName(cudaError_t error)
{
    const char *name = NULL;
    return cuGetErrorName((CUresult)error, &name) == CUDA_SUCCESS ? name : "cudaErrorUnknown";
}

const char *cudaGetErrorString(cudaError_t error)
{
    const char *text = NULL;
    return cuGetErrorString((CUresult)error, &text) == CUDA_SUCCESS ? text : "unknown error";
}

cudaError_t cudaRuntimeGetVersion(int *out)
{
    *out = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int *out)
{
    return remember(cuDriverGetVersion(out));
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **out, unsigned version,
                                             unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *status)
{
    return WITH_DRIVER(
        cuGetProcAddress(name, out, (int)version, flags, (CUdriverProcAddressQueryResult *)status));
}

cudaError_t cudaGetDeviceCount(int *out)
{
    return WITH_DRIVER(cuDeviceGetCount(out));
}

cudaError_t cudaGetDevice(int *out)
{
    const int device = gpubuf_standin_current_device();
    *out = device >= 0 ? device : 0;
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device)
{
    return remember(make_current(device));
}

cudaError_t cudaDeviceSynchronize(void)
{
    return WITH_CONTEXT(cuCtxSynchronize());
}

cudaError_t cudaDeviceGetAttribute(int *out, enum cudaDeviceAttr attribute, int device)
{
    return WITH_DRIVER(cuDeviceGetAttribute(out, (CUdevice_attribute)attribute, device));
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest)
{
    return WITH_CONTEXT(cuCtxGetStreamPriorityRange(least, greatest));
}

cudaError_t cudaDeviceGetPCIBusId(char *out, int capacity, int device)
{
    int bus = 0;
    const cudaError_t error = cudaDeviceGetAttribute(&bus, cudaDevAttrPciBusId, device);
    if (error == cudaSuccess)
        (void)snprintf(out, (size_t)capacity, "0000:%02x:00.0", (unsigned)bus);
    return error;
}

static int attribute_of(int device, CUdevice_attribute attribute)
{
    int value = 0;
    (void)cuDeviceGetAttribute(&value, attribute, device);
    return value;
}

static CUresult describe(struct cudaDeviceProp *out, int device)
{
#define ATTRIBUTE(name) attribute_of(device, CU_DEVICE_ATTRIBUTE_##name)
    *out = (struct cudaDeviceProp){
        .major = ATTRIBUTE(COMPUTE_CAPABILITY_MAJOR),
        .warpSize = ATTRIBUTE(WARP_SIZE),
        .multiProcessorCount = ATTRIBUTE(MULTIPROCESSOR_COUNT),
        .maxBlocksPerMultiProcessor = ATTRIBUTE(MAX_BLOCKS_PER_MULTIPROCESSOR),
        .maxThreadsPerBlock = ATTRIBUTE(MAX_THREADS_PER_BLOCK),
        .maxThreadsPerMultiProcessor = ATTRIBUTE(MAX_THREADS_PER_MULTIPROCESSOR),
        .maxThreadsDim = {ATTRIBUTE(MAX_BLOCK_DIM_X), ATTRIBUTE(MAX_BLOCK_DIM_Y),
                          ATTRIBUTE(MAX_BLOCK_DIM_Z)},
        .maxGridSize = {ATTRIBUTE(MAX_GRID_DIM_X), ATTRIBUTE(MAX_GRID_DIM_Y),
                        ATTRIBUTE(MAX_GRID_DIM_Z)},
        .regsPerBlock = ATTRIBUTE(MAX_REGISTERS_PER_BLOCK),
        .regsPerMultiprocessor = ATTRIBUTE(MAX_REGISTERS_PER_MULTIPROCESSOR),
        .sharedMemPerBlock = (size_t)ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK),
        .sharedMemPerBlockOptin = (size_t)ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
        .sharedMemPerMultiprocessor = (size_t)ATTRIBUTE(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
        .unifiedAddressing = ATTRIBUTE(UNIFIED_ADDRESSING),
        .pciBusID = ATTRIBUTE(PCI_BUS_ID),
    };
#undef ATTRIBUTE
    return cuDeviceGetName(out->name, sizeof out->name, device)
               ?: cuDeviceTotalMem(&out->totalGlobalMem, device);
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *out, int device)
{
    return WITH_DRIVER(describe(out, device));
}

cudaError_t cudaDeviceCanAccessPeer(int *out, int device, int peer)
{
    return WITH_DRIVER(cuDeviceCanAccessPeer(out, device, peer));
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned flags)
{
    CUcontext context = NULL;
    return WITH_CONTEXT(primary_context(peer, &context) ?: cuCtxEnablePeerAccess(context, flags));
}
