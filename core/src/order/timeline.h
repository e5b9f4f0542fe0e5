/*
 * Timelines: streams that count their work in tickets, and record events only on demand.
 *
 * A timeline has one user at a time, who queues work and advances it. Any thread may wait for its
 * fences. It lives until the runtime ends, and is given to a new stream once its work is done.
 */
#ifndef CORE_ORDER_TIMELINE_H
#define CORE_ORDER_TIMELINE_H

#include "common/compiler.h"
#include "order/order.h"

#include <pthread.h>
#include <stdatomic.h>

enum {
    TIMELINE_RECORDS = 16
};

/* An event that covers every ticket up to this one. */
struct record {
    uint64_t ticket;
    struct event *event;
};

struct gpubuf_timeline {
    _Alignas(CACHE_LINE) atomic_uint_least64_t ticket;
    bool records_at_once; /* if its stream is borrowed too, others may not name that */
    bool per_thread;      /* its handle means another stream in each thread */
    uint64_t thread;      /* if per_thread: the thread whose stream it is at present */
    uint64_t *waited;     /* the user's: by timeline index, the ticket that the stream follows */
    size_t waited_count;

    _Alignas(CACHE_LINE) atomic_uint_least64_t done; /* every ticket up to this has finished */
    atomic_uint_least64_t stream_id;
    gpubuf_runtime *runtime;
    gpubuf_queue queue; /* its device never changes */
    size_t index;
    bool owns_stream;
    gpubuf_timeline *next;         /* among all of the runtime */
    gpubuf_timeline *next_retired; /* protected by the registry's lock */

    pthread_mutex_t lock; /* protects the rest, and the stream of a timeline being recycled */
    struct record records[TIMELINE_RECORDS]; /* a ring, oldest first */
    unsigned first_record, record_count;
    bool retired;
    atomic_bool capturing; /* may be read without the lock */
    uint32_t *gate;        /* see timeline_set_gate */
};

/* A timeline with a new stream of its own. */
gpubuf_status timeline_create(gpubuf_runtime *runtime, int device, bool at_once,
                              gpubuf_timeline **out);

/* A timeline on a stream that outlives it, or with `at_once` outlives only each use. */
gpubuf_status timeline_borrow(gpubuf_runtime *runtime, gpubuf_queue queue, bool at_once,
                              gpubuf_timeline **out);

void timeline_retire(gpubuf_timeline *timeline);

/* Freezes or thaws every timeline of this one's stream, so that no record lands in a graph. */
gpubuf_status timeline_set_capturing(gpubuf_timeline *timeline, bool capturing);

/* Names a word, or NULL, to be zeroed when a capture begins: its context's fast path then stops. */
void timeline_set_gate(gpubuf_timeline *timeline, uint32_t *gate);

/* Unlike a pthread_t, never given to a later thread. */
uint64_t thread_serial(void);

/* For per_thread: if the context has moved to another thread, orders that thread's stream. */
gpubuf_status timeline_enter_thread(gpubuf_timeline *timeline);

/* With its lock held: records an event, or failing that waits for the stream. */
gpubuf_status timeline_cover(gpubuf_timeline *timeline, uint64_t ticket);

/* With its lock held: gives the events of finished records back. */
void timeline_forget_done(gpubuf_timeline *timeline);

/* Covers a fence of a timeline that records at once. */
void fence_cover(gpubuf_fence fence);

static inline bool timeline_stream_is_lasting(const gpubuf_timeline *timeline)
{
    return timeline->owns_stream || !timeline->records_at_once;
}

/* The rest are described in gpubuf_services. */

static inline gpubuf_fence timeline_advance(gpubuf_timeline *timeline)
{
    if (!timeline) {
        return (gpubuf_fence){NULL, 0};
    }
    /* Whoever reads this ticket and then records an event covers all that was queued before. */
    const gpubuf_fence fence = {
        timeline, atomic_fetch_add_explicit(&timeline->ticket, 1, memory_order_acq_rel) + 1};
    if (UNLIKELY(timeline->records_at_once)) {
        fence_cover(fence);
    }
    return fence;
}

static inline bool fence_is_done(gpubuf_fence fence)
{
    return !fence.timeline ||
           atomic_load_explicit(&fence.timeline->done, memory_order_acquire) >= fence.ticket;
}

gpubuf_fence timeline_mark(gpubuf_timeline *timeline);

/* timeline_mark for a live timeline whose stream the caller vouches for. */
gpubuf_fence timeline_mark_named(gpubuf_timeline *timeline);

bool timeline_follows(const gpubuf_timeline *timeline, gpubuf_fence fence);
gpubuf_status timeline_wait(gpubuf_timeline *timeline, gpubuf_fence fence);
gpubuf_status fence_record(gpubuf_fence fence);
bool fence_poll(gpubuf_fence fence);
void fences_add(gpubuf_fence_set *set, gpubuf_fence fence);
void fences_clear(gpubuf_fence_set *set);

#endif
