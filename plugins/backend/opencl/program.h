/* Compiles kernels for the device of a gpubuf stream. The strategy itself runs none. */
#ifndef PLUGINS_BACKEND_OPENCL_PROGRAM_H
#define PLUGINS_BACKEND_OPENCL_PROGRAM_H

#include "plugins/backend/opencl/driver.h"

/* The OpenCL context of a live stream. Programs, and queues to lend to gpubuf, are made in it. */
cl_context opencl_context_of(gpubuf_stream stream);

/* The OpenCL device of a live stream. */
cl_device_id opencl_device_of(gpubuf_stream stream);

/*
 * Compiles OpenCL C. Returns NULL on success, and the caller releases `*out`. Otherwise it returns
 * the cause with the compiler's log, valid until this thread calls it again.
 */
const char *opencl_compile(gpubuf_stream stream, const char *source, cl_program *out);

#endif
