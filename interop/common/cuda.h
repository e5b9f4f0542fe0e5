/* What DLPack and the hooks ask of the CUDA driver directly. None of it harms a graph capture. */
#ifndef INTEROP_COMMON_CUDA_H
#define INTEROP_COMMON_CUDA_H

#include <gpubuf/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The values of CU_STREAM_LEGACY and CU_STREAM_PER_THREAD, which DLPack uses too. */
enum {
    STREAM_LEGACY = 1,
    STREAM_PER_THREAD = 2
};

/* Blocks until the work queued on all of the device's streams has finished, even destroyed ones. */
gpubuf_status cuda_wait_for_device(int device);

/* The id of a live stream, which no later one shares. GPUBUF_ERROR_CAPTURING if it captures. */
gpubuf_status cuda_identify_stream(int device, gpubuf_stream stream, uint64_t *id);

#ifdef __cplusplus
}
#endif

#endif
