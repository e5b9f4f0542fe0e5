/* What the interop libraries ask of the CUDA driver and of Python. They link neither: both are
   found in the process, which has loaded them already. */
#ifndef INTEROP_FOREIGN_H
#define INTEROP_FOREIGN_H

#include <gpubuf/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The values of CU_STREAM_LEGACY and CU_STREAM_PER_THREAD, which DLPack uses too. */
enum {
    STREAM_LEGACY = 1,
    STREAM_PER_THREAD = 2
};

/* Sets this thread's last error, and returns `status`. */
__attribute__((format(printf, 2, 3))) gpubuf_status interop_fail(gpubuf_status status,
                                                                 const char *format, ...);

/* Blocks for every stream of the device, naming none. */
gpubuf_status driver_wait_for_device(int device);

/* The id of a live stream, which no later one shares. GPUBUF_ERROR_CAPTURING if it captures. */
gpubuf_status driver_identify_stream(int device, gpubuf_stream stream, uint64_t *id);

/* Raises this thread's last error in Python, if this thread is running Python. */
void python_raise_last_error(gpubuf_status status);

/* The pointer in a capsule that has this name, or NULL. */
void *python_capsule_pointer(void *capsule, const char *name);

#ifdef __cplusplus
}
#endif

#endif
