/* Making a write the buffer's contents. */
#ifndef PLUGINS_FLOW_ASYNC_PUBLISH_H
#define PLUGINS_FLOW_ASYNC_PUBLISH_H

#include "plugins/flow/async/async.h"

/* publish, when it is not known to be done already. */
bool publish_slowly(struct copy *copy, const gpubuf_region *region);

/* Leaves `region` current in this copy alone. False if malloc fails; it may be redone. */
static FAST_PATH bool publish(struct copy *copy, const gpubuf_region *region)
{
    return copy->buffer->only_current_copy == copy || publish_slowly(copy, region);
}

/* Marks `region` current in one more copy. Likewise. */
bool publish_replica(struct copy *copy, const gpubuf_region *region);

/* Takes an ended hold that could not be published, so that registering need never fail. */
void publish_later(struct hold *hold);

/* Publishes what was put off. Comes before anything reads the buffer's state. */
gpubuf_status publish_postponed(struct flow *flow, struct buffer *buffer);

#endif
