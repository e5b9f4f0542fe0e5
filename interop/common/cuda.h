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

typedef struct cuda_capture {
    uint64_t id; /* No other capture has it. */
    void *graph; /* The unfinished one. */
} cuda_capture;

/* The capture that a live stream is in. GPUBUF_ERROR_CAPTURING if it is in none that can go on. */
gpubuf_status cuda_find_capture(int device, gpubuf_stream stream, cuda_capture *out);

/*
 * Has `ended` called once the graph and all its copies are destroyed, and their launches are over.
 * If this fails, that is at once, or soon. `ended` must not call the driver.
 */
gpubuf_status cuda_call_at_end_of_graph(const cuda_capture *capture, void (*ended)(void *),
                                        void *argument);

#ifdef __cplusplus
}
#endif

#endif
