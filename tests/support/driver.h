/* The CUDA driver as tests use it, be it the stand-in or a real one. Needs no CUDA header. */
#ifndef TESTS_SUPPORT_DRIVER_H
#define TESTS_SUPPORT_DRIVER_H

#include "tests/standin/standin.h"

#include <gpubuf/gpubuf.h>

/* The stand-in's controls; NULL with a real driver, or none. */
const standin_controls *standin(void);

/* Whether the CUDA plugins were built and the driver has a device. Does not start the stand-in. */
bool gpu_is_available(void);

/* The driver's function of that name as CUDA 12.0 declares it; cast it to its type. */
typedef void driver_entry(void);
driver_entry *driver_function(const char *name);

/* Calls a function whose arguments have exactly these types, and gives its CUresult:
   DRIVER_CALL(cuStreamSynchronize, (gpubuf_stream), stream). */
#define DRIVER_CALL(name, types, ...) ((int(*) types)driver_function(#name))(__VA_ARGS__)

/* Restarts the stand-in with that many devices, while no runtime is open. With a real driver it
   changes nothing, and tells whether there are at least that many. */
bool use_devices(int count, bool peer_access);

/* False for a host context, and when the "device" is the CPU. */
bool runs_on_gpu(gpubuf_context *context);

/* A non-blocking stream of the caller's own on the context's device, which it makes current. */
gpubuf_stream new_stream(gpubuf_context *context);
void destroy_stream(gpubuf_stream stream);

/* Holds back what is queued next on the context's stream, until resume(). The host must not wait
   for that work meanwhile. A real GPU resumes by itself after a second. Nothing without a GPU. */
void stall(gpubuf_context *context);
void resume(gpubuf_context *context);

/* Makes what is queued next run late, though the host may wait for it. The stand-in always does. */
void delay(gpubuf_context *context);

/* Runs what the stand-in has put off, as a real GPU would by itself. It orders nothing. */
void let_the_gpu_catch_up(void);

/* Requires the host to have waited for all that was queued. */
void require_nothing_pending(void);

/* Aborts if the stand-in holds memory, streams, events or graphs. */
void require_driver_holds_nothing(void);

#endif
