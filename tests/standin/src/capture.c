/* Stream capture: which streams are in it, what it forbids, and when it is lost. */
#include "tests/standin/src/stream.h"

struct capture {
    LIST_ENTRY(capture) link;
    uint64_t id;
    CUstreamCaptureMode mode;
    const struct thread *thread;
    const struct stream *origin;
    bool invalidated;
    struct clock issued; /* by branch; the origin must have waited for all of it by the end */
    struct graph graph;
    CUgraph handle; /* of the unfinished graph, once somebody has asked for it */
};

static LIST_HEAD(, capture) captures;

void captures_reset(void)
{
    LIST_INIT(&captures);
}

CUresult capture_invalidate(struct capture *capture, CUresult error)
{
    capture->invalidated = true;
    return error;
}

CUresult captures_permit_unsafe_call(void)
{
    const struct thread *thread = this_thread();
    CUresult result = CUDA_SUCCESS;
    if (thread->capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
        return result;
    for (struct capture *capture = LIST_FIRST(&captures); capture;
         capture = LIST_NEXT(capture, link)) {
        const bool forbids = capture->thread == thread
                                 ? capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED
                                 : capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
                                       thread->capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
        if (forbids)
            result = capture_invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
    return result;
}

struct capture *capture_in_context(CUcontext context, bool blocking_streams_only)
{
    size_t cursor = 0;
    if (LIST_EMPTY(&captures))
        return NULL;
    for (const struct stream *stream; (stream = handle_next(HANDLE_STREAM, &cursor));)
        if (stream->capture && stream->context == context &&
            (stream->fifo->blocking || !blocking_streams_only))
            return stream->capture;
    return NULL;
}

static struct capture *capture_of(const struct event *event)
{
    struct capture *capture = LIST_FIRST(&captures);
    while (capture && capture->id != event->capture_id)
        capture = LIST_NEXT(capture, link);
    return capture;
}

CUresult capture_refuse_event(const struct event *event)
{
    struct capture *capture = capture_of(event);
    return capture ? capture_invalidate(capture, CUDA_ERROR_CAPTURED_EVENT)
                   : CUDA_ERROR_CAPTURED_EVENT;
}

static void tick(struct stream *stream)
{
    const uint64_t epoch = clock_at(&stream->capture->issued, stream->branch) + 1;
    clock_raise(&stream->capture->issued, stream->branch, epoch);
    clock_raise(&stream->branch_clock, stream->branch, epoch);
}

static void enter_capture(struct stream *stream, struct capture *capture)
{
    stream->capture = capture;
    stream->branch = capture->graph.branches++;
    tick(stream);
}

static void leave_capture(struct stream *stream)
{
    stream->capture = NULL;
    clock_clear(&stream->branch_clock);
}

static void destroy(struct capture *capture)
{
    size_t cursor = 0;
    for (struct stream *stream; (stream = handle_next(HANDLE_STREAM, &cursor));)
        if (stream->capture == capture)
            leave_capture(stream);
    LIST_REMOVE(capture, link);
    if (capture->handle)
        handle_close(HANDLE_GRAPH, capture->handle);
    clock_clear(&capture->issued);
    graph_clear(&capture->graph);
    private_free(capture, sizeof *capture);
}

void capture_abandon(struct stream *stream)
{
    if (stream->capture && stream->capture->origin == stream)
        destroy(stream->capture);
    leave_capture(stream);
}

CUresult capture_add(struct stream *stream, struct op *op)
{
    REQUIRE(!stream->capture->invalidated, STREAM_CAPTURE_INVALIDATED);
    tick(stream);
    graph_append(&stream->capture->graph,
                 (struct step){.kind = STEP_WORK, .branch = stream->branch, .op = op});
    return CUDA_SUCCESS;
}

CUresult capture_record(struct stream *stream, struct event *event)
{
    REQUIRE(!stream->capture->invalidated, STREAM_CAPTURE_INVALIDATED);
    event->records++;
    event->capture_id = stream->capture->id;
    event->capture_step = graph_append(
        &stream->capture->graph, (struct step){.kind = STEP_RECORD, .branch = stream->branch});
    mark_set(&event->mark, stream->branch, &stream->branch_clock);
    return CUDA_SUCCESS;
}

CUresult capture_wait(struct stream *stream, const struct event *event)
{
    if (!event->capture_id)
        return capture_invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    struct capture *capture = capture_of(event);
    REQUIRE(capture, CAPTURED_EVENT);
    REQUIRE(!capture->invalidated, STREAM_CAPTURE_INVALIDATED);
    if (stream->kind == STREAM_LEGACY)
        return capture_invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    if (stream->capture && stream->capture != capture) {
        stream->capture->invalidated = true;
        return capture_invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
    }
    if (!stream->capture)
        enter_capture(stream, capture);
    clock_join(&stream->branch_clock, &event->mark.clock);
    graph_append(
        &capture->graph,
        (struct step){.kind = STEP_WAIT, .branch = stream->branch, .awaited = event->capture_step});
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode)
{
    ENTER(PLAIN);
    static uint64_t last_id;
    struct stream *stream = NULL;
    TRY(stream_find(handle, &stream));
    REQUIRE(mode <= CU_STREAM_CAPTURE_MODE_RELAXED, INVALID_VALUE);
    REQUIRE(stream->kind != STREAM_LEGACY, STREAM_CAPTURE_UNSUPPORTED);
    REQUIRE(!stream->capture, ILLEGAL_STATE);
    struct capture *capture = private_alloc(sizeof *capture);
    *capture =
        (struct capture){.id = ++last_id, .mode = mode, .thread = this_thread(), .origin = stream};
    LIST_INSERT_HEAD(&captures, capture, link);
    enter_capture(stream, capture);
    return CUDA_SUCCESS;
}

static CUresult check_complete(const struct capture *capture)
{
    REQUIRE(capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED || capture->thread == this_thread(),
            STREAM_CAPTURE_WRONG_THREAD);
    REQUIRE(!capture->invalidated, STREAM_CAPTURE_INVALIDATED);
    for (size_t branch = 0; branch < capture->graph.branches; branch++)
        REQUIRE(clock_at(&capture->origin->branch_clock, branch) ==
                    clock_at(&capture->issued, branch),
                STREAM_CAPTURE_UNJOINED);
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *out)
{
    ENTER(PLAIN);
    struct stream *stream = NULL;
    TRY(stream_find(handle, &stream));
    struct capture *capture = stream->capture;
    REQUIRE(capture, ILLEGAL_STATE);
    if (capture->origin != stream)
        return capture_invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    const CUresult result = check_complete(capture);
    if (out)
        *out = result == CUDA_SUCCESS ? graph_publish(&capture->graph) : NULL;
    destroy(capture);
    return result;
}

static CUresult read_status(const struct stream *stream, CUstreamCaptureStatus *out)
{
    REQUIRE(out, INVALID_VALUE);
    REQUIRE(stream->kind != STREAM_LEGACY || !capture_in_context(stream->context, true),
            STREAM_CAPTURE_IMPLICIT);
    *out = CU_STREAM_CAPTURE_STATUS_NONE;
    if (stream->capture)
        *out = stream->capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                            : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus *out)
{
    ENTER(PLAIN);
    struct stream *stream = NULL;
    TRY(stream_find(handle, &stream));
    return read_status(stream, out);
}

/* It shows no nodes, and the unfinished graph's handle ends with the capture. */
static CUresult read_capture(CUstream handle, CUstreamCaptureStatus *status, cuuint64_t *id,
                             CUgraph *graph, const CUgraphNode **last_nodes,
                             size_t *last_node_count)
{
    struct stream *stream = NULL;
    TRY(stream_find(handle, &stream));
    TRY(read_status(stream, status));
    struct capture *capture = stream->capture;
    if (id && capture)
        *id = capture->id;
    if (graph && capture && !capture->handle)
        capture->handle = handle_open(HANDLE_GRAPH, &capture->graph);
    if (graph)
        *graph = capture ? capture->handle : NULL;
    if (last_nodes)
        *last_nodes = NULL;
    if (last_node_count)
        *last_node_count = 0;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCaptureInfo_v2(CUstream handle, CUstreamCaptureStatus *status, cuuint64_t *id,
                                   CUgraph *graph, const CUgraphNode **last_nodes,
                                   size_t *last_node_count)
{
    ENTER(PLAIN);
    return read_capture(handle, status, id, graph, last_nodes, last_node_count);
}

#if CUDA_VERSION >= 13000
CUresult cuStreamGetCaptureInfo(CUstream handle, CUstreamCaptureStatus *status, cuuint64_t *id,
                                CUgraph *graph, const CUgraphNode **last_nodes,
                                const CUgraphEdgeData **edges, size_t *last_node_count)
{
    ENTER(PLAIN);
    if (edges)
        *edges = NULL;
    return read_capture(handle, status, id, graph, last_nodes, last_node_count);
}
#endif

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    ENTER(THREAD_STATE);
    REQUIRE(mode && *mode <= CU_STREAM_CAPTURE_MODE_RELAXED, INVALID_VALUE);
    const CUstreamCaptureMode previous = this_thread()->capture_mode;
    this_thread()->capture_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}
