/* Modules and launches, for the frameworks. No GPU code is read: every module has every function,
   and a launch takes its place in the stream but touches no memory. */
#include "tests/standin/src/stream.h"

enum {
    MAX_THREADS_PER_BLOCK = 1024
};

/* What every module and function handle points to. */
static char any_code;

static CUresult load(CUmodule *out, const void *source)
{
    REQUIRE(out && source, INVALID_VALUE);
    *out = (CUmodule)&any_code;
    return CUDA_SUCCESS;
}

CUresult cuModuleLoad(CUmodule *out, const char *path)
{
    ENTER(NEEDS_CONTEXT);
    return load(out, path);
}

CUresult cuModuleLoadData(CUmodule *out, const void *image)
{
    ENTER(NEEDS_CONTEXT);
    return load(out, image);
}

CUresult cuModuleUnload(CUmodule module)
{
    ENTER(PLAIN);
    REQUIRE(module == (CUmodule)&any_code, INVALID_HANDLE);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *out, CUmodule module, const char *name)
{
    ENTER(NEEDS_CONTEXT);
    REQUIRE(module == (CUmodule)&any_code, INVALID_HANDLE);
    REQUIRE(out && name, INVALID_VALUE);
    *out = (CUfunction)&any_code;
    return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *out, CUfunction_attribute attribute, CUfunction function)
{
    ENTER(PLAIN);
    REQUIRE(out && function, INVALID_VALUE);
    *out = attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? MAX_THREADS_PER_BLOCK : 0;
    return CUDA_SUCCESS;
}

static CUresult launch(CUfunction function, CUstream handle)
{
    struct stream *stream = NULL;
    REQUIRE(function, INVALID_HANDLE);
    TRY(stream_find(handle, &stream));
    TRY(context_load_kernels(stream->context));
    struct op *op = op_create(OP_KERNEL, NULL, 0, 0);
    op->name = "a kernel";
    return stream_submit(stream, op);
}

/* A kernel that does nothing needs neither its shape nor its arguments. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **arguments, void **extra)
{
    ENTER(PLAIN);
    return launch(function, stream);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *shape, CUfunction function, void **arguments,
                          void **extra)
{
    ENTER(PLAIN);
    REQUIRE(shape, INVALID_VALUE);
    return launch(function, shape->hStream);
}

/* Nor does it matter how it is tuned. */
CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value)
{
    ENTER(PLAIN);
    return function ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuFuncSetCacheConfig(CUfunction function, CUfunc_cache preference)
{
    ENTER(PLAIN);
    return function ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuCtxSetLimit(CUlimit limit, size_t value)
{
    ENTER(NEEDS_CONTEXT);
    return CUDA_SUCCESS;
}

CUresult cuCtxGetLimit(size_t *out, CUlimit limit)
{
    ENTER(NEEDS_CONTEXT);
    REQUIRE(out, INVALID_VALUE);
    *out = 0;
    return CUDA_SUCCESS;
}
