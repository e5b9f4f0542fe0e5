/* One step of the heat problem on a CUDA device. */
#include "examples/heat/plate.h"

__global__ static void diffuse(const gpubuf_operand from, const gpubuf_operand to)
{
    const size_t x = blockIdx.x * blockDim.x + threadIdx.x;
    const size_t y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < to.length && y < to.rows) {
        static_cast<float *>(to.pointer)[y * to.pitch + x] = diffused(&from, x, y);
    }
}

void diffuse_cuda(gpubuf_context *context, const gpubuf_operand *operands)
{
    const gpubuf_operand &to = operands[1];
    const dim3 block(32, 8);
    const dim3 grid((to.length + block.x - 1) / block.x, (to.rows + block.y - 1) / block.y);
    diffuse<<<grid, block, 0, gpubuf_context_stream(context)>>>(operands[0], to);
}
