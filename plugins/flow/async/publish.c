/* Publishing writes, those too that had to wait for host memory. */
#include "plugins/flow/async/publish.h"

#include "plugins/flow/async/fixes.h"

#include <stdlib.h>

bool publish_slowly(struct copy *copy, const gpubuf_region *region)
{
    assert_locked(&copy->buffer->lock);
    struct buffer *const buffer = copy->buffer;
    if (buffer->shared) {
        buffer->only_current_copy = copy;
        return true;
    }
    if (!ranges_add(&buffer->written, region) || !publish_replica(copy, region)) {
        return false;
    }
    for (struct copy *other = buffer->copies; other; other = other->next) {
        if (other != copy && region_spans_overlap(&other->extent, region) &&
            !ranges_add(&other->stale, region)) {
            return false;
        }
    }
    buffer->only_current_copy = region->bytes == buffer->storage->bytes ? copy : NULL;
    return true;
}

bool publish_replica(struct copy *copy, const gpubuf_region *region)
{
    assert_locked(&copy->buffer->lock);
    copy->buffer->only_current_copy = NULL;
    return ranges_remove(&copy->stale, region);
}

void publish_later(struct hold *hold)
{
    assert_locked(&hold->buffer->lock);
    struct hold **link = &hold->buffer->unpublished;
    while (*link) {
        link = &(*link)->next;
    }
    hold->next = NULL;
    *link = hold;
    choose_path(hold->buffer);
}

gpubuf_status publish_postponed(struct flow *flow, struct buffer *buffer)
{
    assert_locked(&buffer->lock);
    while (buffer->unpublished) {
        struct hold *const hold = buffer->unpublished;
        if (!publish(hold->copy, &hold->region)) {
            return fail_malloc(flow);
        }
        buffer->unpublished = hold->next;
        free(hold);
    }
    const bool retired = fixes_retire(buffer);
    choose_path(buffer);
    return retired ? GPUBUF_OK : fail_malloc(flow);
}
