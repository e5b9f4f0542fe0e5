/* Making a write the buffer's contents. Every function here needs the buffer's lock. */
#ifndef ASYNC_PUBLISH_H
#define ASYNC_PUBLISH_H

#include "state.h"

/* publish, when it is not known to be done already. */
bool publish_anew(struct copy *copy, const gpubuf_region *region);

/* Leaves `region` current in this copy alone. False if the heap is full; it may be redone. */
static FAST_PATH bool publish(struct copy *copy, const gpubuf_region *region)
{
    return copy->buffer->sole == copy || publish_anew(copy, region);
}

/* Marks `region` current in one more copy. Likewise. */
bool publish_replica(struct copy *copy, const gpubuf_region *region);

/* Takes an ended hold that could not be published, so that registering need never fail. */
void publish_later(struct hold *hold);

/* Publishes what was put off. Comes before anything reads an irregular buffer's state. */
gpubuf_status publish_backlog(struct flow *flow, struct tracked *buffer);

#endif
