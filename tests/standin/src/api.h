/* The exported driver API: cuda.h, plus the older signatures that its macros hide. */
#ifndef TESTS_STANDIN_SRC_API_H
#define TESTS_STANDIN_SRC_API_H

#pragma GCC visibility push(default)
#include <cuda.h>

#undef cuMemAdvise
#undef cuMemPrefetchAsync
#undef cuMemcpyBatchAsync

CUresult cuMemAdvise(CUdeviceptr address, size_t bytes, CUmem_advise advice, CUdevice device);
CUresult cuMemPrefetchAsync(CUdeviceptr address, size_t bytes, CUdevice device, CUstream stream);
#if CUDA_VERSION >= 13000
CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                                   CUgraph *graph, const CUgraphNode **last_nodes,
                                   size_t *last_node_count);
CUresult cuMemcpyBatchAsync(CUdeviceptr *to, CUdeviceptr *from, size_t *sizes, size_t count,
                            CUmemcpyAttributes *attributes, size_t *starts, size_t attribute_count,
                            size_t *failed, CUstream stream);
#endif

/* For the stand-in runtime: the device of the thread's context, or -1. It takes no lock and is not
   counted, as the real runtime's cudaGetDevice costs next to nothing. */
int gpubuf_standin_current_device(void);
#pragma GCC visibility pop

#endif
