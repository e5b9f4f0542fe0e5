/* Publishing writes, those too that had to wait for heap memory. */
#include "publish.h"

#include "fixes.h"

#include <stdlib.h>

bool publish_anew(struct copy *copy, const gpubuf_region *region)
{
    struct tracked *const buffer = copy->buffer;
    if (buffer->shared) {
        buffer->sole = copy;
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
    buffer->sole = region->bytes == buffer->storage->bytes ? copy : NULL;
    return true;
}

bool publish_replica(struct copy *copy, const gpubuf_region *region)
{
    copy->buffer->sole = NULL;
    return ranges_remove(&copy->stale, region);
}

void publish_later(struct hold *hold)
{
    struct hold **link = &hold->buffer->unpublished;
    while (*link) {
        link = &(*link)->next;
    }
    hold->next = NULL;
    *link = hold;
    refresh_irregular(hold->buffer);
}

gpubuf_status publish_backlog(struct flow *flow, struct tracked *buffer)
{
    while (buffer->unpublished) {
        struct hold *const hold = buffer->unpublished;
        if (!publish(hold->copy, &hold->region)) {
            return fail_heap(flow);
        }
        buffer->unpublished = hold->next;
        free(hold);
    }
    const bool retired = fixes_retire(buffer);
    refresh_irregular(buffer);
    return retired ? GPUBUF_OK : fail_heap(flow);
}
