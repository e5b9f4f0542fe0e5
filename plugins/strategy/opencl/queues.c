/*
 * Streams, which are in-order command queues, and their ids.
 *
 * A queue has no id, and a new one may get the address of a released one. Taken for the old one,
 * it would skip the wait for the old one's work. So each queue that has been given an id is
 * retained, which keeps its address its own, until nobody else holds it.
 */
#include "plugins/strategy/opencl/opencl.h"

#include <stdlib.h>

enum {
    /* NULL, CU_STREAM_LEGACY and CU_STREAM_PER_THREAD, which the driver would dereference. */
    LAST_SPECIAL_CUDA_STREAM = 2
};

struct known_queue {
    cl_command_queue queue;
    uint64_t id;
    struct known_queue *next;
};

gpubuf_status opencl_stream_create(void *self, int device, gpubuf_stream *out)
{
    (void)device;
    const opencl_instance *const opencl = self;
    TRY(opencl_refuse_fork(opencl));
    cl_int result = CL_SUCCESS;
    cl_command_queue queue = opencl->cl->CreateCommandQueueWithProperties(
        opencl->device->context, opencl->device->id, NULL, &result);
    TRY(opencl_check(opencl, "clCreateCommandQueueWithProperties", result));
    *out = (gpubuf_stream)queue;
    return GPUBUF_OK;
}

/* The link that points to the queue's record, or else the list's end. */
static struct known_queue **link_to(opencl_instance *opencl, cl_command_queue queue)
{
    assert_locked(&opencl->queues_lock);
    struct known_queue **link = &opencl->queues;
    while (*link && (*link)->queue != queue) {
        link = &(*link)->next;
    }
    return link;
}

/* Moves a record to the caller's list, for release_all(). */
static void forget(opencl_instance *opencl, struct known_queue **link,
                   struct known_queue **forgotten)
{
    assert_locked(&opencl->queues_lock);
    struct known_queue *const known = *link;
    *link = known->next;
    opencl->queue_count--;
    known->next = *forgotten;
    *forgotten = known;
}

/* A driver may wait for a queue's work at its last release. */
static void release_all(const opencl_instance *opencl, struct known_queue *forgotten)
{
    assert_no_locks_held();
    while (forgotten) {
        struct known_queue *const known = forgotten;
        forgotten = known->next;
        (void)opencl->cl->ReleaseCommandQueue(known->queue);
        free(known);
    }
}

/*
 * OpenCL calls the reference count stale, but a wrong one is harmless: a live queue that is
 * forgotten gets a new id, and at worst waits for itself. The next sweep comes when the list has
 * doubled, so that each new queue pays for a constant share of it.
 */
static void forget_abandoned_queues(opencl_instance *opencl, struct known_queue **forgotten)
{
    assert_locked(&opencl->queues_lock);
    for (struct known_queue **link = &opencl->queues; *link;) {
        cl_uint references = 0;
        (void)opencl->cl->GetCommandQueueInfo((*link)->queue, CL_QUEUE_REFERENCE_COUNT,
                                              sizeof references, &references, NULL);
        if (references == 1) {
            forget(opencl, link, forgotten);
        } else {
            link = &(*link)->next;
        }
    }
    opencl->sweep_at_count = 2 * opencl->queue_count;
}

void opencl_forget_abandoned_queues(opencl_instance *opencl)
{
    struct known_queue *forgotten = NULL;
    mutex_take(&opencl->queues_lock);
    forget_abandoned_queues(opencl, &forgotten);
    mutex_drop(&opencl->queues_lock);
    release_all(opencl, forgotten);
}

void opencl_forget_all_queues(opencl_instance *opencl)
{
    struct known_queue *forgotten = NULL;
    mutex_take(&opencl->queues_lock);
    while (opencl->queues) {
        forget(opencl, &opencl->queues, &forgotten);
    }
    mutex_drop(&opencl->queues_lock);
    release_all(opencl, forgotten);
}

void opencl_stream_destroy(void *self, gpubuf_queue queue)
{
    opencl_instance *const opencl = self;
    if (opencl_is_forked()) {
        return;
    }
    struct known_queue *forgotten = NULL;
    mutex_take(&opencl->queues_lock);
    struct known_queue **const link = link_to(opencl, opencl_queue_of(queue.stream));
    if (*link) {
        forget(opencl, link, &forgotten);
    }
    mutex_drop(&opencl->queues_lock);
    release_all(opencl, forgotten);
    (void)opencl->cl->ReleaseCommandQueue(opencl_queue_of(queue.stream));
}

static gpubuf_status check_usable(const opencl_instance *opencl, cl_command_queue queue)
{
    cl_context context = NULL;
    cl_command_queue_properties properties = 0;
    if ((uintptr_t)queue <= LAST_SPECIAL_CUDA_STREAM) {
        return opencl->services->fail(GPUBUF_ERROR_INVALID,
                                      "OpenCL has no default stream; give a cl_command_queue");
    }
    TRY(OPENCL_CALL(opencl, GetCommandQueueInfo, queue, CL_QUEUE_CONTEXT, sizeof(cl_context),
                    (void *)&context, NULL));
    TRY(OPENCL_CALL(opencl, GetCommandQueueInfo, queue, CL_QUEUE_PROPERTIES, sizeof properties,
                    &properties, NULL));
    if (context != opencl->device->context) {
        return opencl->services->fail(GPUBUF_ERROR_INVALID,
                                      "the queue is of another cl_context; create it in the "
                                      "CL_QUEUE_CONTEXT of any gpubuf_context_stream()");
    }
    if (properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) {
        return opencl->services->fail(GPUBUF_ERROR_INVALID,
                                      "the queue runs commands out of order; create it without "
                                      "CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE");
    }
    return GPUBUF_OK;
}

static gpubuf_status find_or_give_id(opencl_instance *opencl, cl_command_queue queue,
                                     struct known_queue **forgotten, uint64_t *out)
{
    const struct known_queue *const known = *link_to(opencl, queue);
    if (known) {
        *out = known->id;
        return GPUBUF_OK;
    }
    if (opencl->queue_count >= opencl->sweep_at_count) {
        forget_abandoned_queues(opencl, forgotten);
    }
    struct known_queue *const added = malloc(sizeof *added);
    if (!added) {
        return opencl->services->fail(GPUBUF_ERROR_SYSTEM, "out of host memory for a queue's id");
    }
    const gpubuf_status status = OPENCL_CALL(opencl, RetainCommandQueue, queue);
    if (status != GPUBUF_OK) {
        free(added);
        return status;
    }
    *added = (struct known_queue){queue, ++opencl->last_queue_id, opencl->queues};
    opencl->queues = added;
    opencl->queue_count++;
    *out = added->id;
    return GPUBUF_OK;
}

gpubuf_status opencl_stream_identify(void *self, gpubuf_queue queue, uint64_t *out)
{
    opencl_instance *const opencl = self;
    TRY(check_usable(opencl, opencl_queue_of(queue.stream)));
    struct known_queue *forgotten = NULL;
    mutex_take(&opencl->queues_lock);
    const gpubuf_status status =
        find_or_give_id(opencl, opencl_queue_of(queue.stream), &forgotten, out);
    mutex_drop(&opencl->queues_lock);
    release_all(opencl, forgotten);
    return status;
}

/* clFinish does not tell whether a command failed. A marker does, if one can be queued. */
gpubuf_status opencl_stream_synchronize(void *self, gpubuf_queue queue)
{
    const opencl_instance *const opencl = self;
    assert_no_locks_held();
    TRY(opencl_refuse_fork(opencl));
    cl_event marker = NULL;
    (void)opencl->cl->EnqueueMarkerWithWaitList(opencl_queue_of(queue.stream), 0, NULL, &marker);
    gpubuf_status status = OPENCL_CALL(opencl, Finish, opencl_queue_of(queue.stream));
    if (marker) {
        if (status == GPUBUF_OK) {
            status = OPENCL_CALL(opencl, WaitForEvents, 1, &marker);
        }
        (void)opencl->cl->ReleaseEvent(marker);
    }
    return status;
}
