/* Making a write the buffer's contents. Every function here needs the buffer's lock. */
#ifndef ASYNC_PUBLISH_H
#define ASYNC_PUBLISH_H

#include "state.h"

/* Leaves `region` current in this copy alone. False if the heap is full; it may be redone. */
static FAST_PATH bool publish(struct copy *copy, const gpubuf_region *region)
{
    struct tracked *const buffer = copy->buffer;
    if (buffer->shared) {
        return true;
    }
    if (!ranges_add(&buffer->written, region) || !ranges_remove(&copy->stale, region)) {
        return false;
    }
    for (struct copy *other = buffer->copies; other; other = other->next) {
        if (other != copy && !ranges_add(&other->stale, region)) {
            return false;
        }
    }
    return true;
}

/* Takes an ended hold that could not be published, so that registering need never fail. */
void publish_later(struct hold *hold);

/* Publishes what was put off. Comes before anything reads an irregular buffer's state. */
gpubuf_status publish_backlog(struct flow *flow, struct tracked *buffer);

#endif
