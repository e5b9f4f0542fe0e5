/* Dying with the reason when a call to the CUDA runtime or cuBLAS fails. */
#ifndef EXAMPLES_COMMON_CUDA_STATUS_H
#define EXAMPLES_COMMON_CUDA_STATUS_H

#include "examples/common/example.h"

#include <cublas_v2.h>
#include <cuda_runtime_api.h>

static inline void must_cuda(cudaError_t error)
{
    if (error != cudaSuccess) {
        die("CUDA: %s", cudaGetErrorString(error));
    }
}

static inline void must_cublas(cublasStatus_t status)
{
    if (status != CUBLAS_STATUS_SUCCESS) {
        die("cuBLAS: %s", cublasGetStatusString(status));
    }
}

#endif
