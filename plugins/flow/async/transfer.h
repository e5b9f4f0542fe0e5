/* Queueing transfers. Every function here needs the buffer's lock. */
#ifndef ASYNC_TRANSFER_H
#define ASYNC_TRANSFER_H

#include "plan.h"

/* On whose behalf bytes move. */
struct mover {
    struct flow *flow;
    struct lane *lane;
    const gpubuf_task *task; /* NULL for a spill */
    bool ahead;              /* nobody is about to wait for the download */
    bool moved;              /* out: something was queued */
};

/* Makes `region` of the copy current, from whichever copies have it. */
gpubuf_status transfer_fetch(struct mover *mover, struct copy *target, const gpubuf_region *region);

/* Queues pieces that are current in `source`, and lie within `bounds`, and marks them current. */
gpubuf_status transfer_pieces(struct mover *mover, struct copy *source, struct copy *target,
                              const struct pieces *pieces, const gpubuf_region *bounds);

#endif
