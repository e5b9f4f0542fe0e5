/*
 * The cuda_ functions of launch.h on the stand-in driver, which cannot run CUDA kernels: each
 * kernel's CPU twin is queued in its place. So the examples' data movement and ordering are tested
 * as on a GPU.
 *
 * With SPOIL_KERNELS set, a kernel whose last operand is GPUBUF_WRITE gets its first number
 * wrong, which a self-check must notice.
 */
#include "examples/common/launch.h"
#include "tests/support/driver.h"

#include <stdlib.h>

enum {
    MAX_OPERANDS = 8,
    GLOBAL_CAPTURE = 0
};

typedef struct {
    cpu_function *twin;
    size_t count;
    size_t spoilt_size; /* Of the last operand's elements; 0 to leave them alone. */
    gpubuf_operand operands[MAX_OPERANDS];
} queued_kernel;

static void must_driver(int result)
{
    if (result != 0) {
        die("the stand-in driver answered %d", result);
    }
}

static void run_twin(void *const *data, void *argument)
{
    queued_kernel queued = *(const queued_kernel *)argument;
    for (size_t i = 0; i < queued.count; i++) {
        queued.operands[i].pointer = data[i];
    }
    queued.twin(queued.operands);
    if (queued.spoilt_size == sizeof(float)) {
        *(float *)data[queued.count - 1] += 1;
    } else if (queued.spoilt_size == sizeof(double)) {
        *(double *)data[queued.count - 1] *= 1.001;
    }
}

const char *cuda_start(gpubuf_context *context)
{
    must(gpubuf_context_make_current(context));
    return standin() ? NULL : "this test build needs the stand-in driver";
}

void cuda_launch(gpubuf_context *context, kernel work, const gpubuf_operand *operands, size_t count)
{
    if (count > MAX_OPERANDS) {
        die("a kernel has %zu operands; raise MAX_OPERANDS", count);
    }
    queued_kernel queued = {.twin = work.cpu, .count = count};
    size_t planes = 0;
    for (size_t i = 0; i < count; i++) {
        planes += gpubuf_operand_planes(&operands[i]);
    }
    /* One for each operand, and after those the further planes of boxes. */
    standin_range *const ranges = allocate(planes + 1, sizeof *ranges);
    size_t range_count = count;
    for (size_t i = 0; i < count; i++) {
        const gpubuf_operand *operand = &operands[i];
        const size_t size = gpubuf_buffer_element_size(operand->buffer);
        queued.operands[i] = *operand;
        queued.spoilt_size = operand->mode == GPUBUF_WRITE && getenv("SPOIL_KERNELS") ? size : 0;
        ranges[i] =
            (standin_range){operand->pointer, operand->length * size, (standin_mode)operand->mode,
                            operand->rows, operand->pitch * size};
        for (size_t plane = 1; plane < gpubuf_operand_planes(operand); plane++) {
            ranges[range_count] = ranges[i];
            ranges[range_count++].address =
                (char *)operand->pointer + plane * plane_pitch_of(operand) * size;
        }
    }
    must_driver(standin()->launch(gpubuf_context_stream(context), run_twin, &queued, sizeof queued,
                                  ranges, range_count));
    free(ranges);
}

void cuda_copy(gpubuf_context *context, void *to, const void *from, size_t bytes)
{
    must_driver(DRIVER_CALL(cuMemcpyAsync, (void *, const void *, size_t, gpubuf_stream), to, from,
                            bytes, gpubuf_context_stream(context)));
}

void cuda_begin_capture(gpubuf_context *context)
{
    must_driver(DRIVER_CALL(cuStreamBeginCapture, (gpubuf_stream, int),
                            gpubuf_context_stream(context), GLOBAL_CAPTURE));
}

cuda_graph cuda_end_capture(gpubuf_context *context)
{
    void *captured = NULL;
    cuda_graph graph = NULL;
    must_driver(DRIVER_CALL(cuStreamEndCapture, (gpubuf_stream, void **),
                            gpubuf_context_stream(context), &captured));
    must_driver(DRIVER_CALL(cuGraphInstantiateWithFlags, (cuda_graph *, void *, unsigned long long),
                            &graph, captured, 0));
    must_driver(DRIVER_CALL(cuGraphDestroy, (void *), captured));
    return graph;
}

void cuda_launch_graph(gpubuf_context *context, cuda_graph graph)
{
    must_driver(DRIVER_CALL(cuGraphLaunch, (cuda_graph, gpubuf_stream), graph,
                            gpubuf_context_stream(context)));
}

void cuda_destroy_graph(cuda_graph graph)
{
    must_driver(DRIVER_CALL(cuGraphExecDestroy, (cuda_graph), graph));
}
