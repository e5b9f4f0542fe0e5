/* The product of two tiles. */
#ifndef EXAMPLES_GEMM_H
#define EXAMPLES_GEMM_H

#include "examples/common/gpu.h"

/* Operands: row-major tiles a, b and c. c = a b if c is GPUBUF_WRITE, and otherwise c += a b. */
cpu_function gemm_cpu;
IF_LINKED gpu_function gemm_gpu;
IF_LINKED gpu_function gemm_opencl;
#define GEMM ((kernel){gemm_cpu, gemm_gpu, gemm_opencl})

/* The same on host memory by cuBLASXt, which does its own tiling and copying. It blocks. */
IF_LINKED gpu_function gemm_xt;

/* BLAS's leading dimension, which even a single row must have. */
static inline int leading(const gpubuf_operand *tile)
{
    return (int)(tile->rows > 1 ? tile->pitch : tile->length);
}

static inline float gemm_beta(const gpubuf_operand *c)
{
    return c->mode == GPUBUF_WRITE ? 0 : 1;
}

#endif
