/*
 * Making a write the buffer's contents.
 *
 * That can need malloc, and registering an action must not fail. So a write that cannot be
 * published is kept, and whoever next needs the buffer's state publishes it first.
 */
#ifndef PLUGINS_FLOW_ASYNC_PUBLISH_H
#define PLUGINS_FLOW_ASYNC_PUBLISH_H

#include "plugins/flow/async/async.h"

/* publish, when it is not known to be done already. */
bool publish_slowly(struct flow *flow, struct copy *copy, const gpubuf_region *region);

/* Leaves `region` current in this copy alone. False if malloc fails; it may then be redone. */
static FAST_PATH bool publish(struct flow *flow, struct copy *copy, const gpubuf_region *region)
{
    return copy->buffer->only_current_copy == copy || publish_slowly(flow, copy, region);
}

/* The same for what a hold has written. */
bool publish_hold(struct flow *flow, const struct hold *hold);

/* Marks `region` current in one more copy. Likewise. */
bool publish_replica(struct copy *copy, const gpubuf_region *region);

bool publish_box_replica(struct copy *copy, const struct box *box);

/*
 * Whether all of the box is current in the copy. A loop uses the same boxes again and again, so a
 * yes is remembered until bytes next go stale there, which saves a look at each plane.
 */
bool copy_has_box(struct copy *copy, const struct box *box);

/* Takes an ended hold whose write could not be published. */
void publish_later(struct hold *hold);

/* Publishes what was put off. Comes first whenever the lock is taken to read what is current. */
gpubuf_status publish_postponed(struct flow *flow, struct buffer *buffer);

#endif
