/* The CUDA driver as tests use it, be it the stand-in or a real one. Needs no CUDA header.
   On an OpenCL stack, its streams and stalls are OpenCL's: see opencl.h. */
#ifndef TESTS_SUPPORT_DRIVER_H
#define TESTS_SUPPORT_DRIVER_H

#include "tests/standin/standin.h"

#include <gpubuf/gpubuf.h>

#define PER_THREAD_STREAM ((gpubuf_stream)0x2)

/* The stand-in's controls; NULL with a real driver, with none, and on OpenCL. */
const standin_controls *standin(void);

/* Whether the CUDA plugins were built and the driver has a device. Does not start the stand-in. */
bool gpu_is_available(void);

/* Whether there is a device and it is not the stand-in, which in a rehearsal hides its controls. */
bool gpu_is_real(void);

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

/* Holds back what is queued next on the stream, until it is resumed. Nothing may wait for that work
   meanwhile, unless another thread will resume it: the stand-in would hang, and on a GPU the stall
   times out and resuming aborts. The context's versions do nothing without a GPU. */
void stall_stream(gpubuf_stream stream);
void resume_stream(gpubuf_stream stream);
void stall(gpubuf_context *context);
void resume(gpubuf_context *context);

/* Makes what is queued next run late, though the host may wait for it. The stand-in always does. */
void delay_stream(gpubuf_stream stream);
void delay(gpubuf_context *context);

/* The context's stream. If that is a special one, it makes the context's device current. */
gpubuf_stream launch_stream(gpubuf_context *context);

/* Lets the work that is not stalled finish, without the driver knowing: it orders nothing. */
void let_the_gpu_catch_up(void);

/* Queued and unfinished: all operations on the stand-in, the tests' own kernels on a GPU. There it
   is sure to be above 0 only behind a stall. */
size_t pending_work(void);
/* Requires the host to have waited for all of that. */
void require_nothing_pending(void);

/* Aborts if the stand-in holds memory, streams, events or graphs. */
void require_driver_holds_nothing(void);

#endif
