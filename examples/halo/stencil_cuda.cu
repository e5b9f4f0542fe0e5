/* One step of the 3D heat problem on a CUDA device. */
#include "examples/halo/stencil.h"

__global__ static void stencil(const gpubuf_operand from, size_t from_plane_pitch,
                               const gpubuf_operand to, size_t to_plane_pitch)
{
    const size_t x = blockIdx.x * blockDim.x + threadIdx.x;
    const size_t y = blockIdx.y * blockDim.y + threadIdx.y;
    const size_t z = blockIdx.z;
    if (x < to.length && y < to.rows) {
        const float *cell = static_cast<const float *>(from.pointer) + (z + 1) * from_plane_pitch +
                            (y + 1) * from.pitch + x + 1;
        static_cast<float *>(to.pointer)[z * to_plane_pitch + y * to.pitch + x] =
            relaxed(cell, from.pitch, from_plane_pitch);
    }
}

void stencil_cuda(gpubuf_context *context, const gpubuf_operand *operands)
{
    const gpubuf_operand &from = operands[0];
    const gpubuf_operand &to = operands[1];
    const dim3 block(32, 8);
    const dim3 grid((to.length + block.x - 1) / block.x, (to.rows + block.y - 1) / block.y,
                    gpubuf_operand_planes(&to));
    stencil<<<grid, block, 0, gpubuf_context_stream(context)>>>(from, plane_pitch_of(&from), to,
                                                                plane_pitch_of(&to));
}
