/*
 * Queued work and its order.
 *
 * A *fifo* holds the ops of one stream, or of one branch of a graph. Its n-th op has *epoch* n. A
 * *clock* gives an epoch for each fifo, and so says what comes before some point:
 *
 *   fifo 0:  copy(1)  kernel(2) ── event ──┐        clock of the memset: {2, 2}
 *   fifo 1:                             wait(1)  memset(2)
 *
 * Order is decided when work is queued, by joining clocks. The work itself runs only when the host
 * asks for its result.
 */
#ifndef TESTS_STANDIN_SRC_WORK_H
#define TESTS_STANDIN_SRC_WORK_H

#include "tests/standin/src/driver.h"

#include <sys/queue.h>

/* For each fifo, the last epoch that comes before some point. */
struct clock {
    uint64_t *epochs;
    size_t size;
};

/* A point in one fifo, with all that comes before it. */
struct mark {
    size_t fifo;
    struct clock clock;
};

/* One fifo's latest read, or latest write, of each byte that the host has not waited for. */
struct history {
    struct span *spans;
    TAILQ_HEAD(, access) by_age;
};

struct fifo {
    size_t index;
    CUcontext context;
    CUstream handle; /* for messages, and to release a stall after the stream is destroyed */
    STAILQ_HEAD(, op) ops;
    size_t queued_bytes;
    struct clock clock;
    uint64_t issued, done;
    uint64_t observed;           /* the host knows that this much has run */
    uint64_t released;           /* stalls up to here have ended */
    uint64_t last_access;        /* the newest epoch in the histories */
    uint64_t last_host_function; /* its epoch */
    struct history reads, writes;
    unsigned hardware_queue; /* counted from 1; 0: it shares none */
    uint64_t last_push;      /* when it was last given work, as a count of all operations */
    size_t bytes_to_unpack;  /* downloaded into staging slots since its last event */
    bool blocking;           /* the legacy stream waits for it */
    bool retired, in_host_function;
};

enum op_kind {
    OP_BUILT_IN,
    OP_KERNEL,
    OP_HOST_FUNCTION,
    OP_WAIT,
    OP_WAIT_VALUE,
    OP_STALL,
    OP_COLLECTIVE
};

/* One operation's position. Epoch 0 is no operation. */
struct position {
    size_t fifo;
    uint64_t epoch;
};

/* What an operation needs in simulated time, and how far it has got. */
struct cost {
    simulated_engine engine;
    double left; /* seconds of that engine at full speed; zero if it needs none */
    double ready_at, started_at, ends_at;
    uint64_t order; /* in which operations were queued */
    bool has_started;
};

/* One allocation: this header, the ranges, then the payload. */
struct op {
    STAILQ_ENTRY(op) link;
    enum op_kind kind;
    const char *name;
    size_t bytes;
    size_t batch_position; /* this many operations before it are unordered with it */
    unsigned pageable;     /* a bit for each range that is ordinary host memory */
    uint64_t *traffic;     /* the counter that its first range adds to */
    struct position ahead; /* in its hardware queue. It delays this one, but orders no memory. */
    double kernel_seconds; /* unless zero, it is timed as a kernel of this length */
    struct cost cost;
    void (*run)(struct op *op, void *const *data);
    union {
        struct position wait;
        struct {
            uint64_t id;
            unsigned ranks;
            bool all_started;
        } collective;
        struct {
            uint32_t value, flags;
        } watch;
        struct {
            uint32_t value, bytes;
        } fill;
        struct {
            standin_kernel *function;
            void *argument;
            bool copied;
        } kernel;
        struct {
            CUhostFn function;
            void *argument;
        } host;
        struct {
            CUevent event;
            uint64_t serial;
        } stamp;
        bool prefetches_to_host;
        CUdeviceptr freed;
        CUcontext faulted;
    };
    size_t range_count;
    standin_range ranges[];
};

static inline bool op_is_pageable(const struct op *op, size_t range)
{
    return op->pageable && (op->pageable >> range & 1);
}

/* clock.c */
uint64_t clock_at(const struct clock *clock, size_t fifo);
void clock_raise(struct clock *clock, size_t fifo, uint64_t epoch);
void clock_join(struct clock *clock, const struct clock *other);
void clock_clear(struct clock *clock);
void mark_set(struct mark *mark, size_t fifo, const struct clock *clock);

/* fifo.c */
struct op *op_create(enum op_kind kind, const standin_range *ranges, size_t count, size_t payload);
struct op *op_clone(const struct op *op);
void *op_payload(struct op *op);
void op_destroy(struct op *op);

struct fifo *fifo_open(CUcontext context, CUstream handle);
/* NULL past the last fifo. */
struct fifo *fifo_at(size_t index);
/* Takes the operation, and checks its ranges for races. */
void fifo_push(struct fifo *fifo, struct op *op);
void fifo_wait(struct fifo *fifo, size_t other, const struct clock *clock);
void work_reset(void);

/* schedule.c */
/* Whether nothing holds up the fifo's first operation; and running that. */
bool work_can_run(const struct fifo *fifo);
void work_run_first(struct fifo *fifo);
bool work_has_run(const struct clock *target);
/* Runs what can run of the work before `target`; true if none is left. */
bool work_advance(const struct clock *target);
/* Blocks until that work has run, and orders the host after it. */
void work_wait(const struct clock *target);
/* The same without the ordering. */
void work_finish(const struct clock *target);
/* A query: true, with the host ordered after the work, if it has run. */
bool work_poll(const struct clock *target);
/* Joins the clocks of one context's fifos, or for NULL of all. */
void work_everything(CUcontext context, struct clock *out);
void work_wait_for_context(CUcontext context);
/* A fifo has grown deep: work_drain_deep_fifo, at the end of the call, runs it. */
void work_note_deep_fifo(struct fifo *fifo);
void work_drain_deep_fifo(void);

/* race.c */
/* Checks and records the accesses of the fifo's newest operation. */
void race_record(struct fifo *fifo, const struct op *op);
/* Checks an access that happens now on the host, or next on `fifo`; `verb` is for the message. */
void race_check(const struct fifo *fifo, const standin_range *range, const char *verb);
/* Drops the history of memory that is going away. */
void race_forget(const standin_range *range);
void race_prune(struct fifo *fifo);

#endif
