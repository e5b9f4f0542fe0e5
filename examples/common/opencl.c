/* Launching OpenCL C kernels on a gpubuf context. `cl->Name` is clName, loaded at run time. */
#include "examples/common/opencl.h"

#include "examples/common/launch.h"
#include "plugins/backend/opencl/program.h"

#include <assert.h>

enum {
    /* Of a square work-group. It is fixed, since PoCL compiles a kernel again for each size. */
    GROUP_SIDE = 16
};

static void must_opencl(cl_int result)
{
    if (result != CL_SUCCESS) {
        die("OpenCL: %s (%d)", opencl_error_name(result), result);
    }
}

/* A kernel belongs to one cl_context, and a runtime that is opened later may have another. */
static void compile_if_needed(const opencl_driver *cl, opencl_kernel *code, gpubuf_stream stream)
{
    if (code->compiled_for == opencl_context_of(stream)) {
        return;
    }
    cl_program program = NULL;
    const char *const problem = opencl_compile(stream, code->source, &program);
    if (problem) {
        die("OpenCL cannot compile %s: %s", code->name, problem);
    }
    if (code->compiled) {
        must_opencl(cl->ReleaseKernel(code->compiled));
    }
    cl_int result = CL_SUCCESS;
    code->compiled = cl->CreateKernel(program, code->name, &result);
    must_opencl(result);
    code->compiled_for = opencl_context_of(stream);
    must_opencl(cl->ReleaseProgram(program));
}

/* How many work-items cover the elements, in whole work-groups. */
static size_t items_for(size_t elements, size_t elements_per_item)
{
    const size_t per_group = GROUP_SIDE * elements_per_item;
    return (elements + per_group - 1) / per_group * GROUP_SIDE;
}

void opencl_launch(gpubuf_context *context, opencl_kernel *code, const gpubuf_operand *operands,
                   size_t operand_count, const cl_ulong *numbers, size_t number_count)
{
    assert(operand_count > 0);
    const opencl_driver *const cl = opencl_load();
    gpubuf_stream stream = gpubuf_context_stream(context);
    compile_if_needed(cl, code, stream);

    cl_uint argument = 0;
    for (size_t i = 0; i < operand_count; i++) {
        const cl_ulong pitch = operands[i].pitch;
        must_opencl(cl->SetKernelArgSVMPointer(code->compiled, argument++, operands[i].pointer));
        must_opencl(cl->SetKernelArg(code->compiled, argument++, sizeof pitch, &pitch));
    }
    for (size_t i = 0; i < number_count; i++) {
        must_opencl(cl->SetKernelArg(code->compiled, argument++, sizeof numbers[i], &numbers[i]));
    }
    const gpubuf_operand *const result = &operands[operand_count - 1];
    const size_t items[] = {items_for(result->length, code->elements_per_item),
                            items_for(result->rows, 1)};
    const size_t group[] = {GROUP_SIDE, GROUP_SIDE};
    must_opencl(cl->EnqueueNDRangeKernel(opencl_queue_of(stream), code->compiled, 2, NULL, items,
                                         group, 0, NULL, NULL));
    must_opencl(cl->Flush(opencl_queue_of(stream))); /* Or it may not start until it is needed. */
}

void opencl_copy(gpubuf_context *context, void *to, const void *from, size_t bytes)
{
    must_opencl(opencl_load()->EnqueueSVMMemcpy(opencl_queue_of(gpubuf_context_stream(context)),
                                                CL_FALSE, to, from, bytes, 0, NULL, NULL));
}
