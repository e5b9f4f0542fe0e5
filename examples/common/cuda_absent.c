/* The cuda_ functions of a build without CUDA: it never starts, so nothing else is called. */
#include "examples/common/launch.h"

static const char obstacle[] = "this build lacks nvcc, cuBLAS or cuSPARSE";

const char *cuda_start(gpubuf_context *context)
{
    (void)context;
    return obstacle;
}

void cuda_launch(gpubuf_context *context, kernel work, const gpubuf_operand *operands, size_t count)
{
    (void)context, (void)work, (void)operands, (void)count;
    die("%s", obstacle);
}

void cuda_copy(gpubuf_context *context, void *to, const void *from, size_t bytes)
{
    (void)context, (void)to, (void)from, (void)bytes;
    die("%s", obstacle);
}

void cuda_begin_capture(gpubuf_context *context)
{
    (void)context;
    die("%s", obstacle);
}

cuda_graph cuda_end_capture(gpubuf_context *context)
{
    (void)context;
    die("%s", obstacle);
}

void cuda_launch_graph(gpubuf_context *context, cuda_graph graph)
{
    (void)context, (void)graph;
    die("%s", obstacle);
}

void cuda_destroy_graph(cuda_graph graph)
{
    (void)graph;
    die("%s", obstacle);
}
