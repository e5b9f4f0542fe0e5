/* Raw addresses. */
#include "plugins/flow/async/fixes.h"

#include "plugins/flow/async/hazards.h"
#include "plugins/flow/async/publish.h"

#include <stdlib.h>

static void mark_stream(const struct flow *flow, const struct fix *fix)
{
    if (fix->timeline && fix->mode != GPUBUF_FIX_ONLY && !fix->undone) {
        const gpubuf_fence fence = flow->services->timeline_mark(fix->timeline);
        hazards_append(flow, &fix->copy->hazards,
                       &(struct hazard){fix->region, fence, fix->mode & GPUBUF_WRITE, true});
    }
}

void fixes_mark_streams(const struct flow *flow, struct buffer *buffer, const gpubuf_region *region,
                        const gpubuf_timeline *except)
{
    assert_locked(&buffer->lock);
    for (const struct fix *fix = buffer->fixes; fix; fix = fix->next) {
        if (fix->timeline != except && region_overlaps(&fix->region, region)) {
            mark_stream(flow, fix);
        }
    }
}

/* What is open in other copies must not turn stale under its action. */
static bool leave_out_open(const struct copy *copy, struct pieces *pieces)
{
    ranges open = {0};
    bool ok = true;
    for (const struct hold *hold = copy->buffer->holds; ok && hold; hold = hold->next) {
        ok = !hold->started || hold->copy == copy || ranges_add(&open, &hold->region);
    }
    ok = ok && (!open.root || pieces_keep(pieces, &open, false));
    ranges_clear(&open);
    return ok;
}

/* Bytes that are stale behind the address are left out: they would undo a later write. */
static bool publish_address_writes(const struct fix *fix)
{
    struct pieces pieces = {0};
    bool ok = pieces_add_from(&pieces, &fix->copy->stale, &fix->region, false) &&
              leave_out_open(fix->copy, &pieces);
    for (size_t i = 0; ok && i < pieces.count; i++) {
        ok = publish(fix->copy, &pieces.items[i]);
    }
    pieces_free(&pieces);
    return ok;
}

static bool writes_elsewhere(const struct fix *fix, const struct hold *hold)
{
    return (fix->mode & GPUBUF_WRITE) && !fix->undone && fix->copy != hold->copy &&
           region_overlaps(&fix->region, &hold->region);
}

gpubuf_status fixes_assume_used(struct flow *flow, const struct hold *hold)
{
    assert_locked(&hold->buffer->lock);
    const gpubuf_timeline *const own = hold->task->lane->timeline;
    for (const struct fix *fix = hold->buffer->fixes; fix; fix = fix->next) {
        if ((fix->copy != hold->copy || fix->timeline != own) &&
            region_overlaps(&fix->region, &hold->region)) {
            mark_stream(flow, fix);
        }
        if (writes_elsewhere(fix, hold) && !publish_address_writes(fix)) {
            return fail_malloc(flow);
        }
    }
    return GPUBUF_OK;
}

bool fixes_let_stream_write(const struct hold *hold)
{
    assert_locked(&hold->buffer->lock);
    for (const struct fix *fix = hold->buffer->fixes; fix; fix = fix->next) {
        if ((fix->mode & GPUBUF_WRITE) && fix->copy == hold->copy &&
            fix->timeline == hold->task->lane->timeline &&
            region_overlaps(&fix->region, &hold->region)) {
            return true;
        }
    }
    return false;
}

/* A transfer would race with such a write, be it to the source or to the fixed copy itself. */
static bool is_still_being_written(const struct fix *fix)
{
    for (const struct hold *hold = fix->copy->buffer->holds; hold; hold = hold->next) {
        if (hold->started && (hold->mode & GPUBUF_WRITE) &&
            region_overlaps(&fix->region, &hold->region)) {
            return true;
        }
    }
    return false;
}

gpubuf_status fixes_write_through(struct requester *requester, const struct hold *hold)
{
    assert_locked(&hold->buffer->lock);
    for (const struct fix *fix = hold->buffer->fixes; fix; fix = fix->next) {
        if (writes_elsewhere(fix, hold) && !is_still_being_written(fix)) {
            TRY(transfer_fetch(requester, fix->copy, &fix->region));
        }
    }
    return GPUBUF_OK;
}

bool fixes_retire(struct buffer *buffer)
{
    assert_locked(&buffer->lock);
    for (struct fix **link = &buffer->fixes; *link;) {
        struct fix *const fix = *link;
        if (!fix->undone) {
            link = &fix->next;
        } else if (!(fix->mode & GPUBUF_WRITE) || publish_address_writes(fix)) {
            *link = fix->next;
            free(fix);
        } else {
            return false;
        }
    }
    return true;
}

gpubuf_status async_fix(void *self, gpubuf_task *task, gpubuf_mode mode, void **token)
{
    const struct flow *const flow = self;
    const struct hold *const hold = holds_of(flow, task);
    struct buffer *const buffer = hold->buffer;
    struct fix *const fix = malloc(sizeof *fix);
    if (!fix) {
        return fail_malloc(flow);
    }
    word_lock_take(&buffer->lock);
    bool conflicts = false;
    for (const struct fix *other = buffer->fixes; other; other = other->next) {
        conflicts = conflicts || ((mode & GPUBUF_WRITE) && writes_elsewhere(other, hold));
    }
    if (!conflicts) {
        *fix = (struct fix){buffer->fixes, hold->copy,           hold->region,
                            mode,          task->lane->timeline, false};
        buffer->fixes = fix;
        choose_path(buffer);
        *token = fix;
    }
    word_lock_drop(&buffer->lock);
    if (conflicts) {
        free(fix);
        return flow->services->fail(GPUBUF_ERROR_BUSY,
                                    "buffer \"%s\" has a writable address out on another side, and "
                                    "two could not be kept coherent; unfix that one first",
                                    buffer->storage->label);
    }
    return GPUBUF_OK;
}

void async_unfix(void *self, gpubuf_storage *storage, void *token)
{
    struct flow *const flow = self;
    struct buffer *const buffer = buffer_of(flow, storage);
    struct fix *const fix = token;
    word_lock_take(&buffer->lock);
    mark_stream(flow, fix);
    fix->undone = true;
    (void)publish_postponed(flow, buffer); /* if malloc fails, the next use does it */
    word_lock_drop(&buffer->lock);
}
