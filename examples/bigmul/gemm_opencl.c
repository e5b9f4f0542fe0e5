/* The product of two tiles on an OpenCL device, by a plain kernel that is not tuned. */
#include "examples/bigmul/gemm.h"
#include "examples/common/opencl.h"

/* Each work-item computes this many neighbours in a row of c: a float16, which suits a CPU too. */
#define STRIP 16

/* clang-format off */
static const char source[] = OPENCL_SOURCE(
    __kernel void gemm(__global const float *a, ulong a_pitch,
                       __global const float *b, ulong b_pitch,
                       __global float *c, ulong c_pitch,
                       ulong rows, ulong columns, ulong depth, ulong adds_to_c)
    {
        const size_t first = get_global_id(0) * STRIP;
        const size_t row = get_global_id(1);
        if (row >= rows) {
            return;
        }
        a += row * a_pitch;
        c += row * c_pitch;
        if (first + STRIP <= columns) {
            float16 sums = adds_to_c ? vload16(0, c + first) : (float16)0;
            for (size_t k = 0; k < depth; k++) {
                sums += a[k] * vload16(0, b + k * b_pitch + first);
            }
            vstore16(sums, 0, c + first);
            return;
        }
        for (size_t column = first; column < columns; column++) {
            float sum = adds_to_c ? c[column] : 0;
            for (size_t k = 0; k < depth; k++) {
                sum += a[k] * b[k * b_pitch + column];
            }
            c[column] = sum;
        }
    }
);
/* clang-format on */

void gemm_opencl(gpubuf_context *context, const gpubuf_operand *operands)
{
    static opencl_kernel gemm = {.name = "gemm", .source = source, .elements_per_item = STRIP};
    const gpubuf_operand *const a = &operands[0];
    const gpubuf_operand *const c = &operands[2];
    const cl_ulong numbers[] = {c->rows, c->length, a->length, c->mode != GPUBUF_WRITE};
    opencl_launch(context, &gemm, operands, 3, numbers, sizeof numbers / sizeof numbers[0]);
}
