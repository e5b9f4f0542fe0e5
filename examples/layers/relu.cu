/* The activation on a CUDA device. */
#include "examples/layers/relu.h"

__global__ static void relu(const gpubuf_operand tile)
{
    const size_t column = blockIdx.y * blockDim.x + threadIdx.x;
    if (column < tile.length) {
        relu_at(&tile, blockIdx.x, column);
    }
}

void relu_cuda(gpubuf_context *context, const gpubuf_operand *tile)
{
    const unsigned threads = 256;
    const dim3 grid(tile->rows, (tile->length + threads - 1) / threads);
    relu<<<grid, threads, 0, gpubuf_context_stream(context)>>>(*tile);
}
