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
    const matrix a = {operands[MULTIPLY_P].length, operands[MULTIPLY_VALUES].length,
                      operands[MULTIPLY_STARTS].pointer, operands[MULTIPLY_COLUMNS].pointer,
                      operands[MULTIPLY_VALUES].pointer};
    matrix_multiply(&a, operands[MULTIPLY_P].pointer, operands[MULTIPLY_Q].pointer);
}

void advance_cpu(const gpubuf_operand *operands)
{
    cg_scalars *s = operands[ADVANCE_SCALARS].pointer;
    s->dot = dot(&operands[ADVANCE_P], &operands[ADVANCE_Q]);
    cg_choose_alpha(s);
    combine(s->alpha, &operands[ADVANCE_P], 1, &operands[ADVANCE_X]);
    combine(s->minus_alpha, &operands[ADVANCE_Q], 1, &operands[ADVANCE_R]);
}

void turn_cpu(const gpubuf_operand *operands)
{
    cg_scalars *s = operands[TURN_SCALARS].pointer;
    s->dot = dot(&operands[TURN_R], &operands[TURN_R]);
    cg_choose_beta(s);
    combine(1, &operands[TURN_R], s->beta, &operands[TURN_P]);
}
