/* The three kernels of a conjugate gradient iteration. Their scalars stay on the device. */
#ifndef EXAMPLES_CG_KERNELS_H
#define EXAMPLES_CG_KERNELS_H

#include "examples/common/both_sides.h"
#include "examples/common/launch.h"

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

/* Sets q = A p. Each enum gives the order of a kernel's operands. */
enum {
    MULTIPLY_STARTS,
    MULTIPLY_COLUMNS,
    MULTIPLY_VALUES,
    MULTIPLY_P,
    MULTIPLY_Q,
    MULTIPLY_OPERANDS,
};
cpu_function multiply_cpu;
IF_LINKED device_function multiply_cuda;

/* Chooses alpha, then x += alpha p and r -= alpha q. */
enum {
    ADVANCE_SCALARS,
    ADVANCE_P,
    ADVANCE_Q,
    ADVANCE_X,
    ADVANCE_R,
    ADVANCE_OPERANDS,
};
cpu_function advance_cpu;
IF_LINKED device_function advance_cuda;

/* Chooses beta, then turns the search direction: p = r + beta p. */
enum {
    TURN_SCALARS,
    TURN_R,
    TURN_P,
    TURN_OPERANDS,
};
cpu_function turn_cpu;
IF_LINKED device_function turn_cuda;

#ifdef __cplusplus
}
#endif

#endif
