/*
 * A timeline, and the calls on timelines and fences. order.h explains the terms.
 *
 * A timeline has one *user* at a time, who queues work on its stream. Any thread may wait for its
 * fences. It lives until the runtime ends: a retired one is given to a new user.
 */
#ifndef CORE_SRC_ORDER_TIMELINE_H
#define CORE_SRC_ORDER_TIMELINE_H

#include "core/src/base/lock_order.h"

#include <gpubuf/plugin.h>

enum {
    /* Enough to tell apart the transfers of a deep pipeline; past it, the oldest two merge. */
    USUAL_RECORDS = 16
};

/* An event that finishes after every ticket up to this one. */
struct record {
    uint64_t ticket;
    struct event *event;
};

/* A ring, oldest first. It outgrows `usual` only in a runtime that expects collectives. */
struct records {
    struct record *items;
    size_t first, count;
    size_t capacity; /* a power of two */
    struct record usual[USUAL_RECORDS];
};

struct gpubuf_timeline {
    /* The user's cache line. */
    _Alignas(CACHE_LINE) atomic_uint_least64_t ticket; /* the latest taken */
    /* While above zero, every ticket is recorded at once. The user changes it, under `lock`. */
    unsigned reasons_to_record;
    /* The stream exists for as long as the timeline is in use, so any thread may pass its handle to
       the driver. If not, only a call that vouches for it may, and every ticket is recorded. */
    bool stream_outlives_calls;
    bool per_thread;  /* its handle means another stream in each thread */
    uint64_t thread;  /* if per_thread: the thread whose stream it is at present */
    uint64_t *waited; /* by timeline index: the latest ticket that this stream has waited for */
    size_t waited_count;

    _Alignas(CACHE_LINE) atomic_uint_least64_t done; /* every ticket up to this has finished */
    atomic_uint_least64_t overflow_ticket;           /* see fences.c */
    atomic_uint_least64_t stream_id;
    struct order *order;
    gpubuf_queue queue; /* its device never changes */
    size_t index;
    bool owns_stream;
    bool stream_outlives_user;       /* so that it can be recorded on after retiring */
    gpubuf_timeline *next;           /* in the order's `all` */
    gpubuf_timeline *next_borrowing; /* in the order's `borrowing` */
    gpubuf_timeline *next_of_user;   /* the user's to use */
    gpubuf_timeline *next_in_list;   /* in use or retired; protected by the order's lock */

    /* Held while the host waits for the whole stream, which must not be destroyed meanwhile. */
    mutex whole_stream_wait;

    mutex lock; /* protects the rest, and the stream of a timeline that is changing users */
    struct records records;
    uint64_t unrecorded;          /* the latest ticket for which recording failed */
    gpubuf_status record_failure; /* why */
    bool sealed; /* it takes no more tickets; its user may read this without the lock */
    bool retired;
    bool owes_last_ticket;      /* it was retired when no event could be recorded */
    atomic_bool capturing;      /* a capture was declared; may be read without the lock */
    atomic_uint *fast_path_key; /* see timeline_set_fast_path_key */
};

/* Flags of timeline_create and timeline_borrow. */
enum {
    TIMELINE_RECORDS_AT_ONCE = 1,
    TIMELINE_STREAM_MAY_GO = 2,   /* the borrowed stream may be destroyed between calls */
    TIMELINE_ACCEPTS_BACKLOG = 4, /* if streams abound, one with an ended user's work will do */
    TIMELINE_STREAM_STAYS = 8,    /* the borrowed stream lasts as long as the runtime */
};

/* Implemented in timelines.c. */

/* A timeline with a stream of its own. */
gpubuf_status timeline_create(struct order *order, int device, unsigned flags,
                              gpubuf_timeline **out);

/* A timeline on somebody else's stream. */
gpubuf_status timeline_borrow(struct order *order, gpubuf_queue queue, unsigned flags,
                              gpubuf_timeline **out);

/*
 * Records the last event of a borrowed stream ahead of timeline_retire, while a failure can still
 * be reported: nobody could wait for its work afterwards. Takes NULL, as does timeline_unseal.
 */
gpubuf_status timeline_seal(gpubuf_timeline *timeline);

void timeline_unseal(gpubuf_timeline *timeline);

/* Takes NULL. */
void timeline_retire(gpubuf_timeline *timeline);

/* Implemented in shared_stream.c. The caller is the user. */

/* Records what is pending on every timeline that could get stuck behind this one's stream. */
gpubuf_status timeline_record_pending(gpubuf_timeline *timeline);

/* Keeps earlier work, and each ticket until timeline_end_collective, ahead of a collective. */
gpubuf_status timeline_begin_collective(gpubuf_timeline *timeline);

void timeline_end_collective(gpubuf_timeline *timeline);

/* Records all that the stream has been given, then keeps every timeline of it from recording. */
gpubuf_status timeline_begin_capture(gpubuf_timeline *timeline);

void timeline_end_capture(gpubuf_timeline *timeline);

/* Names a word, or NULL, to be zeroed when a capture begins: its context's fast paths then stop. */
void timeline_set_fast_path_key(gpubuf_timeline *timeline, atomic_uint *key);

/* Implemented in tickets.c. Those without a comment are described in gpubuf_services. */

/* Unlike a pthread_t, never given to a later thread. */
uint64_t thread_serial(void);

/* For per_thread: if the user is now another thread, orders its stream after the former's. */
gpubuf_status timeline_enter_thread(gpubuf_timeline *timeline);

/* timeline_advance when there is a reason to record each ticket at once. */
gpubuf_fence timeline_advance_and_record(gpubuf_timeline *timeline);

/* A ticket. Whoever reads it and then records an event includes all that was queued before. */
static inline gpubuf_fence timeline_next_fence(gpubuf_timeline *timeline)
{
    const uint64_t former = atomic_fetch_add_explicit(&timeline->ticket, 1, memory_order_acq_rel);
    return (gpubuf_fence){timeline, former + 1};
}

static inline gpubuf_fence timeline_advance(gpubuf_timeline *timeline)
{
    if (!timeline) {
        return (gpubuf_fence){NULL, 0};
    }
    return UNLIKELY(timeline->reasons_to_record) ? timeline_advance_and_record(timeline)
                                                 : timeline_next_fence(timeline);
}

/* timeline_advance for any thread, and for a timeline that may be retired or capturing. */
gpubuf_fence timeline_mark(gpubuf_timeline *timeline);

/*
 * timeline_mark by a caller who vouches that the stream exists, because the program has passed its
 * context to this call. Fails, and takes no ticket, if nobody could ever wait for the fence.
 */
gpubuf_status timeline_mark_vouched(gpubuf_timeline *timeline, gpubuf_fence *out);

/* Implemented in waits.c and fences.c, and described in gpubuf_services. */

static inline bool fence_is_done(gpubuf_fence fence)
{
    return !fence.timeline ||
           atomic_load_explicit(&fence.timeline->done, memory_order_acquire) >= fence.ticket;
}

bool timeline_follows(const gpubuf_timeline *timeline, gpubuf_fence fence);
gpubuf_status timeline_wait(gpubuf_timeline *timeline, gpubuf_fence fence);
gpubuf_status fence_record(gpubuf_fence fence);
bool fence_poll(gpubuf_fence fence);
gpubuf_status fence_query(gpubuf_fence fence, bool *done);
gpubuf_status fence_wait(gpubuf_fence fence);
void fences_add(gpubuf_fence_set *set, gpubuf_fence fence);
void fences_clear(gpubuf_fence_set *set);

/* Whether a wait with this result leaves no work that could still touch memory. */
static inline bool wait_is_over(gpubuf_status status)
{
    return status == GPUBUF_OK || status == GPUBUF_ERROR_DEVICE_FAULT;
}

#endif
