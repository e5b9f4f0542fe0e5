/* The three kernels of a conjugate gradient iteration. Their scalars stay on the device. */
#ifndef EXAMPLES_CG_KERNELS_H
#define EXAMPLES_CG_KERNELS_H

#include "examples/common/both_sides.h"
#include "examples/common/gpu.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    double rho;    /* The residual's squared length. */
    double target; /* Iterations change nothing once rho is down to this... */
    double dot;    /* The latest dot product. */
    double alpha, minus_alpha, beta, one;
    uint64_t iterations;
    uint64_t limit;  /* ...or after this many of them... */
    bool indefinite; /* ...or once the matrix has shown that it is not positive definite. */
} cg_scalars;

BOTH_SIDES bool cg_is_running(const cg_scalars *s)
{
    return s->rho > s->target && s->iterations < s->limit && !s->indefinite;
}

/* From dot = p.q */
BOTH_SIDES void cg_choose_alpha(cg_scalars *s)
{
    s->indefinite = s->indefinite || (cg_is_running(s) && !(s->dot > 0));
    s->alpha = cg_is_running(s) ? s->rho / s->dot : 0;
    s->minus_alpha = -s->alpha;
}

/* From dot = r.r */
BOTH_SIDES void cg_choose_beta(cg_scalars *s)
{
    s->beta = cg_is_running(s) ? s->dot / s->rho : 0;
    s->iterations += cg_is_running(s);
    s->rho = s->dot;
}

/* Operands: row starts, columns, values, p, q. Sets q = A p. */
cpu_function multiply_cpu;
IF_LINKED gpu_function multiply_gpu;

/* Operands: scalars, p, q, x, r. Chooses alpha, then x += alpha p and r -= alpha q. */
cpu_function advance_cpu;
IF_LINKED gpu_function advance_gpu;

/* Operands: scalars, r, p. Chooses beta, then p = r + beta p. */
cpu_function turn_cpu;
IF_LINKED gpu_function turn_gpu;

#ifdef __cplusplus
}
#endif

#endif
