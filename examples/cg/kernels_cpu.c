/* The CPU twins of the solver's kernels. */
#include "examples/cg/kernels.h"
#include "examples/cg/matrix.h"

static double dot(const gpubuf_operand *a, const gpubuf_operand *b)
{
    double sum = 0;
    for (size_t i = 0; i < a->length; i++) {
        sum += ((const double *)a->pointer)[i] * ((const double *)b->pointer)[i];
    }
    return sum;
}

/* y = a x + b y */
static void combine(double a, const gpubuf_operand *x, double b, const gpubuf_operand *y)
{
    double *out = y->pointer;
    for (size_t i = 0; i < y->length; i++) {
        out[i] = a * ((const double *)x->pointer)[i] + b * out[i];
    }
}

void multiply_cpu(const gpubuf_operand *operands)
{
    const matrix a = {operands[3].length, operands[2].length, operands[0].pointer,
                      operands[1].pointer, operands[2].pointer};
    matrix_multiply(&a, operands[3].pointer, operands[4].pointer);
}

void advance_cpu(const gpubuf_operand *operands)
{
    cg_scalars *s = operands[0].pointer;
    s->dot = dot(&operands[1], &operands[2]);
    cg_choose_alpha(s);
    combine(s->alpha, &operands[1], 1, &operands[3]);
    combine(s->minus_alpha, &operands[2], 1, &operands[4]);
}

void turn_cpu(const gpubuf_operand *operands)
{
    cg_scalars *s = operands[0].pointer;
    s->dot = dot(&operands[1], &operands[1]);
    cg_choose_beta(s);
    combine(1, &operands[1], s->beta, &operands[2]);
}
