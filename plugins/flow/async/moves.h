/* Turning pieces of a buffer into the strategy's moves. */
#ifndef PLUGINS_FLOW_ASYNC_MOVES_H
#define PLUGINS_FLOW_ASYNC_MOVES_H

#include "plugins/flow/async/plan.h"

/*
 * Queues them on the timeline. Between host copies that is NULL, and the CPU moves them at once.
 * It reads only what never changes in a copy, and so needs no lock.
 */
gpubuf_status moves_queue(const struct flow *flow, gpubuf_timeline *timeline,
                          const struct copy *source, const struct copy *target,
                          const struct pieces *pieces);

#endif
