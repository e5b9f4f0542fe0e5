/* Making a region of a copy current, from whichever copies are nearest. */
#ifndef PLUGINS_FLOW_ASYNC_FETCH_H
#define PLUGINS_FLOW_ASYNC_FETCH_H

#include "plugins/flow/async/transfer.h"

/* Unless the requester gave way, all of the region is current when this returns. */
gpubuf_status fetch_unlocking(struct requester *requester, struct copy *target,
                              const gpubuf_region *region);
gpubuf_status fetch_box_unlocking(struct requester *requester, struct copy *target,
                                  const struct box *box);

/* The same for a host copy, but only of the bytes that other host copies have. */
gpubuf_status fetch_within_host_unlocking(struct flow *flow, struct copy *target);

#endif
