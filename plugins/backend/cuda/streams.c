/* The operations on streams and events. None of them touches a stream that captures a graph. */
#include "common/try.h"
#include "plugins/backend/cuda/contexts.h"
#include "plugins/backend/cuda/operations.h"

#include <search.h>

/* The driver counts its ids up from zero, so it never gives this one. */
#define LEGACY_STREAM_ID (GPUBUF_STREAM_ID_PER_THREAD - 1)

/* Only the built-in handles depend on the current context: any other stream knows its own. */
static bool is_built_in(CUstream stream)
{
    return cuda_is_legacy_stream(stream) || stream == CU_STREAM_PER_THREAD;
}

gpubuf_status cuda_make_current(void *self, int device)
{
    cuda_instance *cuda = self;
    CUcontext context = NULL;
    TRY(cuda_context(cuda, device, &context));
    return CUDA_CALL(cuda, CtxSetCurrent, context);
}

gpubuf_status cuda_stream_create(void *self, int device, gpubuf_stream *out)
{
    cuda_instance *cuda = self;
    cuda_scope scope;
    TRY(cuda_enter(cuda, device, &scope));
    const gpubuf_status status = CUDA_CALL(cuda, StreamCreate, out, CU_STREAM_NON_BLOCKING);
    cuda_leave(cuda, &scope);
    return status;
}

/*
 * Any thread may record, so the stream's owner may begin a capture just before the record. That
 * leaves the graph as it is, but the event then belongs to the capture, and a wait for it would
 * ruin both. Hence the second look.
 */
static gpubuf_status record_event(const cuda_instance *cuda, CUstream stream, CUevent event)
{
    TRY(CUDA_CALL(cuda, EventRecord, event, stream));
    return cuda_refuse_capture(cuda, stream);
}

static gpubuf_status record_slot_event(void *self, gpubuf_queue queue, gpubuf_event event)
{
    return record_event(self, queue.stream, event);
}

void cuda_stream_destroy(void *self, gpubuf_queue queue)
{
    cuda_instance *cuda = self;
    cuda_scope scope;
    if (!cuda_enter_quietly(cuda, queue.device, &scope)) {
        return;
    }
    /* Leaking a stream does less harm than ending the program's capture on it. */
    bool capturing = false;
    (void)driver_is_capturing(&cuda->driver, queue.stream, &capturing);
    if (!capturing) {
        staging_recover_slots(cuda->staging, queue, record_slot_event);
        CUDA_RELEASE(cuda, StreamDestroy, queue.stream);
    }
    cuda_leave(cuda, &scope);
}

static gpubuf_status identify(const cuda_instance *cuda, gpubuf_queue queue, uint64_t *out)
{
    /* Asking for the legacy stream's id might end a blocking stream's capture. */
    if (is_built_in(queue.stream)) {
        *out = cuda_is_legacy_stream(queue.stream) ? LEGACY_STREAM_ID : GPUBUF_STREAM_ID_PER_THREAD;
        return GPUBUF_OK;
    }
    TRY(cuda_refuse_capture(cuda, queue.stream));
    CUcontext context = NULL;
    TRY(CUDA_CALL(cuda, StreamGetCtx, queue.stream, &context));
    if (context != cuda->devices[queue.device].context) {
        return cuda->services->fail(GPUBUF_ERROR_INVALID,
                                    "the stream is not of device %d's primary context; give the "
                                    "device that it was created on",
                                    queue.device);
    }
    unsigned long long id = 0;
    TRY(CUDA_CALL(cuda, StreamGetId, queue.stream, &id));
    *out = id;
    return GPUBUF_OK;
}

gpubuf_status cuda_stream_identify(void *self, gpubuf_queue queue, uint64_t *out)
{
    cuda_scope scope;
    TRY(cuda_enter(self, queue.device, &scope));
    const gpubuf_status status = identify(self, queue, out);
    cuda_leave(self, &scope);
    return status;
}

typedef gpubuf_status stream_call(const cuda_instance *cuda, gpubuf_queue queue, CUevent event);

/* Waits and records are the most frequent calls, so they skip the scope where they can. */
static gpubuf_status call_on_stream(cuda_instance *cuda, gpubuf_queue queue, stream_call *call,
                                    CUevent event)
{
    if (!is_built_in(queue.stream)) {
        CUcontext context = NULL;
        TRY(cuda_context(cuda, queue.device, &context));
        TRY(cuda_refuse_capture(cuda, queue.stream));
        return call(cuda, queue, event);
    }
    cuda_scope scope;
    TRY(cuda_enter_stream(cuda, queue, &scope));
    const gpubuf_status status = call(cuda, queue, event);
    cuda_leave(cuda, &scope);
    return status;
}

static int compare_handles(const void *a, const void *b)
{
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

static bool owns_event(cuda_instance *cuda, int device, CUevent event)
{
    mutex_take(&cuda->events_lock);
    const bool found = tfind(event, &cuda->devices[device].events, compare_handles) != NULL;
    mutex_drop(&cuda->events_lock);
    return found;
}

/* A new event may have the handle of one that a reset destroyed, so a live owner counts first. */
static SLOW_PATH gpubuf_status refuse_dead_event(cuda_instance *cuda, CUevent event)
{
    int dead_owner = NO_DEVICE;
    for (int device = 0; device < cuda->driver.device_count; device++) {
        if (owns_event(cuda, device, event)) {
            if (!cuda_was_reset(cuda, device)) {
                return GPUBUF_OK;
            }
            dead_owner = device;
        }
    }
    return dead_owner == NO_DEVICE ? GPUBUF_OK : cuda_refuse_reset(cuda, dead_owner);
}

static gpubuf_status wait_for_event(const cuda_instance *cuda, gpubuf_queue queue, CUevent event)
{
    return CUDA_CALL(cuda, StreamWaitEvent, queue.stream, event, CU_EVENT_WAIT_DEFAULT);
}

gpubuf_status cuda_stream_wait(void *self, gpubuf_queue queue, gpubuf_event event)
{
    cuda_instance *cuda = self;
    TRY(cuda_refuse_fork(cuda));
    /* The event may be of any device. */
    for (int device = 0; device < cuda->driver.device_count; device++) {
        if (device != queue.device && cuda_was_reset(cuda, device)) {
            TRY(refuse_dead_event(cuda, event));
        }
    }
    return call_on_stream(cuda, queue, wait_for_event, event);
}

gpubuf_status cuda_stream_synchronize(void *self, gpubuf_queue queue)
{
    cuda_instance *cuda = self;
    cuda_scope scope;
    TRY(cuda_enter_stream(cuda, queue, &scope));
    assert_no_locks_held();
    const gpubuf_status status = CUDA_CALL(cuda, StreamSynchronize, queue.stream);
    cuda_leave(cuda, &scope);
    return status;
}

gpubuf_status cuda_stream_call(void *self, gpubuf_queue queue, void (*function)(void *user),
                               void *user)
{
    cuda_instance *cuda = self;
    cuda_scope scope;
    TRY(cuda_enter_stream(cuda, queue, &scope));
    const gpubuf_status status = CUDA_CALL(cuda, LaunchHostFunc, queue.stream, function, user);
    cuda_leave(cuda, &scope);
    return status;
}

static gpubuf_status query_default_streams(const cuda_instance *cuda, CUstream own, bool *idle)
{
    unsigned flags = 0;
    if (!is_built_in(own)) {
        TRY(CUDA_CALL(cuda, StreamGetFlags, own, &flags));
    }
    if (!(flags & CU_STREAM_NON_BLOCKING)) {
        return cuda->services->fail(GPUBUF_ERROR_UNSUPPORTED,
                                    "the stream synchronizes with the legacy stream");
    }
    TRY(cuda_refuse_capture(cuda, CU_STREAM_LEGACY));
    TRY(cuda_refuse_capture(cuda, CU_STREAM_PER_THREAD));
    CUresult result = cuda->driver.StreamQuery(CU_STREAM_LEGACY);
    if (result == CUDA_SUCCESS) {
        result = cuda->driver.StreamQuery(CU_STREAM_PER_THREAD);
    }
    if (result != CUDA_ERROR_NOT_READY) {
        TRY(cuda_check(cuda, "cuStreamQuery", result));
    }
    *idle = result == CUDA_SUCCESS;
    return GPUBUF_OK;
}

gpubuf_status cuda_query_default_streams(void *self, gpubuf_queue queue, bool *idle)
{
    cuda_scope scope;
    TRY(cuda_enter_stream(self, queue, &scope));
    const gpubuf_status status = query_default_streams(self, queue.stream, idle);
    cuda_leave(self, &scope);
    return status;
}

static gpubuf_status create_event(cuda_instance *cuda, int device, gpubuf_event *out)
{
    CUevent event = NULL;
    TRY(CUDA_CALL(cuda, EventCreate, &event, CU_EVENT_DISABLE_TIMING));
    mutex_take(&cuda->events_lock);
    const bool listed = tsearch(event, &cuda->devices[device].events, compare_handles) != NULL;
    mutex_drop(&cuda->events_lock);
    if (!listed) {
        CUDA_RELEASE(cuda, EventDestroy, event);
        return cuda->services->fail(GPUBUF_ERROR_SYSTEM, "out of host memory for an event");
    }
    *out = event;
    return GPUBUF_OK;
}

gpubuf_status cuda_event_create(void *self, int device, gpubuf_event *out)
{
    cuda_scope scope;
    TRY(cuda_enter(self, device, &scope));
    const gpubuf_status status = create_event(self, device, out);
    cuda_leave(self, &scope);
    return status;
}

void cuda_event_destroy(void *self, int device, gpubuf_event event)
{
    cuda_instance *cuda = self;
    if (cuda_is_forked(cuda)) {
        return;
    }
    mutex_take(&cuda->events_lock);
    (void)tdelete(event, &cuda->devices[device].events, compare_handles);
    mutex_drop(&cuda->events_lock);
    cuda_scope scope;
    if (cuda_enter_quietly(cuda, device, &scope)) {
        CUDA_RELEASE(cuda, EventDestroy, event);
        cuda_leave(cuda, &scope);
    }
}

/* A stream may never stage again, so each event that it takes is a chance for its stuck slots. */
static gpubuf_status record_and_recover(const cuda_instance *cuda, gpubuf_queue queue,
                                        CUevent event)
{
    TRY(record_event(cuda, queue.stream, event));
    staging_recover_slots(cuda->staging, queue, record_slot_event);
    return GPUBUF_OK;
}

gpubuf_status cuda_event_record(void *self, gpubuf_queue queue, gpubuf_event event)
{
    return call_on_stream(self, queue, record_and_recover, event);
}

gpubuf_status cuda_event_query(void *self, int device, gpubuf_event event, bool *done)
{
    cuda_instance *cuda = self;
    cuda_scope scope;
    TRY(cuda_enter(cuda, device, &scope));
    const CUresult result = cuda->driver.EventQuery(event);
    cuda_leave(cuda, &scope);
    if (result != CUDA_ERROR_NOT_READY) {
        TRY(cuda_check(cuda, "cuEventQuery", result));
    }
    *done = result == CUDA_SUCCESS;
    return GPUBUF_OK;
}

gpubuf_status cuda_event_synchronize(void *self, int device, gpubuf_event event)
{
    cuda_instance *cuda = self;
    cuda_scope scope;
    TRY(cuda_enter(cuda, device, &scope));
    assert_no_locks_held();
    const gpubuf_status status = CUDA_CALL(cuda, EventSynchronize, event);
    cuda_leave(cuda, &scope);
    return status;
}
