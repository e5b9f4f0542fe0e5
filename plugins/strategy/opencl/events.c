/*
 * Events. A CUDA event can be recorded again and again, but a cl_event belongs to one command. So
 * a gpubuf_event is a slot, and each record puts the event of a new marker in it.
 */
#include "plugins/strategy/opencl/opencl.h"

#include <stdlib.h>

typedef struct {
    mutex lock;      /* One thread may record while another waits. */
    cl_event latest; /* NULL before the first record, which counts as reached. */
} event_slot;

static event_slot *slot_of(gpubuf_event event)
{
    return (event_slot *)event;
}

static void release(const opencl_instance *opencl, cl_event marker)
{
    if (marker && !opencl_is_forked()) {
        (void)opencl->cl->ReleaseEvent(marker);
    }
}

/* Gives the latest record, or NULL, for the caller to release. */
static gpubuf_status retain_latest(const opencl_instance *opencl, gpubuf_event event, cl_event *out)
{
    TRY(opencl_refuse_fork(opencl));
    event_slot *const slot = slot_of(event);
    mutex_take(&slot->lock);
    const gpubuf_status status =
        slot->latest ? OPENCL_CALL(opencl, RetainEvent, slot->latest) : GPUBUF_OK;
    if (status == GPUBUF_OK) {
        *out = slot->latest;
    }
    mutex_drop(&slot->lock);
    return status;
}

gpubuf_status opencl_event_create(void *self, int device, gpubuf_event *out)
{
    (void)device;
    const opencl_instance *const opencl = self;
    event_slot *const slot = malloc(sizeof *slot);
    if (!slot) {
        return opencl->services->fail(GPUBUF_ERROR_SYSTEM, "out of host memory for an event");
    }
    *slot = (event_slot){.lock = MUTEX_INITIALIZER(OPENCL_RANK_EVENT)};
    *out = (gpubuf_event)slot;
    return GPUBUF_OK;
}

void opencl_event_destroy(void *self, int device, gpubuf_event event)
{
    (void)device;
    release(self, slot_of(event)->latest);
    free(slot_of(event));
}

gpubuf_status opencl_event_record(void *self, gpubuf_queue queue, gpubuf_event event)
{
    const opencl_instance *const opencl = self;
    cl_event marker = NULL;
    TRY(OPENCL_CALL(opencl, EnqueueMarkerWithWaitList, opencl_queue_of(queue.stream), 0, NULL,
                    &marker));
    /* Unflushed, the marker might never complete for another queue, or for a poll. */
    const gpubuf_status status = OPENCL_CALL(opencl, Flush, opencl_queue_of(queue.stream));
    if (status != GPUBUF_OK) {
        release(opencl, marker);
        return status;
    }
    event_slot *const slot = slot_of(event);
    mutex_take(&slot->lock);
    cl_event former = slot->latest;
    slot->latest = marker;
    mutex_drop(&slot->lock);
    release(opencl, former);
    return GPUBUF_OK;
}

gpubuf_status opencl_stream_wait(void *self, gpubuf_queue queue, gpubuf_event event)
{
    const opencl_instance *const opencl = self;
    cl_event marker = NULL;
    TRY(retain_latest(opencl, event, &marker));
    const gpubuf_status status = marker
                                     ? OPENCL_CALL(opencl, EnqueueBarrierWithWaitList,
                                                   opencl_queue_of(queue.stream), 1, &marker, NULL)
                                     : GPUBUF_OK;
    release(opencl, marker);
    return status;
}

static gpubuf_status poll_marker(const opencl_instance *opencl, cl_event marker, bool *done)
{
    cl_int state = CL_QUEUED; /* It counts down to CL_COMPLETE, and is negative after a failure. */
    TRY(OPENCL_CALL(opencl, GetEventInfo, marker, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state,
                    &state, NULL));
    if (state <= CL_COMPLETE) {
        /* Returns at once. Only a wait, not a query, makes the work's writes visible in OpenCL. */
        TRY(OPENCL_CALL(opencl, WaitForEvents, 1, &marker));
    }
    *done = state == CL_COMPLETE;
    return GPUBUF_OK;
}

gpubuf_status opencl_event_query(void *self, int device, gpubuf_event event, bool *done)
{
    (void)device;
    cl_event marker = NULL;
    TRY(retain_latest(self, event, &marker));
    if (!marker) {
        *done = true;
        return GPUBUF_OK;
    }
    const gpubuf_status status = poll_marker(self, marker, done);
    release(self, marker);
    return status;
}

gpubuf_status opencl_event_synchronize(void *self, int device, gpubuf_event event)
{
    (void)device;
    const opencl_instance *const opencl = self;
    cl_event marker = NULL;
    TRY(retain_latest(opencl, event, &marker));
    assert_no_locks_held();
    const gpubuf_status status =
        marker ? OPENCL_CALL(opencl, WaitForEvents, 1, &marker) : GPUBUF_OK;
    release(opencl, marker);
    return status;
}
