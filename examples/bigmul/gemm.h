/* The product of two tiles. */
#ifndef EXAMPLES_BIGMUL_GEMM_H
#define EXAMPLES_BIGMUL_GEMM_H

#include "examples/common/launch.h"

/* Operands: row-major tiles a, b and c. c = a b if c is GPUBUF_WRITE, and otherwise c += a b. */
cpu_function gemm_cpu;
IF_LINKED device_function gemm_cuda;
IF_LINKED device_function gemm_opencl;
#define GEMM ((kernel){gemm_cpu, gemm_cuda, gemm_opencl})

/* The same on host memory by cuBLASXt, which does its own tiling and copying. It blocks. */
IF_LINKED device_function gemm_xt;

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
