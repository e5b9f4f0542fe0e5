/* The product of two tiles by cuBLAS. It is column-major, so it computes c' = b' a'. */
#include "examples/bigmul/gemm.h"
#include "examples/common/cuda_status.h"

#include <cublasXt.h>

enum {
    XT_BLOCKS_A_SIDE = 4 /* As many as our own default. */
};

static const float one = 1;

void gemm_cuda(gpubuf_context *context, const gpubuf_operand *operands)
{
    static cublasHandle_t blas;
    if (!blas) {
        must_cublas(cublasCreate(&blas));
    }
    must_cublas(cublasSetStream(blas, gpubuf_context_stream(context)));

    const gpubuf_operand *a = &operands[0];
    const gpubuf_operand *b = &operands[1];
    const gpubuf_operand *c = &operands[2];
    const float beta = gemm_beta(c);
    must_cublas(cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, (int)c->length, (int)c->rows,
                            (int)a->length, &one, b->pointer, leading(b), a->pointer, leading(a),
                            &beta, c->pointer, leading(c)));
}

void gemm_xt(gpubuf_context *context, const gpubuf_operand *operands)
{
    static cublasXtHandle_t xt;
    if (!xt) {
        int device = gpubuf_context_device(context);
        must_cublas(cublasXtCreate(&xt));
        must_cublas(cublasXtDeviceSelect(xt, 1, &device));
    }
    const gpubuf_operand *c = &operands[2];
    const float beta = gemm_beta(c);
    must_cublas(cublasXtSetBlockDim(xt, (int)(c->rows + XT_BLOCKS_A_SIDE - 1) / XT_BLOCKS_A_SIDE));
    must_cublas(cublasXtSgemm(xt, CUBLAS_OP_N, CUBLAS_OP_N, c->length, c->rows, operands[0].length,
                              &one, operands[1].pointer, leading(&operands[1]), operands[0].pointer,
                              leading(&operands[0]), &beta, c->pointer, leading(c)));
}
