/* The activation on an OpenCL device. */
#include "examples/common/opencl.h"
#include "examples/layers/relu.h"

/* clang-format off */
static const char source[] = OPENCL_SOURCE(
    __kernel void relu(__global float *tile, ulong pitch, ulong rows, ulong columns)
    {
        if (get_global_id(0) < columns && get_global_id(1) < rows) {
            __global float *value = tile + get_global_id(1) * pitch + get_global_id(0);
            *value = *value < 0 ? 0 : *value;
        }
    }
);
/* clang-format on */

void relu_opencl(gpubuf_context *context, const gpubuf_operand *tile)
{
    static opencl_kernel relu = {.name = "relu", .source = source, .elements_per_item = 1};
    const cl_ulong numbers[] = {tile->rows, tile->length};
    opencl_launch(context, &relu, tile, 1, numbers, sizeof numbers / sizeof numbers[0]);
}
