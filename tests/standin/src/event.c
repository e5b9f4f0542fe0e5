/* Events: a copy of a stream's clock at the moment of recording. */
#include "tests/standin/src/stream.h"
#include "tests/standin/src/timing.h"

#include <time.h>

static CUresult find(CUevent handle, struct event **out)
{
    *out = handle_use(HANDLE_EVENT, handle);
    return *out ? (*out)->context->fault : CUDA_ERROR_INVALID_HANDLE;
}

static void destroy(struct event *event)
{
    handle_close(HANDLE_EVENT, event->handle);
    clock_clear(&event->mark.clock);
    private_free(event, sizeof *event);
    driver.live.events--;
}

void events_drop(CUcontext context)
{
    size_t cursor = 0;
    for (struct event *event; (event = handle_next(HANDLE_EVENT, &cursor));)
        if (event->context == context)
            destroy(event);
}

CUresult cuEventCreate(CUevent *out, unsigned flags)
{
    ENTER(ALLOCATES);
    CUcontext context = NULL;
    TRY(context_current(&context));
    const unsigned known = CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING;
    REQUIRE(out && !(flags & ~known), INVALID_VALUE);
    struct event *event = private_alloc(sizeof *event);
    *event = (struct event){.context = context, .flags = flags};
    event->handle = handle_open(HANDLE_EVENT, event);
    driver.live.events++;
    *out = event->handle;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent handle)
{
    ENTER(RELEASES);
    struct event *event = NULL;
    TRY(find(handle, &event));
    destroy(event);
    return released();
}

static void run_stamp(struct op *op, void *const *data)
{
    (void)data;
    struct event *event = handle_find(HANDLE_EVENT, op->stamp.event);
    if (!event || event->records != op->stamp.serial)
        return;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    event->milliseconds = time_is_kept() ? driver.time.now * 1e3
                                         : (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

CUresult cuEventRecord(CUevent handle, CUstream stream_handle)
{
    ENTER(PLAIN);
    struct stream *stream = NULL;
    struct event *event = NULL;
    TRY(stream_find(stream_handle, &stream));
    TRY(find(handle, &event));
    REQUIRE(event->context == stream->context, INVALID_HANDLE);
    if (stream->capture)
        return capture_record(stream, event);
    TRY(stream_order(stream));
    event->records++;
    event->capture_id = 0;
    event->bytes_to_unpack = stream->fifo->bytes_to_unpack;
    stream->fifo->bytes_to_unpack = 0;
    if (!(event->flags & CU_EVENT_DISABLE_TIMING)) {
        charge_timed_record();
        struct op *op = op_create(OP_BUILT_IN, NULL, 0, 0);
        op->run = run_stamp;
        op->stamp.event = handle;
        op->stamp.serial = event->records;
        fifo_push(stream->fifo, op);
    }
    mark_set(&event->mark, stream->fifo->index, &stream->fifo->clock);
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream_handle, CUevent handle, unsigned flags)
{
    ENTER(PLAIN);
    struct stream *stream = NULL;
    struct event *event = NULL;
    TRY(stream_find(stream_handle, &stream));
    TRY(find(handle, &event));
    REQUIRE(flags == CU_EVENT_WAIT_DEFAULT, NOT_SUPPORTED);
    if (!event->records)
        return CUDA_SUCCESS;
    if (stream->capture || event->capture_id)
        return capture_wait(stream, event);
    TRY(stream_order(stream));
    fifo_wait(stream->fifo, event->mark.fifo, &event->mark.clock);
    return CUDA_SUCCESS;
}

static CUresult find_to_await(CUevent handle, struct event **out)
{
    TRY(find(handle, out));
    return (*out)->capture_id ? capture_refuse_event(*out) : captures_permit_unsafe_call();
}

CUresult cuEventQuery(CUevent handle)
{
    ENTER(SUCCEEDS_AFTER_FORK);
    if (driver.forked)
        return CUDA_SUCCESS;
    struct event *event = NULL;
    TRY(find_to_await(handle, &event));
    return work_poll(&event->mark.clock) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent handle)
{
    ENTER(PLAIN);
    struct event *event = NULL;
    TRY(find_to_await(handle, &event));
    CUcontext context = event->context;
    const size_t bytes_to_unpack = event->bytes_to_unpack;
    event->bytes_to_unpack = 0;
    work_wait(&event->mark.clock);
    charge_staging(SIMULATED_DOWNLOADS, bytes_to_unpack);
    return context->fault;
}

static CUresult read_time(CUevent handle, double *out)
{
    struct event *event = NULL;
    TRY(find_to_await(handle, &event));
    REQUIRE(event->records && !(event->flags & CU_EVENT_DISABLE_TIMING), INVALID_HANDLE);
    REQUIRE(work_poll(&event->mark.clock), NOT_READY);
    *out = event->milliseconds;
    return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float *out, CUevent start, CUevent end)
{
    ENTER(PLAIN);
    REQUIRE(out, INVALID_VALUE);
    double started = 0;
    double ended = 0;
    TRY(read_time(start, &started));
    TRY(read_time(end, &ended));
    *out = (float)(ended - started);
    return CUDA_SUCCESS;
}
