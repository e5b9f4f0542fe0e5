/* Publishing writes, those too that had to wait for host memory. */
#include "plugins/flow/async/publish.h"

#include "plugins/flow/async/copies.h"
#include "plugins/flow/async/fixes.h"
#include "plugins/flow/async/host_copies.h"
#include "plugins/flow/async/transfer.h"

#include <stdlib.h>

bool publish_slowly(struct flow *flow, struct copy *copy, const gpubuf_region *region)
{
    struct buffer *const buffer = copy->buffer;
    assert_locked(&buffer->lock);
    if (buffer->shared) {
        buffer->only_current_copy = copy;
        return true;
    }
    if (buffer->transfers) {
        transfers_overtake(buffer, region);
    }
    if (!ranges_add(&buffer->written, region) || !publish_replica(copy, region)) {
        return false;
    }
    struct copy_search search = copies_overlapping(buffer, region);
    for (struct copy *other; buffer->copy_count > 1 && (other = copies_next(&search));) {
        if (other != copy) {
            if (!ranges_add(&other->stale, region)) {
                return false;
            }
            host_copy_may_be_stale(flow, other);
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
    if (LIKELY(!buffer->unpublished && !buffer->undone_fixes)) {
        return GPUBUF_OK;
    }
    while (buffer->unpublished) {
        struct hold *const hold = buffer->unpublished;
        if (!publish(flow, hold->copy, &hold->region)) {
            return fail_malloc(flow);
        }
        buffer->unpublished = hold->next;
        free(hold);
    }
    const bool published = fixes_publish_undone(flow, buffer);
    choose_path(buffer);
    return published ? GPUBUF_OK : fail_malloc(flow);
}
