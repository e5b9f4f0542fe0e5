/*
 * The stand-in runtime: the part of libcudart 13 that PyTorch and CuPy use, over the stand-in
 * driver. NVIDIA's own cannot run there, since it needs the driver's private export tables. This
 * one is preloaded, so it takes the place of each function that it defines.
 *
 * Like the real one, it keeps no current device of its own: that is the device of the thread's
 * context. The two libraries give the same number to every error that the stand-in returns.
 */
#ifndef TESTS_STANDIN_RUNTIME_RUNTIME_H
#define TESTS_STANDIN_RUNTIME_RUNTIME_H

#include "tests/standin/src/api.h"

#pragma GCC visibility push(default)
#include <cuda_runtime_api.h>
#pragma GCC visibility pop

/* For a function that no header of ours declares. */
#define EXPORT(type, name, ...)                                                                    \
    __attribute__((visibility("default"))) type name(__VA_ARGS__);                                 \
    type name(__VA_ARGS__)

/* Keeps a failure for cudaGetLastError. */
cudaError_t remember(CUresult result);
/* Starts the driver. */
CUresult start(void);
/* Also gives the thread a context, device 0's, if it has none. */
CUresult start_context(void);
/* The device's primary context, which is retained once and for good. */
CUresult primary_context(int device, CUcontext *out);

/* The body of a function that is one call of the driver, with or without a current context. */
#define WITH_DRIVER(call) remember(start() ?: (call))
#define WITH_CONTEXT(call) remember(start_context() ?: (call))

#endif
