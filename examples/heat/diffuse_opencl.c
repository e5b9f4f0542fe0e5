/* One step of the heat problem on an OpenCL device. */
#include "examples/common/opencl.h"
#include "examples/heat/plate.h"

/* The arithmetic is that of diffused() in plate.h, in the same order, so it rounds alike. */
/* clang-format off */
static const char source[] = OPENCL_SOURCE(
    __kernel void diffuse(__global const float *from, ulong from_pitch,
                          __global float *to, ulong to_pitch,
                          ulong from_width, ulong from_height, ulong to_width, ulong to_height,
                          ulong left, ulong top)
    {
        if (get_global_id(0) >= to_width || get_global_id(1) >= to_height) {
            return;
        }
        const size_t x = left + get_global_id(0);
        const size_t y = top + get_global_id(1);
        __global const float *cell = from + y * from_pitch + x;
        const float west = x > 0 ? cell[-1] : *cell;
        const float east = x + 1 < from_width ? cell[1] : *cell;
        const float north = y > 0 ? *(cell - from_pitch) : *cell;
        const float south = y + 1 < from_height ? cell[from_pitch] : *cell;
        to[get_global_id(1) * to_pitch + get_global_id(0)] =
            (4.0f * *cell + ((west + east) + (north + south))) * 0.125f;
    }
);
/* clang-format on */

void diffuse_opencl(gpubuf_context *context, const gpubuf_operand *operands)
{
    static opencl_kernel diffuse = {.name = "diffuse", .source = source, .elements_per_item = 1};
    const gpubuf_operand *const from = &operands[0];
    const gpubuf_operand *const to = &operands[1];
    const cell_position corner = corner_in(from, to);
    const cl_ulong numbers[] = {from->length, from->rows, to->length, to->rows, corner.x, corner.y};
    opencl_launch(context, &diffuse, operands, 2, numbers, sizeof numbers / sizeof numbers[0]);
}
