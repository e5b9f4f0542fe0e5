/* Compiles kernels for the device of a gpubuf stream. */
#include "plugins/backend/opencl/program.h"

#include <stdio.h>
#include <stdlib.h>

cl_context opencl_context_of(gpubuf_stream stream)
{
    cl_context context = NULL;
    (void)opencl_load()->GetCommandQueueInfo(opencl_queue_of(stream), CL_QUEUE_CONTEXT,
                                             sizeof(cl_context), (void *)&context, NULL);
    return context;
}

cl_device_id opencl_device_of(gpubuf_stream stream)
{
    cl_device_id device = NULL;
    (void)opencl_load()->GetCommandQueueInfo(opencl_queue_of(stream), CL_QUEUE_DEVICE,
                                             sizeof(cl_device_id), (void *)&device, NULL);
    return device;
}

/* For the caller to free. NULL if there is none. */
static char *build_log(const opencl_driver *cl, cl_program program, cl_device_id device)
{
    size_t bytes = 0;
    (void)cl->GetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, 0, NULL, &bytes);
    char *const log = calloc(bytes + 1, 1);
    if (log) {
        (void)cl->GetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, bytes, log, NULL);
    }
    return log;
}

const char *opencl_compile(gpubuf_stream stream, const char *source, cl_program *out)
{
    static _Thread_local char cause[2048];
    const opencl_driver *const cl = opencl_load();
    cl_device_id device = opencl_device_of(stream);
    cl_int error = CL_SUCCESS;
    cl_program program =
        cl->CreateProgramWithSource(opencl_context_of(stream), 1, &source, NULL, &error);
    if (!program) {
        return opencl_error_name(error);
    }
    error = cl->BuildProgram(program, 1, &device, "", NULL, NULL);
    if (error != CL_SUCCESS) {
        char *const log = build_log(cl, program, device);
        (void)snprintf(cause, sizeof cause, "%s: %s", opencl_error_name(error), log ? log : "");
        free(log);
        (void)cl->ReleaseProgram(program);
        return cause;
    }
    *out = program;
    return NULL;
}
