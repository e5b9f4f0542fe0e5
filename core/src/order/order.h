/*
 * Ordering work between streams and the host, with no driver call on the common path.
 *
 * Each stream has a *timeline*, which hands out numbered *tickets*: one for each action that ends
 * and each block that is freed. A *fence* is a timeline and a ticket, and means "all the work that
 * was queued on that stream when the ticket was taken". Work on the same stream follows it anyway.
 * Only when another stream or the host must wait is a CUDA event recorded. That event, with the
 * latest ticket at the time, is a *record*, and serves every fence up to that ticket.
 *
 *   tickets     1   2   3   4   5   6   7   8
 *   stream   ---+---+---+---+---+---+---+---+--->
 *                   ^ done      ^ record    ^ ticket
 *
 * Here fences 1 and 2 are known to be finished, 3 to 5 share one event, and a wait for 6 makes a
 * *late record*, which also waits for 7, 8 and whatever else the stream has been given.
 *
 * A late record would deadlock behind a *collective*, a kernel that waits for another rank. So all
 * that is pending on a stream is recorded before it is given one. From the runtime's first
 * collective on, the same is done before a stream waits for another, since it may then be stuck
 * too.
 *
 * A borrowed stream may be the legacy stream, or a blocking one, and CUDA orders those against each
 * other. So a collective on any borrowed stream has all borrowed streams of its device record.
 *
 * A record or a wait can fail, above all while the stream's owner captures a graph. Nothing is
 * tried twice, and the fence stays pending. Only GPUBUF_ERROR_DEVICE_FAULT means that its work will
 * never run.
 */
#ifndef CORE_SRC_ORDER_ORDER_H
#define CORE_SRC_ORDER_ORDER_H

#include "core/src/order/events.h"
#include "core/src/order/timeline.h"

enum {
    /* Stream ids count up, so this many keeps the chains short for thousands of contexts. */
    STREAM_BUCKETS = 256
};

/* Hears of what flows may observe: each wait here, and each change of the meter's. */
typedef void note_listener(void *user, const gpubuf_note *note);

/* A runtime's timelines and events. */
struct order {
    gpubuf_timeline overflow; /* has no stream: see fences.c */
    const gpubuf_strategy_stack *strategy;
    note_listener *listener;
    void *listener_user;
    struct event_pool events;
    atomic_bool expects_collectives;
    gpubuf_timeline *_Atomic all;       /* only grows */
    gpubuf_timeline *_Atomic borrowing; /* those of them that own no stream */

    mutex lock; /* protects the rest, and adding to those two */
    size_t count;
    struct retired_queue *retired;           /* for each device: borrowed streams, then our own */
    gpubuf_timeline *in_use[STREAM_BUCKETS]; /* by stream id, to find those that share a stream */
};

/* Calls no plugin. `strategy` need not be filled in until order_start. */
void order_init(struct order *order, const gpubuf_strategy_stack *strategy, note_listener *listener,
                void *listener_user);

/* Comes before the first timeline or event. */
gpubuf_status order_start(struct order *order, int device_count);

/* GPUBUF_ERROR_CAPTURING if a capture would keep order_drain from waiting for some work. */
gpubuf_status order_check_may_drain(struct order *order);

/*
 * Waits for all pending work, then destroys every stream and event. Comes after the flows' fini
 * and before the strategies'. False if some work could not be waited for, and so may still run.
 */
bool order_drain(struct order *order);

/* Frees the rest, after the strategies' fini. Both this and order_drain follow a failed open. */
void order_destroy(struct order *order);

/* The counters of one place. */
void order_stats(struct order *order, int place, gpubuf_stat_visitor *visit, void *user);

#endif
