/*
 * Host sides from malloc that could not be freed, because the wait for their pending work failed.
 * The driver may still touch them, so they stay allocated until a later wait succeeds.
 */
#ifndef PLUGINS_FLOW_ASYNC_UNFREED_H
#define PLUGINS_FLOW_ASYNC_UNFREED_H

#include "plugins/flow/async/async.h"

/* Takes a copy that belongs to no buffer any more. */
void unfreed_add(struct flow *flow, struct copy *copy);

/* Waits for each again, and frees those that are done. Whether there were any such. */
bool unfreed_recover(struct flow *flow);

/* At the end: recovers what it can, and leaves the memory of the rest allocated for good. */
void unfreed_destroy(struct flow *flow);

#endif
