/* Launches, and the calls that nvcc writes around them. A kernel is queued, and does nothing. */
#include "tests/standin/runtime/runtime.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

/* Between the angle brackets of a launch and the launch itself. */
static _Thread_local struct {
    dim3 grid, block;
    size_t shared_bytes;
    cudaStream_t stream;
} configuration;

EXPORT(void **, __cudaRegisterFatBinary, void *binary)
{
    static void *handle;
    return &handle;
}

/* These take more arguments than the first. */
#define IGNORED(name)                                                                              \
    EXPORT(void, name, void **binary)                                                              \
    {                                                                                              \
    }
IGNORED(__cudaRegisterFatBinaryEnd)
IGNORED(__cudaRegisterFunction)
IGNORED(__cudaRegisterManagedVar)
IGNORED(__cudaRegisterVar)
IGNORED(__cudaUnregisterFatBinary)

EXPORT(unsigned, __cudaPushCallConfiguration, dim3 grid, dim3 block, size_t shared_bytes,
       cudaStream_t stream)
{
    configuration.grid = grid;
    configuration.block = block;
    configuration.shared_bytes = shared_bytes;
    configuration.stream = stream;
    return 0;
}

EXPORT(cudaError_t, __cudaPopCallConfiguration, dim3 *grid, dim3 *block, size_t *shared_bytes,
       cudaStream_t *stream)
{
    *grid = configuration.grid;
    *block = configuration.block;
    *shared_bytes = configuration.shared_bytes;
    *stream = configuration.stream;
    return cudaSuccess;
}

EXPORT(cudaError_t, __cudaGetKernel, const void **out, const void *function)
{
    *out = function;
    return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void *function, dim3 grid, dim3 block, void **arguments,
                             size_t shared_bytes, cudaStream_t stream)
{
    return WITH_CONTEXT(cuLaunchKernel((CUfunction)function, grid.x, grid.y, grid.z, block.x,
                                       block.y, block.z, (unsigned)shared_bytes, stream, arguments,
                                       NULL));
}

EXPORT(cudaError_t, __cudaLaunchKernel, const void *kernel, dim3 grid, dim3 block, void **arguments,
       size_t shared_bytes, cudaStream_t stream)
{
    return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *shape, const void *function,
                                void **arguments)
{
    return cudaLaunchKernel(function, shape->gridDim, shape->blockDim, arguments,
                            shape->dynamicSmemBytes, shape->stream);
}

cudaError_t cudaFuncSetAttribute(const void *function, enum cudaFuncAttribute attribute, int value)
{
    return cudaSuccess;
}

/* Any plausible answers do for these three: they only shape launches. */
cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *out, const void *function)
{
    *out = (struct cudaFuncAttributes){
        .maxThreadsPerBlock = 1024, .numRegs = 32, .ptxVersion = 90, .binaryVersion = 90};
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *out, const void *function,
                                                          int threads, size_t shared_bytes)
{
    *out = 2;
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *out, const void *function,
                                                                   int threads, size_t shared_bytes,
                                                                   unsigned flags)
{
    return cudaOccupancyMaxActiveBlocksPerMultiprocessor(out, function, threads, shared_bytes);
}
