/* Queueing transfers. */
#ifndef PLUGINS_FLOW_ASYNC_TRANSFER_H
#define PLUGINS_FLOW_ASYNC_TRANSFER_H

#include "plugins/flow/async/plan.h"

/* On whose behalf bytes move. */
struct requester {
    struct flow *flow;
    struct context *context;
    const gpubuf_task *task; /* NULL for a spill */
    bool in_background;      /* nobody is about to wait for the download */
    bool queued_any;         /* out: something was queued */
};

/* Makes `region` of the copy current, from whichever copies have it. */
gpubuf_status transfer_fetch(struct requester *requester, struct copy *target,
                             const gpubuf_region *region);

/* Queues pieces that are current in `source`, and lie within `bounds`, and marks them current. */
gpubuf_status transfer_pieces(struct requester *requester, struct copy *source, struct copy *target,
                              const struct pieces *pieces, const gpubuf_region *bounds);

#endif
