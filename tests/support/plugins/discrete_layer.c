/*
 * An OpenCL layer, which the ICD loader puts before the driver when OPENCL_LAYERS names it. PoCL
 * forgives much, since its device is the CPU. This takes the liberties that the specification gives
 * a discrete GPU:
 *
 *   - SVM is only coarse-grained, and the CPU faults on its addresses, which carry a tag.
 *   - An alignment above 128 bytes is refused.
 *   - Nothing runs until its queue is flushed. Neither a query nor another queue's wait flushes.
 *   - Memory is small, and one allocation may take only a quarter of it.
 *
 * With DISCRETE_FAILS=clName in the environment, that call fails for as long as it is set: see
 * the uses of is_made_to_fail().
 */
#include "plugins/backend/opencl/driver.h"

#include <CL/cl_layer.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPORTED __attribute__((visibility("default")))
#define DEVICE_TAG ((uintptr_t)1 << 55U) /* No CPU maps an address that has this bit alone. */

enum {
    MEMORY_BYTES = 256 << 20,
    WIDEST_ALIGNMENT = 128,
};

/* A queue with commands that have not been flushed: they are behind a barrier on `flushed`. */
typedef struct held_queue {
    cl_command_queue queue;
    cl_event flushed;
    struct held_queue *next;
} held_queue;

static cl_icd_dispatch driver;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static held_queue *held;

static bool is_made_to_fail(const char *call)
{
    const char *const failing = getenv("DISCRETE_FAILS");
    return failing && strcmp(failing, call) == 0;
}

static void *untagged(const void *pointer)
{
    return (void *)((uintptr_t)pointer & ~DEVICE_TAG);
}

static held_queue **link_to(cl_command_queue queue)
{
    held_queue **link = &held;
    while (*link && (*link)->queue != queue) {
        link = &(*link)->next;
    }
    return link;
}

static void hold_until_flushed(cl_command_queue queue)
{
    pthread_mutex_lock(&lock);
    held_queue **const link = link_to(queue);
    if (!*link) {
        cl_context context = NULL;
        driver.clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof(cl_context), (void *)&context,
                                     NULL);
        *link = malloc(sizeof **link);
        if (!*link) {
            abort();
        }
        **link = (held_queue){.queue = queue, .flushed = driver.clCreateUserEvent(context, NULL)};
        driver.clEnqueueBarrierWithWaitList(queue, 1, &(*link)->flushed, NULL);
    }
    pthread_mutex_unlock(&lock);
}

static cl_int flush(cl_command_queue queue)
{
    pthread_mutex_lock(&lock);
    held_queue **const link = link_to(queue);
    held_queue *const found = *link;
    if (found) {
        *link = found->next;
        driver.clSetUserEventStatus(found->flushed, CL_COMPLETE);
        driver.clReleaseEvent(found->flushed);
        free(found);
    }
    pthread_mutex_unlock(&lock);
    return found ? driver.clFlush(queue) : CL_SUCCESS;
}

static cl_int finish(cl_command_queue queue)
{
    flush(queue);
    return driver.clFinish(queue);
}

static cl_int release_queue(cl_command_queue queue)
{
    flush(queue);
    return driver.clReleaseCommandQueue(queue);
}

static cl_int wait_for_events(cl_uint count, const cl_event *events)
{
    for (cl_uint i = 0; i < count; i++) {
        cl_command_queue queue = NULL;
        driver.clGetEventInfo(events[i], CL_EVENT_COMMAND_QUEUE, sizeof(cl_command_queue),
                              (void *)&queue, NULL);
        flush(queue);
    }
    const cl_int result = driver.clWaitForEvents(count, events);
    return is_made_to_fail("clWaitForEvents") ? CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST
                                              : result;
}

static cl_int get_device_info(cl_device_id device, cl_device_info what, size_t room, void *value,
                              size_t *bytes)
{
    const cl_int result = driver.clGetDeviceInfo(device, what, room, value, bytes);
    if (result != CL_SUCCESS || !value) {
        return result;
    }
    if (what == CL_DEVICE_NAME) {
        (void)snprintf(value, room, "Discrete");
    } else if (what == CL_DEVICE_TYPE) {
        *(cl_device_type *)value = CL_DEVICE_TYPE_GPU;
    } else if (what == CL_DEVICE_SVM_CAPABILITIES) {
        *(cl_device_svm_capabilities *)value &=
            is_made_to_fail("clGetDeviceInfo") ? 0 : CL_DEVICE_SVM_COARSE_GRAIN_BUFFER;
    } else if (what == CL_DEVICE_GLOBAL_MEM_SIZE) {
        *(cl_ulong *)value = MEMORY_BYTES;
    } else if (what == CL_DEVICE_MAX_MEM_ALLOC_SIZE) {
        *(cl_ulong *)value = MEMORY_BYTES / 4;
    }
    return CL_SUCCESS;
}

/* Like a driver that commits memory only at first use, it gives more than the device has. */
static void *allocate(cl_context context, cl_svm_mem_flags flags, size_t bytes, cl_uint alignment)
{
    if (flags & CL_MEM_SVM_FINE_GRAIN_BUFFER || alignment > WIDEST_ALIGNMENT ||
        bytes > MEMORY_BYTES / 4 || is_made_to_fail("clSVMAlloc")) {
        return NULL;
    }
    void *const pointer = driver.clSVMAlloc(context, flags, bytes, 0);
    return pointer ? (void *)((uintptr_t)pointer | DEVICE_TAG) : NULL;
}

static void free_memory(cl_context context, void *pointer)
{
    driver.clSVMFree(context, untagged(pointer));
}

static cl_int set_pointer(cl_kernel kernel, cl_uint index, const void *pointer)
{
    return pointer && pointer == untagged(pointer)
               ? CL_INVALID_ARG_VALUE
               : driver.clSetKernelArgSVMPointer(kernel, index, untagged(pointer));
}

static cl_int queue_copy(cl_command_queue queue, cl_bool blocks, void *to, const void *from,
                         size_t bytes, cl_uint count, const cl_event *waits, cl_event *event)
{
    if (is_made_to_fail("clEnqueueSVMMemcpy")) {
        return CL_OUT_OF_RESOURCES;
    }
    if (blocks) {
        flush(queue);
    } else {
        hold_until_flushed(queue);
    }
    return driver.clEnqueueSVMMemcpy(queue, blocks, untagged(to), untagged(from), bytes, count,
                                     waits, event);
}

static cl_int queue_fill(cl_command_queue queue, void *to, const void *pattern,
                         size_t pattern_bytes, size_t bytes, cl_uint count, const cl_event *waits,
                         cl_event *event)
{
    if (to == untagged(to)) {
        return CL_INVALID_VALUE;
    }
    hold_until_flushed(queue);
    return driver.clEnqueueSVMMemFill(queue, untagged(to), pattern, pattern_bytes, bytes, count,
                                      waits, event);
}

static cl_int queue_kernel(cl_command_queue queue, cl_kernel kernel, cl_uint dimensions,
                           const size_t *first, const size_t *items, const size_t *group,
                           cl_uint count, const cl_event *waits, cl_event *event)
{
    hold_until_flushed(queue);
    return driver.clEnqueueNDRangeKernel(queue, kernel, dimensions, first, items, group, count,
                                         waits, event);
}

static cl_int queue_marker(cl_command_queue queue, cl_uint count, const cl_event *waits,
                           cl_event *event)
{
    if (is_made_to_fail("clEnqueueMarkerWithWaitList")) {
        return CL_OUT_OF_RESOURCES;
    }
    hold_until_flushed(queue);
    return driver.clEnqueueMarkerWithWaitList(queue, count, waits, event);
}

static cl_int queue_barrier(cl_command_queue queue, cl_uint count, const cl_event *waits,
                            cl_event *event)
{
    if (is_made_to_fail("clEnqueueBarrierWithWaitList")) {
        return CL_OUT_OF_RESOURCES;
    }
    hold_until_flushed(queue);
    return driver.clEnqueueBarrierWithWaitList(queue, count, waits, event);
}

EXPORTED cl_int clGetLayerInfo(cl_layer_info what, size_t room, void *value, size_t *bytes)
{
    if (what != CL_LAYER_API_VERSION || (value && room < sizeof(cl_layer_api_version))) {
        return CL_INVALID_VALUE;
    }
    if (value) {
        *(cl_layer_api_version *)value = CL_LAYER_API_VERSION_100;
    }
    if (bytes) {
        *bytes = sizeof(cl_layer_api_version);
    }
    return CL_SUCCESS;
}

EXPORTED cl_int clInitLayer(cl_uint count, const cl_icd_dispatch *below, cl_uint *count_out,
                            const cl_icd_dispatch **out)
{
    /* The loader passes on the calls that are NULL here. */
    static const cl_icd_dispatch layer = {
        .clGetDeviceInfo = get_device_info,
        .clFlush = flush,
        .clFinish = finish,
        .clReleaseCommandQueue = release_queue,
        .clWaitForEvents = wait_for_events,
        .clSVMAlloc = allocate,
        .clSVMFree = free_memory,
        .clSetKernelArgSVMPointer = set_pointer,
        .clEnqueueSVMMemcpy = queue_copy,
        .clEnqueueSVMMemFill = queue_fill,
        .clEnqueueNDRangeKernel = queue_kernel,
        .clEnqueueMarkerWithWaitList = queue_marker,
        .clEnqueueBarrierWithWaitList = queue_barrier,
    };
    const size_t known = sizeof layer / sizeof(void *);
    memcpy(&driver, below, (count < known ? count : known) * sizeof(void *));
    *count_out = (cl_uint)known;
    *out = &layer;
    return CL_SUCCESS;
}
