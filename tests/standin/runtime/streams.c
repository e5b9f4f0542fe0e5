/* Streams, events and graphs. Their handles and flags are the driver's. */
#include "tests/standin/runtime/runtime.h"

cudaError_t cudaStreamCreate(cudaStream_t *out)
{
    return WITH_CONTEXT(cuStreamCreate(out, CU_STREAM_DEFAULT));
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *out, unsigned flags)
{
    return WITH_CONTEXT(cuStreamCreate(out, flags));
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *out, unsigned flags, int priority)
{
    return WITH_CONTEXT(cuStreamCreateWithPriority(out, flags, priority));
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    return WITH_CONTEXT(cuStreamDestroy(stream));
}

cudaError_t cudaStreamGetFlags(cudaStream_t stream, unsigned *out)
{
    return WITH_CONTEXT(cuStreamGetFlags(stream, out));
}

cudaError_t cudaStreamGetId(cudaStream_t stream, unsigned long long *out)
{
    return WITH_CONTEXT(cuStreamGetId(stream, out));
}

/* The driver keeps no priorities. */
cudaError_t cudaStreamGetPriority(cudaStream_t stream, int *out)
{
    unsigned flags = 0;
    *out = 0;
    return cudaStreamGetFlags(stream, &flags);
}

cudaError_t cudaStreamQuery(cudaStream_t stream)
{
    return WITH_CONTEXT(cuStreamQuery(stream));
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    return WITH_CONTEXT(cuStreamSynchronize(stream));
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags)
{
    return WITH_CONTEXT(cuStreamWaitEvent(stream, event, flags));
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void *argument)
{
    return WITH_CONTEXT(cuLaunchHostFunc(stream, function, argument));
}

cudaError_t cudaEventCreate(cudaEvent_t *out)
{
    return WITH_CONTEXT(cuEventCreate(out, CU_EVENT_DEFAULT));
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *out, unsigned flags)
{
    return WITH_CONTEXT(cuEventCreate(out, flags & ~(unsigned)cudaEventInterprocess));
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    return WITH_CONTEXT(cuEventDestroy(event));
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    return WITH_CONTEXT(cuEventRecord(event, stream));
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags)
{
    return WITH_CONTEXT(flags ? CUDA_ERROR_NOT_SUPPORTED : cuEventRecord(event, stream));
}

cudaError_t cudaEventQuery(cudaEvent_t event)
{
    return WITH_CONTEXT(cuEventQuery(event));
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    return WITH_CONTEXT(cuEventSynchronize(event));
}

cudaError_t cudaEventElapsedTime(float *out, cudaEvent_t first, cudaEvent_t second)
{
    return WITH_CONTEXT(cuEventElapsedTime(out, first, second));
}

/* Queued work runs only when its own process asks for it. So sharing an event waits for it, and the
   other process gets one that has nothing to wait for. Later records do not reach that process. */
cudaError_t cudaIpcGetEventHandle(cudaIpcEventHandle_t *out, cudaEvent_t event)
{
    *out = (cudaIpcEventHandle_t){{0}};
    return cudaEventSynchronize(event);
}

cudaError_t cudaIpcOpenEventHandle(cudaEvent_t *out, cudaIpcEventHandle_t handle)
{
    (void)handle;
    return cudaEventCreateWithFlags(out, cudaEventDisableTiming);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode)
{
    return WITH_CONTEXT(cuStreamBeginCapture(stream, (CUstreamCaptureMode)mode));
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *out)
{
    return WITH_CONTEXT(cuStreamEndCapture(stream, out));
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *out)
{
    return WITH_CONTEXT(cuStreamIsCapturing(stream, (CUstreamCaptureStatus *)out));
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, enum cudaStreamCaptureStatus *status,
                                     unsigned long long *id, cudaGraph_t *graph,
                                     const cudaGraphNode_t **last_nodes,
                                     const cudaGraphEdgeData **edges, size_t *last_node_count)
{
    return WITH_CONTEXT(cuStreamGetCaptureInfo(stream, (CUstreamCaptureStatus *)status,
                                               (cuuint64_t *)id, graph, last_nodes,
                                               (const CUgraphEdgeData **)edges, last_node_count));
}

cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode)
{
    return WITH_DRIVER(cuThreadExchangeStreamCaptureMode((CUstreamCaptureMode *)mode));
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *count)
{
    return WITH_CONTEXT(cuGraphGetNodes(graph, nodes, count));
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *out, cudaGraph_t graph, unsigned long long flags)
{
    return WITH_CONTEXT(cuGraphInstantiateWithFlags(out, graph, flags));
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *out, cudaGraph_t graph,
                                          unsigned long long flags)
{
    return WITH_CONTEXT(cuGraphInstantiateWithFlags(out, graph, flags));
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream)
{
    return WITH_CONTEXT(cuGraphLaunch(executable, stream));
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph)
{
    return WITH_CONTEXT(cuGraphDestroy(graph));
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable)
{
    return WITH_CONTEXT(cuGraphExecDestroy(executable));
}
