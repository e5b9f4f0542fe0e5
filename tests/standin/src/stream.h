/* Streams, events and capture: what turns API calls into operations on fifos. */
#ifndef TESTS_STANDIN_SRC_STREAM_H
#define TESTS_STANDIN_SRC_STREAM_H

#include "tests/standin/src/work.h"

enum stream_kind {
    STREAM_CREATED,
    STREAM_LEGACY,
    STREAM_PER_THREAD
};

struct stream {
    CUstream handle;
    enum stream_kind kind;
    CUcontext context;
    unsigned long long id;
    unsigned flags;
    size_t overhead_bytes;
    struct fifo *fifo;
    struct capture *capture; /* NULL unless it is capturing */
    size_t branch;
    struct clock branch_clock; /* indexed by the capture's branches */
};

struct event {
    CUevent handle;
    CUcontext context;
    unsigned flags;
    uint64_t records;
    struct mark mark;    /* of branches, if it was last recorded in a capture */
    uint64_t capture_id; /* 0: it was not */
    size_t capture_step;
    double milliseconds;
    size_t bytes_to_unpack; /* from staging slots, by whoever waits for it */
};

/* One step of a graph. Without an operation it waits for step `awaited`, or is such a step. */
struct step {
    enum {
        STEP_WORK,
        STEP_RECORD,
        STEP_WAIT
    } kind;
    size_t branch, awaited;
    struct op *op;
};

struct graph {
    struct step *steps;
    size_t count, capacity, branches;
    struct retained *retained; /* its user objects */
};

static inline bool stream_is_special(CUstream handle)
{
    return !handle || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD;
}

/* stream.c */
/* Resolves the special handles too; fails if the stream's context has faulted. */
CUresult stream_find(CUstream handle, struct stream **out);
/* The same for a call that cannot be captured. */
CUresult stream_find_uncaptured(CUstream handle, struct stream **out);
/* Applies the legacy stream's implicit ordering, as the next operation would. */
CUresult stream_order(struct stream *stream);
/* Queues or captures the operation, which it takes even on failure. */
CUresult stream_submit(struct stream *stream, struct op *op);
void streams_drop(CUcontext context);
void streams_drop_own(const struct thread *thread);

/* event.c */
void events_drop(CUcontext context);

/* capture.c */
CUresult capture_add(struct stream *stream, struct op *op);
CUresult capture_record(struct stream *stream, struct event *event);
CUresult capture_wait(struct stream *stream, const struct event *event);
/* Loses the capture, and returns `error`. */
CUresult capture_invalidate(struct capture *capture, CUresult error);
CUresult capture_refuse_event(const struct event *event);
/* Takes a stream that is going away out of its capture. */
void capture_abandon(struct stream *stream);
CUresult captures_permit_unsafe_call(void);
/* A capture that a stream of the context is in, or NULL. */
struct capture *capture_in_context(CUcontext context, bool blocking_streams_only);
void captures_reset(void);

/* graph.c */
size_t graph_append(struct graph *graph, struct step step);
void graph_clear(struct graph *graph);
/* Moves the steps into a new graph object. */
CUgraph graph_publish(struct graph *graph);

/* user_object.c */
void user_objects_copy(struct graph *to, const struct graph *from);
void user_objects_release(struct graph *graph);

#endif
