/* Keeping the bytes behind raw addresses coherent with other copies. */
#include "plugins/flow/async/fixes.h"

#include "plugins/flow/async/copies.h"
#include "plugins/flow/async/fetch.h"
#include "plugins/flow/async/hazards.h"
#include "plugins/flow/async/holds.h"
#include "plugins/flow/async/publish.h"
#include "plugins/flow/async/unlocking.h"

#include <stdlib.h>

static struct fix *next_fix(const struct buffer *buffer, struct use_search *search)
{
    assert_locked(&buffer->lock);
    struct use *const use = use_index_next(&buffer->fixes, search);
    return use ? CONTAINER_OF(use, struct fix, use) : NULL;
}

/* The next writable address of the hold's bytes in another copy. */
static const struct fix *next_writing_elsewhere(const struct buffer *buffer,
                                                const struct copy *here, struct use_search *writes)
{
    const struct fix *fix = next_fix(buffer, writes);
    while (fix && fix->copy == here) {
        fix = next_fix(buffer, writes);
    }
    return fix;
}

bool fixes_write_elsewhere(const struct hold *hold)
{
    struct use_search writes = uses_conflicting(&hold->region, false);
    return next_writing_elsewhere(hold->buffer, hold->copy, &writes) != NULL;
}

bool fixes_write_in(const struct copy *copy, const gpubuf_region *region)
{
    struct use_search writes = uses_conflicting(region, false);
    const struct fix *fix = next_fix(copy->buffer, &writes);
    while (fix && fix->copy != copy) {
        fix = next_fix(copy->buffer, &writes);
    }
    return fix != NULL;
}

bool fixes_write_at_other_place(const struct hold *hold)
{
    struct use_search writes = uses_conflicting(&hold->region, false);
    const struct fix *fix = next_fix(hold->buffer, &writes);
    while (fix && fix->copy->place == hold->task->lane->place) {
        fix = next_fix(hold->buffer, &writes);
    }
    return fix != NULL;
}

bool fixes_conflict_on_a_stream(const struct hold *hold)
{
    struct use_search search = uses_conflicting(&hold->region, hold_writes(hold));
    const struct fix *fix = next_fix(hold->buffer, &search);
    while (fix && !fix->timeline) {
        fix = next_fix(hold->buffer, &search);
    }
    return fix != NULL;
}

/* Counts all that is queued on the address's stream as using it. */
static void mark_stream(const struct flow *flow, const struct fix *fix)
{
    if (fix->timeline && fix->mode != GPUBUF_FIX_ONLY) {
        const gpubuf_fence fence = flow->services->timeline_mark(fix->timeline);
        hazards_append(
            flow, &fix->copy->hazards,
            &(struct hazard){fix->region, fence, fix->mode & GPUBUF_WRITE, .is_transfer = true});
    }
}

void fixes_mark_streams(const struct flow *flow, struct buffer *buffer, const gpubuf_region *region,
                        bool writes)
{
    struct use_search search = uses_conflicting(region, writes);
    for (const struct fix *fix; (fix = next_fix(buffer, &search));) {
        mark_stream(flow, fix);
    }
}

/* What is open in other copies must not turn stale under its action. */
static bool leave_out_open(const struct fix *fix, struct pieces *pieces)
{
    ranges open = {0};
    bool ok = true;
    struct hold_search search = holds_conflicting(fix->copy->buffer, &fix->region, true);
    for (const struct hold *hold; ok && (hold = holds_next(&search));) {
        const struct box box = hold_box(hold);
        ok = !hold->started || hold->copy == fix->copy || box_add_to_set(&box, &open);
    }
    ok = ok && (!open.root || pieces_keep(pieces, &open, false));
    ranges_clear(&open);
    return ok;
}

/* Bytes that are stale behind the address are left out: they would undo a later write. */
static bool publish_address_writes(struct flow *flow, const struct fix *fix)
{
    struct pieces pieces = {0};
    bool ok = pieces_add_from(&pieces, &fix->copy->stale, &fix->region, false) &&
              leave_out_open(fix, &pieces);
    for (size_t i = 0; ok && i < pieces.count; i++) {
        ok = publish(flow, fix->copy, &pieces.items[i]);
    }
    pieces_free(&pieces);
    return ok;
}

gpubuf_status fixes_assume_used(struct flow *flow, const struct hold *hold)
{
    struct use_search writes = uses_conflicting(&hold->region, false);
    for (const struct fix *fix;
         (fix = next_writing_elsewhere(hold->buffer, hold->copy, &writes));) {
        if (!publish_address_writes(flow, fix)) {
            return fail_malloc(flow);
        }
    }
    /* A read that needs a transfer writes to its copy too. */
    const bool may_write = (hold->mode & GPUBUF_WRITE) || fixes_let_stream_write(hold) ||
                           ranges_intersect(&hold->copy->stale, &hold->region);
    struct use_search search = uses_conflicting(&hold->region, may_write);
    for (const struct fix *fix; (fix = next_fix(hold->buffer, &search));) {
        if (fix->copy != hold->copy || fix->timeline != hold->task->lane->timeline) {
            mark_stream(flow, fix);
        }
    }
    return GPUBUF_OK;
}

bool fixes_let_stream_write(const struct hold *hold)
{
    struct use_search writes = uses_conflicting(&hold->region, false);
    const struct fix *fix = next_fix(hold->buffer, &writes);
    while (fix && (fix->copy != hold->copy || fix->timeline != hold->task->lane->timeline)) {
        fix = next_fix(hold->buffer, &writes);
    }
    return fix != NULL;
}

/* A transfer would race with such a write, be it to the source or to the fixed copy itself. */
static bool is_still_being_written(const struct fix *fix)
{
    struct hold_search writes = holds_conflicting(fix->copy->buffer, &fix->region, false);
    const struct hold *hold = holds_next(&writes);
    while (hold && !hold->started) {
        hold = holds_next(&writes);
    }
    return hold != NULL;
}

/* An address may be in another window than its stream's action, and no wait comes between them. */
static gpubuf_status refresh_for_stream_unlocking(struct requester *requester,
                                                  const struct hold *hold)
{
    gpubuf_timeline *const timeline = hold->task->lane->timeline;
    struct buffer *const buffer = hold->buffer;
    gpubuf_status status = GPUBUF_OK;
    gpubuf_fence_set waits = {0};
    struct use_search search = uses_owned_by(&hold->region, timeline);
    for (const struct fix *fix; status == GPUBUF_OK && (fix = next_fix(buffer, &search));) {
        const struct fix seen = *fix; /* it may be undone meanwhile */
        if (!is_still_being_written(fix)) {
            copy_begin_transfer(seen.copy);
            status = fetch_unlocking(requester, seen.copy, &seen.region);
            hazards_gather(requester->flow, seen.copy, &seen.region, false, timeline, &waits);
            copy_end_transfer(requester->flow, requester->context, seen.copy);
        }
    }
    if (status == GPUBUF_OK && waits.count) {
        buffer_drop_lock(buffer);
        status = wait_for_fences(requester->flow, &waits, timeline);
        buffer_retake_lock(buffer);
    }
    requester->flow->services->fences_clear(&waits);
    return status;
}

gpubuf_status fixes_write_through_unlocking(struct requester *requester, const struct hold *hold)
{
    const gpubuf_services *const services = requester->flow->services;
    if (hold->task->lane->timeline && hold->buffer->device_window_count &&
        refresh_for_stream_unlocking(requester, hold) != GPUBUF_OK) {
        services->log(services, GPUBUF_LOG_ERROR,
                      "an address of buffer \"%s\" is stale until it is asked for again: %s",
                      hold->buffer->storage->label, services->last_error());
    }
    /* Set only now: the refresh above may read from a copy whose address is out. */
    requester->is_unasked = true;
    struct use_search writes = uses_conflicting(&hold->region, false);
    for (const struct fix *fix;
         (fix = next_writing_elsewhere(hold->buffer, hold->copy, &writes));) {
        const gpubuf_region region = fix->region; /* the fix may be undone meanwhile */
        if (!is_still_being_written(fix)) {
            TRY(fetch_unlocking(requester, fix->copy, &region));
        }
    }
    return GPUBUF_OK;
}

bool fixes_publish_undone(struct flow *flow, struct buffer *buffer)
{
    while (buffer->undone_fixes) {
        struct fix *const fix = buffer->undone_fixes;
        if ((fix->mode & GPUBUF_WRITE) && !publish_address_writes(flow, fix)) {
            return false;
        }
        buffer->undone_fixes = fix->next_undone;
        free(fix);
    }
    return true;
}

/* Many views may ask for the same address, and one fix then stands for all. */
static struct fix *find_identical(const struct hold *hold, gpubuf_mode mode)
{
    struct use_search search = uses_owned_by(&hold->region, hold->task->lane->timeline);
    struct fix *fix = next_fix(hold->buffer, &search);
    while (fix && (fix->copy != hold->copy || fix->mode != mode ||
                   !region_equals(&fix->region, &hold->region))) {
        fix = next_fix(hold->buffer, &search);
    }
    return fix;
}

bool fixes_have_given(const struct hold *hold, const struct copy *copy)
{
    struct use_search search = uses_owned_by(&hold->region, hold->task->lane->timeline);
    const struct fix *fix = next_fix(hold->buffer, &search);
    while (fix && (fix->copy != copy || !region_equals(&fix->region, &hold->region))) {
        fix = next_fix(hold->buffer, &search);
    }
    return fix != NULL;
}

static gpubuf_status add_fix(const struct flow *flow, const struct hold *hold, gpubuf_mode mode,
                             void **token)
{
    struct buffer *const buffer = hold->buffer;
    if ((mode & GPUBUF_WRITE) && fixes_write_elsewhere(hold)) {
        const bool is_far = fixes_write_at_other_place(hold);
        return flow->services->fail(
            GPUBUF_ERROR_BUSY,
            "buffer \"%s\" has a writable address out %s, and two could not be kept coherent; %s",
            buffer->storage->label, is_far ? "on another side" : "in another window",
            is_far ? "unfix that one first"
                   : "take the address of a view that spans both before any other");
    }
    struct fix *fix = mode == GPUBUF_FIX_ONLY ? NULL : find_identical(hold, mode);
    if (!fix) {
        fix = malloc(sizeof *fix);
        if (!fix) {
            return fail_malloc(flow);
        }
        *fix = (struct fix){.copy = hold->copy,
                            .region = hold->region,
                            .mode = mode,
                            .timeline = hold->task->lane->timeline};
        if (mode != GPUBUF_FIX_ONLY) {
            use_index_add(&buffer->fixes, &fix->use, &fix->region, mode & GPUBUF_WRITE,
                          fix->timeline);
        }
    }
    fix->count++;
    fix->copy->fix_count++; /* the end of the hold follows, and deals with this change too */
    fix->copy->address_given_out = true;
    buffer->fix_count++;
    choose_path(buffer);
    *token = fix;
    return GPUBUF_OK;
}

gpubuf_status async_fix(void *self, gpubuf_task *task, gpubuf_mode mode, void **token)
{
    const struct flow *const flow = self;
    const struct hold *const hold = holds_of(flow, task);
    word_lock_take(&hold->buffer->lock);
    const gpubuf_status status = add_fix(flow, hold, mode, token);
    word_lock_drop(&hold->buffer->lock);
    return status;
}

void async_unfix(void *self, gpubuf_storage *storage, void *token)
{
    struct flow *const flow = self;
    struct buffer *const buffer = buffer_of(flow, storage);
    struct fix *const fix = token;
    word_lock_take(&buffer->lock);
    buffer->fix_count--;
    fix->copy->fix_count--;
    copy_users_changed(flow, NULL, fix->copy);
    if (--fix->count == 0) {
        mark_stream(flow, fix);
        if (fix->mode != GPUBUF_FIX_ONLY) {
            use_index_remove(&buffer->fixes, &fix->use);
        }
        fix->next_undone = buffer->undone_fixes;
        buffer->undone_fixes = fix;
        (void)publish_postponed(flow, buffer); /* if malloc fails, the next use does it */
    }
    choose_path(buffer);
    word_lock_drop(&buffer->lock);
}
