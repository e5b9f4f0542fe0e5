/*
 * Moving bytes from one copy to another. A transfer reads its source and writes its target, and so
 * waits for their hazards and leaves its own, like any other work.
 *
 * The buffer's lock is dropped while the strategy is called, since a pageable transfer blocks.
 * Meanwhile the transfer is listed in its buffer, and whoever would conflict with it sleeps.
 */
#ifndef PLUGINS_FLOW_ASYNC_TRANSFER_H
#define PLUGINS_FLOW_ASYNC_TRANSFER_H

#include "plugins/flow/async/plan.h"

/* On whose behalf bytes move. */
struct requester {
    struct flow *flow;
    struct context *context; /* NULL only for copies within the host */
    const gpubuf_task *task; /* whose holds keep others from writing those bytes; or NULL */
    bool in_background;      /* nobody is about to wait for a download */
    bool is_prefetch;        /* it would rather leave bytes behind than block */
    bool is_unasked;         /* a spill, guess or write-through, which no hold protects */

    bool queued_any;    /* out */
    bool gave_way;      /* out: it left bytes behind, which an action or a transfer was using */
    bool plan_is_old;   /* the lock has been dropped since the pieces in hand were planned */
    bool was_overtaken; /* a write has made one of its transfers stale while it ran */
};

/*
 * Moves those of the pieces that are current in `source` and stale in `target`, and marks them
 * current. They lie within `bounds`. Both copies must be kept in place by the caller. A write
 * elsewhere may make them stale again meanwhile, so the caller then looks at what is left.
 */
gpubuf_status transfer_unlocking(struct requester *requester, struct copy *source,
                                 struct copy *target, struct pieces *pieces,
                                 const struct box *bounds);

/* The same, to a host copy that it finds or makes. */
gpubuf_status transfer_to_host_unlocking(struct requester *requester, struct copy *source,
                                         struct pieces *pieces, const struct box *bounds);

/* For a write that is being published: what others' transfers bring of those bytes is stale. */
void transfers_overtake(struct buffer *buffer, const gpubuf_region *region);

/* Whether another thread's transfer is in the way of reading, or writing, a region of the copy. */
bool transfers_conflict(const struct copy *copy, const gpubuf_region *region, bool writes);

#endif
