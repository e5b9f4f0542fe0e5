/* The cuda_ functions of launch.h, on the CUDA runtime. */
#include "examples/common/cuda_status.h"
#include "examples/common/launch.h"

const char *cuda_start(gpubuf_context *context)
{
    /* It may fail: gpubuf accepts older drivers than the CUDA runtime does. */
    const cudaError_t error = cudaSetDevice(gpubuf_context_device(context));
    return error == cudaSuccess ? NULL : cudaGetErrorString(error);
}

void cuda_launch(gpubuf_context *context, kernel work, const gpubuf_operand *operands, size_t count)
{
    (void)count;
    work.cuda(context, operands);
    must_cuda(cudaGetLastError());
}

void cuda_copy(gpubuf_context *context, void *to, const void *from, size_t bytes)
{
    must_cuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, gpubuf_context_stream(context)));
}

void cuda_begin_capture(gpubuf_context *context)
{
    must_cuda(cudaStreamBeginCapture(gpubuf_context_stream(context), cudaStreamCaptureModeGlobal));
}

cuda_graph cuda_end_capture(gpubuf_context *context)
{
    cudaGraph_t captured = NULL;
    cudaGraphExec_t graph = NULL;
    must_cuda(cudaStreamEndCapture(gpubuf_context_stream(context), &captured));
    must_cuda(cudaGraphInstantiateWithFlags(&graph, captured, 0));
    must_cuda(cudaGraphDestroy(captured));
    return graph;
}

void cuda_launch_graph(gpubuf_context *context, cuda_graph graph)
{
    must_cuda(cudaGraphLaunch(graph, gpubuf_context_stream(context)));
}

void cuda_destroy_graph(cuda_graph graph)
{
    must_cuda(cudaGraphExecDestroy(graph));
}
