/* One step of the 3D heat problem on an OpenCL device. */
#include "examples/common/opencl.h"
#include "examples/halo/stencil.h"

/* The arithmetic is that of relaxed() in stencil.h, in the same order, so it rounds alike. */
/* clang-format off */
static const char source[] = OPENCL_SOURCE(
    __kernel void stencil(__global const float *from, ulong from_pitch,
                          __global float *to, ulong to_pitch,
                          ulong from_plane_pitch, ulong to_plane_pitch,
                          ulong length, ulong rows, ulong planes)
    {
        const size_t x = get_global_id(0);
        const size_t y = get_global_id(1);
        for (size_t z = 0; x < length && y < rows && z < planes; z++) {
            __global const float *cell =
                from + (z + 1) * from_plane_pitch + (y + 1) * from_pitch + x + 1;
            const float along_x = cell[-1] + cell[1];
            const float along_y = *(cell - from_pitch) + cell[from_pitch];
            const float along_z = *(cell - from_plane_pitch) + cell[from_plane_pitch];
            to[z * to_plane_pitch + y * to_pitch + x] =
                (2.0f * *cell + (along_x + along_y + along_z)) * 0.125f;
        }
    }
);
/* clang-format on */

void stencil_opencl(gpubuf_context *context, const gpubuf_operand *operands)
{
    static opencl_kernel stencil = {.name = "stencil", .source = source, .elements_per_item = 1};
    const gpubuf_operand *const to = &operands[1];
    const cl_ulong numbers[] = {plane_pitch_of(&operands[0]), plane_pitch_of(to), to->length,
                                to->rows, gpubuf_operand_planes(to)};
    opencl_launch(context, &stencil, operands, 2, numbers, sizeof numbers / sizeof numbers[0]);
}
