/* Launching OpenCL C kernels on a gpubuf context, whose stream is a cl_command_queue. */
#ifndef EXAMPLES_COMMON_OPENCL_H
#define EXAMPLES_COMMON_OPENCL_H

#include "examples/common/example.h"
#include "plugins/backend/opencl/driver.h"

/* Turns OpenCL C into a string, after expanding the macros in it. */
#define OPENCL_SOURCE(...) OPENCL_SOURCE_AS_IT_IS(__VA_ARGS__)
#define OPENCL_SOURCE_AS_IT_IS(...) #__VA_ARGS__

/* Set the first three fields, and keep it: it is compiled at its first launch. */
typedef struct {
    const char *name;
    const char *source;
    size_t elements_per_item; /* Of one row of the result. */
    cl_kernel compiled;
    cl_context compiled_for;
} opencl_kernel;

/*
 * Queues a grid of work-items over the last operand, the result, and a little past its edges. The
 * kernel's arguments are the pointer and the pitch of each operand, and then the `numbers`.
 */
void opencl_launch(gpubuf_context *context, opencl_kernel *code, const gpubuf_operand *operands,
                   size_t operand_count, const cl_ulong *numbers, size_t number_count);

#endif
