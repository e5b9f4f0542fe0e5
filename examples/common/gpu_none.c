/* gpu.h for a build without CUDA: it never starts, so nothing else is called. */
#include "examples/common/gpu.h"

static const char obstacle[] = "this build lacks nvcc, cuBLAS or cuSPARSE";

const char *gpu_start(gpubuf_context *context)
{
    (void)context;
    return obstacle;
}

void gpu_launch(gpubuf_context *context, kernel work, const gpubuf_operand *operands, size_t count)
{
    (void)context, (void)work, (void)operands, (void)count;
    die("%s", obstacle);
}

void gpu_copy(gpubuf_context *context, void *to, const void *from, size_t bytes)
{
    (void)context, (void)to, (void)from, (void)bytes;
    die("%s", obstacle);
}

void gpu_begin_capture(gpubuf_context *context)
{
    (void)context;
    die("%s", obstacle);
}

gpu_graph gpu_end_capture(gpubuf_context *context)
{
    (void)context;
    die("%s", obstacle);
}

void gpu_launch_graph(gpubuf_context *context, gpu_graph graph)
{
    (void)context, (void)graph;
    die("%s", obstacle);
}

void gpu_destroy_graph(gpu_graph graph)
{
    (void)graph;
    die("%s", obstacle);
}
