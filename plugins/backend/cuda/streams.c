/* Streams and events. */
#include "plugins/backend/cuda/instance.h"
#include "plugins/backend/cuda/operations.h"

/* Returns the status of one driver call that is made inside the device's scope. */
#define RETURN_CALL_ON(cuda, device, name, ...)                                                    \
    cuda_scope scope;                                                                              \
    gpubuf_status status = cuda_enter(cuda, device, &scope);                                       \
    if (!status) {                                                                                 \
        status = CUDA_CALL(cuda, name, __VA_ARGS__);                                               \
        cuda_leave(cuda, &scope);                                                                  \
    }                                                                                              \
    return status

/* Only the special handles depend on the current context: any other stream knows its own. */
static bool needs_no_scope(const cuda_instance *cuda, CUstream stream)
{
    return !cuda_is_legacy_stream(stream) && stream != CU_STREAM_PER_THREAD &&
           !cuda_is_forked(cuda);
}

gpubuf_status cuda_make_current(void *self, int device)
{
    cuda_instance *cuda = self;
    CUcontext context = NULL;
    const gpubuf_status status = cuda_context(cuda, device, &context);
    return status ? status : CUDA_CALL(cuda, CtxSetCurrent, context);
}

gpubuf_status cuda_stream_create(void *self, int device, gpubuf_stream *out)
{
    cuda_instance *cuda = self;
    RETURN_CALL_ON(cuda, device, StreamCreate, out, CU_STREAM_NON_BLOCKING);
}

void cuda_stream_destroy(void *self, gpubuf_queue queue)
{
    cuda_instance *cuda = self;
    cuda_scope scope;
    if (cuda_enter_quietly(cuda, queue.device, &scope)) {
        (void)CUDA_TRY_TWICE(cuda, StreamDestroy, queue.stream);
        cuda_leave(cuda, &scope);
    }
}

static gpubuf_status identify(const cuda_instance *cuda, gpubuf_queue queue, uint64_t *out)
{
    if (queue.stream == CU_STREAM_PER_THREAD) {
        *out = GPUBUF_STREAM_ID_PER_THREAD;
        return GPUBUF_OK;
    }
    CUcontext context = NULL;
    gpubuf_status status = CUDA_CALL(cuda, StreamGetCtx, queue.stream, &context);
    if (status) {
        return status;
    }
    if (context != cuda->devices[queue.device].context) {
        return cuda->services->fail(GPUBUF_ERROR_INVALID,
                                    "the stream is not of device %d's primary context; give the "
                                    "device that it was created on",
                                    queue.device);
    }
    unsigned long long id = 0;
    status = CUDA_CALL(cuda, StreamGetId, queue.stream, &id);
    if (!status) {
        *out = id;
    }
    return status;
}

gpubuf_status cuda_stream_identify(void *self, gpubuf_queue queue, uint64_t *out)
{
    cuda_scope scope;
    gpubuf_status status = cuda_enter(self, queue.device, &scope);
    if (!status) {
        status = identify(self, queue, out);
        cuda_leave(self, &scope);
    }
    return status;
}

gpubuf_status cuda_stream_wait(void *self, gpubuf_queue queue, gpubuf_event event)
{
    cuda_instance *cuda = self;
    if (needs_no_scope(cuda, queue.stream)) {
        return CUDA_CALL(cuda, StreamWaitEvent, queue.stream, event, CU_EVENT_WAIT_DEFAULT);
    }
    RETURN_CALL_ON(cuda, queue.device, StreamWaitEvent, queue.stream, event, CU_EVENT_WAIT_DEFAULT);
}

gpubuf_status cuda_stream_synchronize(void *self, gpubuf_queue queue)
{
    cuda_instance *cuda = self;
    RETURN_CALL_ON(cuda, queue.device, StreamSynchronize, queue.stream);
}

gpubuf_status cuda_event_create(void *self, int device, gpubuf_event *out)
{
    cuda_instance *cuda = self;
    RETURN_CALL_ON(cuda, device, EventCreate, out, CU_EVENT_DISABLE_TIMING);
}

void cuda_event_destroy(void *self, int device, gpubuf_event event)
{
    cuda_instance *cuda = self;
    cuda_scope scope;
    if (cuda_enter_quietly(cuda, device, &scope)) {
        (void)CUDA_TRY_TWICE(cuda, EventDestroy, event);
        cuda_leave(cuda, &scope);
    }
}

gpubuf_status cuda_event_record(void *self, gpubuf_queue queue, gpubuf_event event)
{
    cuda_instance *cuda = self;
    if (needs_no_scope(cuda, queue.stream)) {
        return CUDA_CALL(cuda, EventRecord, event, queue.stream);
    }
    RETURN_CALL_ON(cuda, queue.device, EventRecord, event, queue.stream);
}

gpubuf_status cuda_event_query(void *self, int device, gpubuf_event event, bool *done)
{
    cuda_instance *cuda = self;
    cuda_scope scope;
    const gpubuf_status status = cuda_enter(cuda, device, &scope);
    if (status) {
        return status;
    }
    const CUresult result = cuda->driver.EventQuery(event);
    cuda_leave(cuda, &scope);
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY) {
        return cuda_check(cuda, "cuEventQuery", result);
    }
    *done = result == CUDA_SUCCESS;
    return GPUBUF_OK;
}

gpubuf_status cuda_event_synchronize(void *self, int device, gpubuf_event event)
{
    cuda_instance *cuda = self;
    RETURN_CALL_ON(cuda, device, EventSynchronize, event);
}
