/* One step of the heat problem on an OpenCL device. */
#include "examples/common/opencl.h"
#include "examples/heat/plate.h"

/* The arithmetic is that of diffused() in plate.h, in the same order, so it rounds alike. */
/* clang-format off */
static const char source[] = OPENCL_SOURCE(
    __kernel void diffuse(__global const float *from, ulong from_pitch,
                          __global float *to, ulong to_pitch, ulong width, ulong height)
    {
        const size_t x = get_global_id(0);
        const size_t y = get_global_id(1);
        if (x >= width || y >= height) {
            return;
        }
        __global const float *cell = from + y * from_pitch + x;
        const float west = x > 0 ? cell[-1] : *cell;
        const float east = x + 1 < width ? cell[1] : *cell;
        const float north = y > 0 ? *(cell - from_pitch) : *cell;
        const float south = y + 1 < height ? cell[from_pitch] : *cell;
        to[y * to_pitch + x] = (4.0f * *cell + ((west + east) + (north + south))) * 0.125f;
    }
);
/* clang-format on */

void diffuse_opencl(gpubuf_context *context, const gpubuf_operand *operands)
{
    static opencl_kernel diffuse = {.name = "diffuse", .source = source, .elements_per_item = 1};
    const cl_ulong numbers[] = {operands[0].length, operands[0].rows};
    opencl_launch(context, &diffuse, operands, 2, numbers, sizeof numbers / sizeof numbers[0]);
}
