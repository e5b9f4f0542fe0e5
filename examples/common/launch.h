/*
 * Kernels, each written for several processors, and all that the examples ask of the CUDA runtime.
 *
 *                ┌─ PROCESSOR_CPU ────> kernel.cpu, at once. This is the kernel's "CPU twin".
 *   launch() ────┼─ PROCESSOR_CUDA ───> cuda_launch() ──> kernel.cuda
 *                └─ PROCESSOR_OPENCL ─> kernel.opencl ──> opencl_launch(), in opencl.h
 *
 * The cuda_ functions are in cuda.c, or in cuda_absent.c for a build without CUDA. The tests link a
 * third version, which queues each CPU twin on the stand-in driver.
 */
#ifndef EXAMPLES_COMMON_LAUNCH_H
#define EXAMPLES_COMMON_LAUNCH_H

#include "examples/common/example.h"

#include <assert.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Declares a function that is NULL in a program built without CUDA, or without OpenCL. */
#define IF_LINKED __attribute__((weak))

typedef void cpu_function(const gpubuf_operand *operands);
typedef void device_function(gpubuf_context *context, const gpubuf_operand *operands);

/* One piece of work on the prepared operands of an action, written for each processor. */
typedef struct {
    cpu_function *cpu;
    device_function *cuda;   /* Queues it on the context's stream. */
    device_function *opencl; /* Likewise. NULL in an example of KERNELS_FOR_CUDA. */
} kernel;

/* A kernel gets operands alone, so it gets a box with its plane pitch as the plane stride. */
static inline gpubuf_operand kernel_box(const gpubuf_action *action, const gpubuf_operand *operands,
                                        size_t index)
{
    gpubuf_operand box = operands[index];
    box.reserved[1] = gpubuf_action_plane_pitch(action, index);
    return box;
}

static inline size_t plane_pitch_of(const gpubuf_operand *kernels_box)
{
    return kernels_box->reserved[1];
}

/* Gets this thread ready to launch on the context's GPU. NULL, or why that cannot be done. */
const char *cuda_start(gpubuf_context *context);

void cuda_launch(gpubuf_context *context, kernel work, const gpubuf_operand *operands,
                 size_t count);

/* Queues a copy between any two kinds of memory on the context's stream. */
void cuda_copy(gpubuf_context *context, void *to, const void *from, size_t bytes);

/* A CUDA graph of what is queued on the context's stream between these two calls. */
typedef struct CUgraphExec_st *cuda_graph;
void cuda_begin_capture(gpubuf_context *context);
cuda_graph cuda_end_capture(gpubuf_context *context);
void cuda_launch_graph(gpubuf_context *context, cuda_graph graph);
void cuda_destroy_graph(cuda_graph graph);

/* cuda_copy() on an OpenCL device. */
IF_LINKED void opencl_copy(gpubuf_context *context, void *to, const void *from, size_t bytes);

/* Runs the kernel where the session's worker is. Call it between prepare and register. */
static inline void launch(const session *s, kernel work, const gpubuf_operand *operands,
                          size_t count)
{
    if (s->processor == PROCESSOR_CUDA) {
        cuda_launch(s->worker, work, operands, count);
    } else if (s->processor == PROCESSOR_OPENCL) {
        assert(work.opencl);
        work.opencl(s->worker, operands);
    } else {
        work.cpu(operands);
    }
}

/* Copies bytes in order with the session's kernels, without telling gpubuf. */
static inline void launch_copy(const session *s, void *to, const void *from, size_t bytes)
{
    if (s->processor == PROCESSOR_CUDA) {
        cuda_copy(s->worker, to, from, bytes);
    } else if (s->processor == PROCESSOR_OPENCL) {
        opencl_copy(s->worker, to, from, bytes);
    } else {
        memcpy(to, from, bytes);
    }
}

#ifdef __cplusplus
}
#endif

#endif
