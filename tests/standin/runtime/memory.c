/* Allocating, copying, filling and describing memory. */
#include "tests/standin/runtime/runtime.h"

#include <string.h>

/* With unified addresses, the driver knows the direction of a copy. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

cudaError_t cudaMalloc(void **out, size_t bytes)
{
    CUdeviceptr address = 0;
    const cudaError_t error = WITH_CONTEXT(bytes ? cuMemAlloc(&address, bytes) : CUDA_SUCCESS);
    *out = (void *)address;
    return error;
}

cudaError_t cudaFree(void *pointer)
{
    return WITH_CONTEXT(pointer ? cuMemFree((CUdeviceptr)pointer) : CUDA_SUCCESS);
}

cudaError_t cudaHostAlloc(void **out, size_t bytes, unsigned flags)
{
    return WITH_CONTEXT(cuMemHostAlloc(out, bytes, flags));
}

cudaError_t cudaFreeHost(void *pointer)
{
    return WITH_CONTEXT(pointer ? cuMemFreeHost(pointer) : CUDA_SUCCESS);
}

cudaError_t cudaHostRegister(void *pointer, size_t bytes, unsigned flags)
{
    return WITH_CONTEXT(cuMemHostRegister(pointer, bytes, flags));
}

cudaError_t cudaHostUnregister(void *pointer)
{
    return WITH_CONTEXT(cuMemHostUnregister(pointer));
}

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes)
{
    return WITH_CONTEXT(cuMemGetInfo(free_bytes, total_bytes));
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind)
{
    return WITH_CONTEXT(cuMemcpy((CUdeviceptr)to, (CUdeviceptr)from, bytes));
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    return WITH_CONTEXT(cuMemcpyAsync((CUdeviceptr)to, (CUdeviceptr)from, bytes, stream));
}

cudaError_t cudaMemset(void *pointer, int value, size_t bytes)
{
    return WITH_CONTEXT(cuMemsetD8Async((CUdeviceptr)pointer, (unsigned char)value, bytes, NULL));
}

cudaError_t cudaMemsetAsync(void *pointer, int value, size_t bytes, cudaStream_t stream)
{
    return WITH_CONTEXT(cuMemsetD8Async((CUdeviceptr)pointer, (unsigned char)value, bytes, stream));
}

cudaError_t cudaMemcpyPeerAsync(void *to, int to_device, const void *from, int from_device,
                                size_t bytes, cudaStream_t stream)
{
    CUcontext to_context = NULL;
    CUcontext from_context = NULL;
    return WITH_CONTEXT(primary_context(to_device, &to_context) ?: primary_context(from_device, &from_context) ?: cuMemcpyPeerAsync((CUdeviceptr)to, to_context, (CUdeviceptr)from, from_context, bytes, stream));
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *out, void *pointer)
{
    return WITH_CONTEXT(cuIpcGetMemHandle((CUipcMemHandle *)out, (CUdeviceptr)pointer));
}

cudaError_t cudaIpcOpenMemHandle(void **out, cudaIpcMemHandle_t handle, unsigned flags)
{
    CUipcMemHandle same;
    memcpy(&same, &handle, sizeof same);
    return WITH_CONTEXT(cuIpcOpenMemHandle((CUdeviceptr *)out, same, flags));
}

cudaError_t cudaIpcCloseMemHandle(void *pointer)
{
    return WITH_CONTEXT(cuIpcCloseMemHandle((CUdeviceptr)pointer));
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *out, const void *pointer)
{
    unsigned type = 0;
    unsigned is_managed = 0;
    CUpointer_attribute questions[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
        CU_POINTER_ATTRIBUTE_HOST_POINTER};
    void *answers[] = {&type, &is_managed, &out->device, &out->devicePointer, &out->hostPointer};
    const cudaError_t error = WITH_DRIVER(cuPointerGetAttributes(
        sizeof answers / sizeof *answers, questions, answers, (CUdeviceptr)pointer));
    out->type = is_managed ? cudaMemoryTypeManaged : (enum cudaMemoryType)type;
    return error;
}
