/* The product of two tiles on the CPU: by OpenBLAS, or by a plain loop in a build without it. */
#include "examples/bigmul/gemm.h"

#ifdef HAVE_OPENBLAS
#include <cblas.h>
#else
#include <string.h>
#endif

void gemm_cpu(const gpubuf_operand *operands)
{
    const gpubuf_operand *a = &operands[0];
    const gpubuf_operand *b = &operands[1];
    const gpubuf_operand *c = &operands[2];
#ifdef HAVE_OPENBLAS
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, (int)c->rows, (int)c->length,
                (int)a->length, 1, a->pointer, leading(a), b->pointer, leading(b), gemm_beta(c),
                c->pointer, leading(c));
#else
    for (size_t i = 0; i < c->rows; i++) {
        float *sums = (float *)c->pointer + i * c->pitch;
        if (c->mode == GPUBUF_WRITE) {
            memset(sums, 0, c->length * sizeof(float));
        }
        for (size_t k = 0; k < a->length; k++) {
            const float factor = ((const float *)a->pointer)[i * a->pitch + k];
            const float *row = (const float *)b->pointer + k * b->pitch;
            for (size_t j = 0; j < c->length; j++) {
                sums[j] += factor * row[j];
            }
        }
    }
#endif
}
