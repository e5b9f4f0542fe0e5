/* What the interop libraries ask of the CUDA driver. */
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

/* Blocks for every stream of the device, naming none. */
gpubuf_status driver_wait_for_device(int device);

/* The id of a live stream, which no later one shares. GPUBUF_ERROR_CAPTURING if it captures. */
gpubuf_status driver_identify_stream(int device, gpubuf_stream stream, uint64_t *id);

#ifdef __cplusplus
}
#endif

#endif
