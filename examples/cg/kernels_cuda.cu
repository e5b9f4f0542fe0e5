/* The solver's kernels on cuSPARSE and cuBLAS, which work in the context's scratch memory. */
#include "examples/cg/kernels.h"
#include "examples/common/cuda_status.h"

#include <cusparse.h>

static void must_cusparse(cusparseStatus_t status)
{
    if (status != CUSPARSE_STATUS_SUCCESS) {
        die("cuSPARSE: %s", cusparseGetErrorString(status));
    }
}

struct libraries {
    cublasHandle_t blas;
    cusparseHandle_t sparse;
    void *sparse_workspace;
};

static libraries start_libraries(gpubuf_context *context)
{
    libraries made = {};
    void *blas_workspace = nullptr;
    must(gpubuf_context_scratch(context, GPUBUF_SCRATCH_REDUCTION, &blas_workspace));
    must(gpubuf_context_scratch(context, GPUBUF_SCRATCH_ALLOCATION, &made.sparse_workspace));
    must_cublas(cublasCreate(&made.blas));
    must_cublas(cublasSetPointerMode(made.blas, CUBLAS_POINTER_MODE_DEVICE));
    /* In this order, since setting the stream resets the workspace. */
    must_cublas(cublasSetStream(made.blas, gpubuf_context_stream(context)));
    must_cublas(cublasSetWorkspace(made.blas, blas_workspace, GPUBUF_DEVICE_SCRATCH_BYTES));
    must_cusparse(cusparseCreate(&made.sparse));
    must_cusparse(cusparseSetStream(made.sparse, gpubuf_context_stream(context)));
    return made;
}

/* Made at the first launch, which must not be in a capture; the solver has one context. */
static const libraries &libraries_of(gpubuf_context *context)
{
    static const libraries started = start_libraries(context);
    return started;
}

static double *vector(const gpubuf_operand &operand)
{
    return static_cast<double *>(operand.pointer);
}

void multiply_cuda(gpubuf_context *context, const gpubuf_operand *operands)
{
    const libraries &use = libraries_of(context);
    const int64_t order = operands[MULTIPLY_P].length;

    /* Described anew each time, because a pointer holds for one action only. */
    cusparseSpMatDescr_t a;
    cusparseDnVecDescr_t p;
    cusparseDnVecDescr_t q;
    must_cusparse(cusparseCreateCsr(
        &a, order, order, operands[MULTIPLY_VALUES].length, operands[MULTIPLY_STARTS].pointer,
        operands[MULTIPLY_COLUMNS].pointer, operands[MULTIPLY_VALUES].pointer, CUSPARSE_INDEX_32I,
        CUSPARSE_INDEX_32I, CUSPARSE_INDEX_BASE_ZERO, CUDA_R_64F));
    must_cusparse(cusparseCreateDnVec(&p, order, operands[MULTIPLY_P].pointer, CUDA_R_64F));
    must_cusparse(cusparseCreateDnVec(&q, order, operands[MULTIPLY_Q].pointer, CUDA_R_64F));

    const double one = 1;
    const double zero = 0;
    size_t workspace_bytes = 0;
    must_cusparse(cusparseSpMV_bufferSize(use.sparse, CUSPARSE_OPERATION_NON_TRANSPOSE, &one, a, p,
                                          &zero, q, CUDA_R_64F, CUSPARSE_SPMV_ALG_DEFAULT,
                                          &workspace_bytes));
    if (workspace_bytes > GPUBUF_DEVICE_SCRATCH_BYTES) {
        die("cuSPARSE needs %zu bytes for this matrix, more than the scratch", workspace_bytes);
    }
    /* A WRITE operand may hold NaNs, which cuSPARSE does not promise to ignore. */
    must_cuda(cudaMemsetAsync(operands[MULTIPLY_Q].pointer, 0, order * sizeof(double),
                              gpubuf_context_stream(context)));
    must_cusparse(cusparseSpMV(use.sparse, CUSPARSE_OPERATION_NON_TRANSPOSE, &one, a, p, &zero, q,
                               CUDA_R_64F, CUSPARSE_SPMV_ALG_DEFAULT, use.sparse_workspace));
    must_cusparse(cusparseDestroyDnVec(q));
    must_cusparse(cusparseDestroyDnVec(p));
    must_cusparse(cusparseDestroySpMat(a));
}

__global__ static void choose_alpha(cg_scalars *s)
{
    cg_choose_alpha(s);
}

__global__ static void choose_beta(cg_scalars *s)
{
    cg_choose_beta(s);
}

void advance_cuda(gpubuf_context *context, const gpubuf_operand *operands)
{
    const cublasHandle_t blas = libraries_of(context).blas;
    cg_scalars *s = static_cast<cg_scalars *>(operands[ADVANCE_SCALARS].pointer);
    const int n = static_cast<int>(operands[ADVANCE_P].length);
    const double *p = vector(operands[ADVANCE_P]);
    const double *q = vector(operands[ADVANCE_Q]);
    must_cublas(cublasDdot(blas, n, p, 1, q, 1, &s->dot));
    choose_alpha<<<1, 1, 0, gpubuf_context_stream(context)>>>(s);
    must_cublas(cublasDaxpy(blas, n, &s->alpha, p, 1, vector(operands[ADVANCE_X]), 1));
    must_cublas(cublasDaxpy(blas, n, &s->minus_alpha, q, 1, vector(operands[ADVANCE_R]), 1));
}

void turn_cuda(gpubuf_context *context, const gpubuf_operand *operands)
{
    const cublasHandle_t blas = libraries_of(context).blas;
    cg_scalars *s = static_cast<cg_scalars *>(operands[TURN_SCALARS].pointer);
    const int n = static_cast<int>(operands[TURN_R].length);
    const double *r = vector(operands[TURN_R]);
    double *p = vector(operands[TURN_P]);
    must_cublas(cublasDdot(blas, n, r, 1, r, 1, &s->dot));
    choose_beta<<<1, 1, 0, gpubuf_context_stream(context)>>>(s);
    must_cublas(cublasDscal(blas, n, &s->beta, p, 1));
    must_cublas(cublasDaxpy(blas, n, &s->one, r, 1, p, 1));
}
