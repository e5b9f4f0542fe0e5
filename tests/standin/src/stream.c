/* Streams: their handles, the legacy stream's implicit ordering, and calls that take only one. */
#include "tests/standin/src/stream.h"
#include "tests/standin/src/memory.h"

enum {
    GREATEST_PRIORITY = -5
};

static struct stream *create(CUcontext context, enum stream_kind kind, unsigned flags)
{
    static unsigned long long last_id;
    struct stream *stream = private_alloc(sizeof *stream);
    *stream = (struct stream){.kind = kind, .context = context, .id = ++last_id, .flags = flags};
    stream->handle = handle_open(HANDLE_STREAM, stream);
    stream->fifo = fifo_open(context, stream->handle);
    stream->fifo->blocking = !(flags & CU_STREAM_NON_BLOCKING);
    if (kind == STREAM_CREATED)
        driver.live.streams++;
    return stream;
}

/* Leaves the handle for the caller to close. */
static void dismantle(struct stream *stream)
{
    capture_abandon(stream);
    stream->context->overhead_bytes -= stream->overhead_bytes;
    stream->fifo->retired = true;
    if (stream->kind == STREAM_CREATED)
        driver.live.streams--;
    private_free(stream, sizeof *stream);
}

static void destroy(struct stream *stream)
{
    CUstream handle = stream->handle;
    dismantle(stream);
    handle_close(HANDLE_STREAM, handle);
}

void streams_drop(CUcontext context)
{
    size_t cursor = 0;
    for (struct stream *stream; (stream = handle_next(HANDLE_STREAM, &cursor));) {
        if (stream->context != context)
            continue;
        CUstream handle = stream->handle;
        dismantle(stream);
        /* Were the handle reused, a use of the dead stream would go unseen. */
        handle_retire(HANDLE_STREAM, handle);
    }
    context->legacy = NULL;
}

static struct stream *own_stream(const struct thread *thread, CUdevice device)
{
    if (thread->own_stream_resets[device] != driver.devices[device].resets)
        return NULL;
    return handle_find(HANDLE_STREAM, thread->own_streams[device]);
}

void streams_drop_own(const struct thread *thread)
{
    for (CUdevice device = 0; device < driver.settings.device_count; device++)
        if (own_stream(thread, device))
            destroy(own_stream(thread, device));
}

static struct stream *per_thread_stream(CUcontext context)
{
    struct thread *thread = this_thread();
    const CUdevice device = device_of(context);
    if (!own_stream(thread, device)) {
        thread->own_streams[device] = create(context, STREAM_PER_THREAD, 0)->handle;
        thread->own_stream_resets[device] = context->resets;
    }
    return own_stream(thread, device);
}

CUresult stream_find(CUstream handle, struct stream **out)
{
    if (!stream_is_special(handle)) {
        *out = handle_use(HANDLE_STREAM, handle);
        return *out ? (*out)->context->fault : CUDA_ERROR_INVALID_HANDLE;
    }
    CUcontext context = NULL;
    TRY(context_current(&context));
    if (handle != CU_STREAM_PER_THREAD && !context->legacy)
        context->legacy = create(context, STREAM_LEGACY, 0);
    *out = handle == CU_STREAM_PER_THREAD ? per_thread_stream(context) : context->legacy;
    return CUDA_SUCCESS;
}

CUresult stream_find_uncaptured(CUstream handle, struct stream **out)
{
    TRY(stream_find(handle, out));
    if ((*out)->capture)
        return capture_invalidate((*out)->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return CUDA_SUCCESS;
}

CUresult stream_order(struct stream *stream)
{
    const struct stream *legacy = stream->context->legacy;
    if (!legacy || (stream->flags & CU_STREAM_NON_BLOCKING))
        return CUDA_SUCCESS;
    if (stream != legacy) {
        fifo_wait(stream->fifo, legacy->fifo->index, &legacy->fifo->clock);
        return CUDA_SUCCESS;
    }
    struct capture *capture = capture_in_context(stream->context, true);
    if (capture)
        return capture_invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    for (size_t i = 0; fifo_at(i); i++)
        if (fifo_at(i)->blocking && fifo_at(i)->context == stream->context)
            fifo_wait(stream->fifo, i, &fifo_at(i)->clock);
    return CUDA_SUCCESS;
}

CUresult stream_submit(struct stream *stream, struct op *op)
{
    const CUresult result = stream->capture ? capture_add(stream, op) : stream_order(stream);
    if (result != CUDA_SUCCESS)
        op_destroy(op);
    else if (!stream->capture)
        fifo_push(stream->fifo, op);
    return result;
}

static CUresult create_for_caller(CUstream *out, unsigned flags)
{
    CUcontext context = NULL;
    TRY(context_current(&context));
    REQUIRE(out && flags <= CU_STREAM_NON_BLOCKING, INVALID_VALUE);
    /* Made later, it could take a destroyed stream's handle and hide a use of that. */
    if (!context->legacy)
        context->legacy = create(context, STREAM_LEGACY, 0);
    TRY(device_charge_overhead(context, driver.hardware.stream_bytes));
    struct stream *stream = create(context, STREAM_CREATED, flags);
    stream->overhead_bytes = driver.hardware.stream_bytes;
    *out = stream->handle;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *out, unsigned flags)
{
    ENTER(ALLOCATES);
    return create_for_caller(out, flags);
}

CUresult cuStreamCreateWithPriority(CUstream *out, unsigned flags, int priority)
{
    ENTER(ALLOCATES);
    (void)priority; /* a hint, which orders nothing */
    return create_for_caller(out, flags);
}

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest)
{
    ENTER(NEEDS_CONTEXT);
    if (least)
        *least = 0;
    if (greatest)
        *greatest = GREATEST_PRIORITY;
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream handle)
{
    ENTER(RELEASES);
    struct stream *stream = NULL;
    TRY(stream_find(handle, &stream));
    REQUIRE(stream->kind == STREAM_CREATED, INVALID_HANDLE);
    destroy(stream);
    return released();
}

static CUresult find_to_describe(CUstream handle, const void *answer, struct stream **out)
{
    REQUIRE(answer, INVALID_VALUE);
    return stream_find(handle, out);
}

CUresult cuStreamGetId(CUstream handle, unsigned long long *out)
{
    ENTER(PLAIN);
    struct stream *stream = NULL;
    TRY(find_to_describe(handle, out, &stream));
    /* Reported of real drivers for a capturing stream; the legacy stream is assumed no kinder. */
    TRY(stream_find_uncaptured(handle, &stream));
    struct capture *capture =
        stream->kind == STREAM_LEGACY ? capture_in_context(stream->context, true) : NULL;
    if (capture)
        return capture_invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    *out = stream->id;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetFlags(CUstream handle, unsigned *out)
{
    ENTER(PLAIN);
    struct stream *stream = NULL;
    TRY(find_to_describe(handle, out, &stream));
    *out = stream->flags;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream handle, CUcontext *out)
{
    ENTER(PLAIN);
    struct stream *stream = NULL;
    TRY(find_to_describe(handle, out, &stream));
    *out = stream->context;
    return CUDA_SUCCESS;
}

#if CUDA_VERSION >= 13000
CUresult cuStreamGetCtx_v2(CUstream handle, CUcontext *out, CUgreenCtx *green)
{
    ENTER(PLAIN);
    struct stream *stream = NULL;
    TRY(find_to_describe(handle, out, &stream));
    *out = stream->context;
    if (green)
        *green = NULL;
    return CUDA_SUCCESS;
}
#endif

static CUresult find_to_await(CUstream handle, struct stream **out)
{
    TRY(stream_find_uncaptured(handle, out));
    return (*out)->kind == STREAM_LEGACY ? stream_order(*out) : CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream handle)
{
    ENTER(UNSAFE_IN_CAPTURE);
    struct stream *stream = NULL;
    TRY(find_to_await(handle, &stream));
    return work_poll(&stream->fifo->clock) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamSynchronize(CUstream handle)
{
    ENTER(UNSAFE_IN_CAPTURE);
    struct stream *stream = NULL;
    TRY(find_to_await(handle, &stream));
    CUcontext context = stream->context;
    work_wait(&stream->fifo->clock);
    return context->fault;
}

CUresult cuLaunchHostFunc(CUstream handle, CUhostFn function, void *argument)
{
    ENTER(PLAIN);
    struct stream *stream = NULL;
    TRY(stream_find(handle, &stream));
    REQUIRE(function, INVALID_VALUE);
    struct op *op = op_create(OP_HOST_FUNCTION, NULL, 0, 0);
    op->host.function = function;
    op->host.argument = argument;
    return stream_submit(stream, op);
}

CUresult cuStreamWaitValue32(CUstream handle, CUdeviceptr address, cuuint32_t value, unsigned flags)
{
    ENTER(PLAIN);
    struct stream *stream = NULL;
    TRY(stream_find(handle, &stream));
    /* It has no mode: the word is meant to be written while the stream watches it. */
    const standin_range word = {.address = as_pointer(address), .bytes = sizeof value};
    REQUIRE(address % sizeof value == 0 && flags <= CU_STREAM_WAIT_VALUE_NOR &&
                range_is_reachable(&word, stream->context, REACH_BY_KERNEL),
            INVALID_VALUE);
    struct op *op = op_create(OP_WAIT_VALUE, &word, 1, 0);
    op->watch.value = value;
    op->watch.flags = flags;
    return stream_submit(stream, op);
}
