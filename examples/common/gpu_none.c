/* gpu.h for a build without CUDA: there is always an obstacle, so nothing else is called. */
#include "examples/common/gpu.h"

const char *gpu_obstacle(void)
{
    return "this build lacks nvcc, cuBLAS or cuSPARSE";
}

void gpu_launch(gpubuf_context *context, kernel work, const gpubuf_operand *operands, size_t count)
{
    (void)context, (void)work, (void)operands, (void)count;
    die("%s", gpu_obstacle());
}

void gpu_copy(gpubuf_context *context, void *to, const void *from, size_t bytes)
{
    (void)context, (void)to, (void)from, (void)bytes;
    die("%s", gpu_obstacle());
}

void gpu_begin_capture(gpubuf_context *context)
{
    (void)context;
    die("%s", gpu_obstacle());
}

gpu_graph gpu_end_capture(gpubuf_context *context)
{
    (void)context;
    die("%s", gpu_obstacle());
}

void gpu_launch_graph(gpubuf_context *context, gpu_graph graph)
{
    (void)context, (void)graph;
    die("%s", gpu_obstacle());
}

void gpu_destroy_graph(gpu_graph graph)
{
    (void)graph;
    die("%s", gpu_obstacle());
}
