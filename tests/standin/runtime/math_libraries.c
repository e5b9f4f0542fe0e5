/* The calls of cuBLAS and cuDNN that need a device, cut off here because those libraries hold a
   copy of NVIDIA's runtime. They succeed and compute nothing. Their headers are not needed: every
   status is an int, with zero for success, and trailing arguments that go unused are left out. */
#include "tests/standin/runtime/runtime.h"

#include <string.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

enum {
    HEURISTIC_RESULT_BYTES = 96,    /* sizeof(cublasLtMatmulHeuristicResult_t) */
    ALGORITHM_RESULT_BYTES = 48,    /* sizeof(cudnnConvolutionFwdAlgoPerf_t) */
    CONVOLUTION_WORKSPACE = 1 << 20 /* not zero, so that the framework allocates one */
};

#define SUCCEEDS(name)                                                                             \
    EXPORT(int, name, void)                                                                        \
    {                                                                                              \
        return 0;                                                                                  \
    }

#define MAKES_HANDLE(name)                                                                         \
    EXPORT(int, name, void **out)                                                                  \
    {                                                                                              \
        static char handle;                                                                        \
        *out = &handle;                                                                            \
        return 0;                                                                                  \
    }

MAKES_HANDLE(cublasCreate_v2)
MAKES_HANDLE(cublasLtMatmulDescCreate)
MAKES_HANDLE(cublasLtMatmulPreferenceCreate)
MAKES_HANDLE(cublasLtMatrixLayoutCreate)
MAKES_HANDLE(cudnnCreate)

SUCCEEDS(cublasDestroy_v2)
SUCCEEDS(cublasGemmEx)
SUCCEEDS(cublasGemmStridedBatchedEx)
SUCCEEDS(cublasGetMathMode)
SUCCEEDS(cublasGetPointerMode_v2)
SUCCEEDS(cublasLtMatmul)
SUCCEEDS(cublasLtMatmulDescDestroy)
SUCCEEDS(cublasLtMatmulDescSetAttribute)
SUCCEEDS(cublasLtMatmulPreferenceDestroy)
SUCCEEDS(cublasLtMatmulPreferenceSetAttribute)
SUCCEEDS(cublasLtMatrixLayoutDestroy)
SUCCEEDS(cublasLtMatrixLayoutSetAttribute)
SUCCEEDS(cublasSetMathMode)
SUCCEEDS(cublasSetPointerMode_v2)
SUCCEEDS(cublasSetStream_v2)
SUCCEEDS(cublasSetWorkspace_v2)
SUCCEEDS(cublasSgemmEx)
SUCCEEDS(cublasSgemmStridedBatched)
SUCCEEDS(cublasSgemm_v2)
SUCCEEDS(cublasSgemv_v2)
SUCCEEDS(cudnnConvolutionForward)
SUCCEEDS(cudnnSetStream)

/* Zeroes stand for the first algorithm, which works and needs no workspace. */
static int find_one(int *found, void *result, size_t result_bytes)
{
    memset(result, 0, result_bytes);
    *found = 1;
    return 0;
}

EXPORT(int, cublasLtMatmulAlgoGetHeuristic, void *handle, void *operation, void *a, void *b,
       void *c, void *d, void *preference, int wanted, void *results, int *found)
{
    return find_one(found, results, HEURISTIC_RESULT_BYTES);
}

/* These are cuDNN's version 7 calls, which PyTorch makes under TORCH_CUDNN_V8_API_DISABLED=1. */
EXPORT(int, cudnnGetConvolutionForwardWorkspaceSize, void *handle, void *x, void *w,
       void *convolution, void *y, int algorithm, size_t *out)
{
    *out = CONVOLUTION_WORKSPACE;
    return 0;
}

EXPORT(int, cudnnGetConvolutionForwardAlgorithm_v7, void *handle, void *x, void *w,
       void *convolution, void *y, int wanted, int *found, void *results)
{
    return find_one(found, results, ALGORITHM_RESULT_BYTES);
}

EXPORT(int, cudnnFindConvolutionForwardAlgorithmEx, void *handle, void *x, void *x_data, void *w,
       void *w_data, void *convolution, void *y, void *y_data, int wanted, int *found,
       void *results)
{
    return find_one(found, results, ALGORITHM_RESULT_BYTES);
}
