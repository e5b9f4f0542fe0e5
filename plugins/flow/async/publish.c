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
            other->known_current.planes = 0;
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
    copy->known_stale.planes = 0;
    return ranges_remove(&copy->stale, region);
}

bool publish_box_replica(struct copy *copy, const struct box *box)
{
    bool ok = true;
    for (size_t index = 0; ok && index < box->planes; index++) {
        const gpubuf_region plane = box_plane(box, index);
        ok = publish_replica(copy, &plane);
    }
    return ok;
}

bool copy_has_box(struct copy *copy, const struct box *box)
{
    assert_locked(&copy->buffer->lock);
    if (box->planes == 1) {
        return !ranges_intersect(&copy->stale, &box->plane);
    }
    if (copy->known_current.planes && box_contains(&copy->known_current, box)) {
        return true;
    }
    if (box_intersects_set(box, &copy->stale)) {
        return false;
    }
    copy->known_current = *box;
    return true;
}

/* The reverse: whether all of it is stale. */
static bool copy_lacks_box(struct copy *copy, const struct box *box)
{
    if (copy->known_stale.planes && box_contains(&copy->known_stale, box)) {
        return true;
    }
    if (!box_is_in_set(box, &copy->stale)) {
        return false;
    }
    copy->known_stale = *box;
    return true;
}

/* A loop most often writes a box that it wrote before, and which no other copy has read since. */
static bool is_published(struct copy *copy, const struct hold *hold)
{
    const struct buffer *const buffer = hold->buffer;
    if (buffer->transfers || !copy_has_box(copy, &hold->box) ||
        !box_is_in_set(&hold->box, &buffer->written)) {
        return false;
    }
    struct copy_search search = copies_overlapping(buffer, &hold->region);
    struct copy *other = copies_next(&search);
    while (other && (other == copy || copy_lacks_box(other, &hold->box))) {
        other = copies_next(&search);
    }
    return !other;
}

bool publish_hold(struct flow *flow, const struct hold *hold)
{
    if (!hold->is_box) {
        return publish(flow, hold->copy, &hold->region);
    }
    if (hold->buffer->only_current_copy == hold->copy || is_published(hold->copy, hold)) {
        return true;
    }
    bool ok = true;
    for (size_t index = 0; ok && index < hold->box.planes; index++) {
        const gpubuf_region plane = box_plane(&hold->box, index);
        ok = publish(flow, hold->copy, &plane);
    }
    return ok;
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
        if (!publish_hold(flow, hold)) {
            return fail_malloc(flow);
        }
        buffer->unpublished = hold->next;
        free(hold);
    }
    const bool published = fixes_publish_undone(flow, buffer);
    choose_path(buffer);
    return published ? GPUBUF_OK : fail_malloc(flow);
}
