/* What the files of this folder share, and nobody else needs. */
#ifndef CORE_SRC_ORDER_PRIVATE_H
#define CORE_SRC_ORDER_PRIVATE_H

#include "core/src/base/checks.h"
#include "core/src/order/order.h"

#define STRATEGY_CALL(timeline, ...) GPUBUF_STRATEGY_CALL((timeline)->order->strategy, __VA_ARGS__)

static inline gpubuf_fence latest_fence(gpubuf_timeline *timeline)
{
    return (gpubuf_fence){timeline, atomic_load_explicit(&timeline->ticket, memory_order_acquire)};
}

static inline void timeline_count(const gpubuf_timeline *timeline, enum order_counter counter)
{
    event_pool_count(&timeline->order->events, timeline->queue.device, counter);
}

static inline void raise_ticket(atomic_uint_least64_t *ticket, uint64_t to)
{
    uint64_t seen = atomic_load_explicit(ticket, memory_order_relaxed);
    while (seen < to && !atomic_compare_exchange_weak(ticket, &seen, to)) {
    }
}

/* Whether any thread may pass the stream to the driver now. */
static inline bool stream_is_usable(const gpubuf_timeline *timeline)
{
    assert_locked(&timeline->lock);
    return !timeline->capturing && (timeline->stream_outlives_user ||
                                    (timeline->stream_outlives_calls && !timeline->retired));
}

/* Whether the latest tickets are on another thread's per-thread stream. */
static inline bool is_another_threads(const gpubuf_timeline *timeline)
{
    assert_locked(&timeline->lock);
    return timeline->per_thread && timeline->thread != thread_serial();
}

/* NULL or CU_STREAM_LEGACY. Nobody can destroy that stream. */
static inline bool is_legacy_stream(gpubuf_stream stream)
{
    return (uintptr_t)stream <= 1;
}

static inline gpubuf_timeline **bucket_of(const gpubuf_timeline *timeline)
{
    assert_locked(&timeline->order->lock);
    return &timeline->order->in_use[timeline->stream_id % STREAM_BUCKETS];
}

/* Two contexts may borrow one stream, and a copied context borrows its source's. */
static inline bool share_stream(const gpubuf_timeline *a, const gpubuf_timeline *b)
{
    return a == b ||
           (!a->per_thread && a->stream_id == b->stream_id && a->queue.device == b->queue.device);
}

/* records.c: all need the timeline's lock. */

/* Makes sure that the ticket is done or has a record. The caller knows the stream to be usable. */
gpubuf_status records_include(gpubuf_timeline *timeline, uint64_t ticket);

/* Takes back a ticket that nobody has seen, and that could be recorded neither now nor later. */
void records_withdraw_ticket(gpubuf_timeline *timeline, uint64_t former_unrecorded);

/* The ticket's record, made now if it must and may be. `out->event` is NULL if it is done. */
gpubuf_status records_obtain(gpubuf_timeline *timeline, uint64_t ticket, struct record *out);

/* Whether the ticket is done or has a record. */
bool records_serve(gpubuf_timeline *timeline, uint64_t ticket);

/* NULL if there is none. */
const struct record *records_latest(gpubuf_timeline *timeline);

/* Asks the driver whether the record has finished, and if so raises `done`. Drops a record
   that turns out to be in a graph, so that the next wait makes another. */
gpubuf_status record_query(gpubuf_timeline *timeline, const struct record *record);

/* The same, for a caller to whom a failure only means "not known to be finished". */
bool record_poll(gpubuf_timeline *timeline, const struct record *record);

/* Words why the latest ticket has no record. */
gpubuf_status records_fail(const gpubuf_timeline *timeline);

/* Gives every event back, finished or not. */
void records_clear(gpubuf_timeline *timeline);

/* tickets.c */

/* Takes a ticket and records it, at the last moment at which the stream is sure to exist. */
void timeline_record_last(gpubuf_timeline *timeline);

/* Tries that for a retired timeline that still owes it. False if it is owed afterwards. */
bool timeline_pay_last_ticket(gpubuf_timeline *timeline);

/* shared_stream.c */

/*
 * Whether a record would order streams that have nothing to do with the fence: one on the legacy
 * stream makes all blocking streams wait for each other. Only a wait is worth that, and no poll.
 */
bool record_would_join_streams(gpubuf_fence fence);

/* waits.c */

/*
 * What is left when an event cannot be had: waits for all of the stream. Returns `failure` if that
 * would not help, or if the stream is neither usable nor `vouched` for.
 */
gpubuf_status wait_for_whole_stream(gpubuf_fence fence, gpubuf_status failure, bool vouched);

/* fence_wait that turns to the whole stream after any failure, since no later call can try. */
gpubuf_status fence_wait_at_close(gpubuf_fence fence);

/* fences.c */

static inline bool fence_is_overflow(gpubuf_fence fence)
{
    return fence.timeline == &fence.timeline->order->overflow;
}

/* Applies `operation` to the fences that an overflow fence stands for, until one fails. */
gpubuf_status overflow_for_each(gpubuf_fence overflow, gpubuf_status (*operation)(gpubuf_fence));

#endif
