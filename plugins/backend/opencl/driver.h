/*
 * The one binding of OpenCL, for the opencl strategy, the examples and the tests.
 *
 * libOpenCL.so.1 is the ICD loader, which passes each call on to a vendor's driver. It is loaded at
 * run time, so a program that uses this binding also starts where there is no OpenCL.
 */
#ifndef PLUGINS_BACKEND_OPENCL_DRIVER_H
#define PLUGINS_BACKEND_OPENCL_DRIVER_H

/* The version that brought shared virtual memory. Nothing later is called. */
#define CL_TARGET_OPENCL_VERSION 200

#include <gpubuf/types.h>

#include <CL/cl.h>

/* X(name without "cl"). */
#define OPENCL_FUNCTIONS(X)                                                                        \
    X(GetPlatformIDs)                                                                              \
    X(GetPlatformInfo)                                                                             \
    X(GetDeviceIDs)                                                                                \
    X(GetDeviceInfo)                                                                               \
    X(CreateContext)                                                                               \
    X(GetContextInfo)                                                                              \
    X(ReleaseContext)                                                                              \
    X(SVMAlloc)                                                                                    \
    X(SVMFree)                                                                                     \
    X(CreateCommandQueueWithProperties)                                                            \
    X(GetCommandQueueInfo)                                                                         \
    X(RetainCommandQueue)                                                                          \
    X(ReleaseCommandQueue)                                                                         \
    X(Flush)                                                                                       \
    X(Finish)                                                                                      \
    X(EnqueueSVMMemcpy)                                                                            \
    X(EnqueueSVMMemFill)                                                                           \
    X(EnqueueMarkerWithWaitList)                                                                   \
    X(EnqueueBarrierWithWaitList)                                                                  \
    X(GetEventInfo)                                                                                \
    X(WaitForEvents)                                                                               \
    X(RetainEvent)                                                                                 \
    X(ReleaseEvent)                                                                                \
    X(CreateUserEvent)                                                                             \
    X(SetUserEventStatus)                                                                          \
    X(CreateProgramWithSource)                                                                     \
    X(BuildProgram)                                                                                \
    X(GetProgramBuildInfo)                                                                         \
    X(ReleaseProgram)                                                                              \
    X(CreateKernel)                                                                                \
    X(ReleaseKernel)                                                                               \
    X(SetKernelArg)                                                                                \
    X(SetKernelArgSVMPointer)                                                                      \
    X(EnqueueNDRangeKernel)

#define OPENCL_MEMBER(name) __typeof__(cl##name) *name; /* NOLINT(bugprone-macro-parentheses) */

typedef struct opencl_driver {
    OPENCL_FUNCTIONS(OPENCL_MEMBER)
} opencl_driver;

/* Loads the library, once and for good, since drivers start threads. NULL if that failed. */
const opencl_driver *opencl_load(void);

/* Why opencl_load() gave NULL. */
const char *opencl_load_problem(void);

/* Such as "CL_OUT_OF_RESOURCES". Never NULL. */
const char *opencl_error_name(cl_int error);

/* Under the opencl strategy, a gpubuf_stream is a cl_command_queue. */
static inline cl_command_queue opencl_queue_of(gpubuf_stream stream)
{
    return (cl_command_queue)stream;
}

#endif
