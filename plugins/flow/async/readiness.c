/*
 * Looking for whatever would make a prepare block. Nothing is held, placed or moved.
 *
 *     any prepare      another action, or a transfer that another thread is queueing
 *     on the host      bytes that are only on a device; work that is pending on the host side
 *     on a device      an upload of pageable memory; no room without a spill
 */
#include "plugins/flow/async/readiness.h"

#include "plugins/flow/async/copies.h"
#include "plugins/flow/async/fixes.h"
#include "plugins/flow/async/hazards.h"
#include "plugins/flow/async/holds.h"
#include "plugins/flow/async/nesting.h"
#include "plugins/flow/async/publish.h"
#include "plugins/flow/async/room.h"

/* What has been found so far. */
struct outlook {
    bool blocks;
    gpubuf_fence_set waits; /* that the host would make */
    size_t capacity;        /* of the task's device */
    size_t bytes_needed;    /* there, for new copies */
};

static bool is_at(const struct copy *copy, int place)
{
    return copy->place == place || copy->buffer->shared;
}

/* Whether the hold reads written bytes that no copy on its side has. */
static gpubuf_status lacks_bytes(const struct flow *flow, const struct hold *hold, bool *out)
{
    *out = false;
    if (!(hold->mode & GPUBUF_READ) || hold->buffer->shared) {
        return GPUBUF_OK;
    }
    const int place = hold->task->lane->place;
    struct pieces missing = {0};
    struct pieces found = {0};
    const struct box box = hold_box(hold);
    bool ok = pieces_add_from_box(&missing, &hold->buffer->written, &box, true);
    struct copy_search search = copies_overlapping(hold->buffer, &hold->region);
    for (const struct copy *copy; ok && missing.count && (copy = copies_next(&search));) {
        ok = copy->place != place || plan_take(copy, &missing, &found);
    }
    *out = missing.count || fixes_write_at_other_place(hold);
    pieces_free(&missing);
    pieces_free(&found);
    return ok ? GPUBUF_OK : fail_malloc(flow);
}

static bool has_pages_on_a_device(const struct flow *flow, const struct hold *hold)
{
    const ranges *const migrated = hold->buffer->migrated;
    const struct box box = hold_box(hold);
    for (int device = 0; migrated && device < flow->info.device_count; device++) {
        if (box_intersects_set(&box, &migrated[place_index(device)])) {
            return true;
        }
    }
    return false;
}

static gpubuf_status look_on_host(struct flow *flow, const struct hold *hold,
                                  struct outlook *outlook)
{
    const struct buffer *const buffer = hold->buffer;
    const struct box box = hold_box(hold);
    TRY(lacks_bytes(flow, hold, &outlook->blocks));
    outlook->blocks = outlook->blocks || buffer->making_host_copy ||
                      has_pages_on_a_device(flow, hold) ||
                      (buffer->shared && fixes_conflict_on_a_stream(hold));
    struct copy_search search = copies_overlapping(buffer, &hold->region);
    for (struct copy *copy; !outlook->blocks && (copy = copies_next(&search));) {
        if (is_at(copy, GPUBUF_HOST)) {
            hazards_gather_box(flow, copy, &box, hold_writes(hold), NULL, &outlook->waits);
        }
    }
    return GPUBUF_OK;
}

/* `whole_bytes` is what a whole copy would add: nothing, once another hold has asked for one. */
static gpubuf_status look_on_device(struct flow *flow, const struct hold *hold, size_t *whole_bytes,
                                    struct outlook *outlook)
{
    const struct buffer *const buffer = hold->buffer;
    const struct box box = hold_box(hold);
    bool has_copy = buffer->shared && flow->info.kind == GPUBUF_MEMORY_MAPPED; /* takes no room */
    bool has_pageable_side = false;
    struct copy_search search = copies_overlapping(buffer, &hold->region);
    for (const struct copy *copy; (copy = copies_next(&search));) {
        has_copy |= is_at(copy, hold->task->lane->place) && copy_serves_box(copy, &box);
        has_pageable_side |= copy->pageable;
    }
    const bool takes_window =
        !buffer->shared && (buffer->device_windows[hold->task->lane->place].are_preferred ||
                            buffer->storage->bytes > outlook->capacity);
    if (!has_copy) {
        const size_t bytes = takes_window ? box_size(&box) : *whole_bytes;
        outlook->bytes_needed += min_size(bytes, SIZE_MAX - outlook->bytes_needed);
        *whole_bytes = 0;
    }
    return has_pageable_side ? lacks_bytes(flow, hold, &outlook->blocks) : GPUBUF_OK;
}

static bool meets_transfer(const struct hold *hold)
{
    struct copy_search search = copies_overlapping(hold->buffer, &hold->region);
    for (const struct copy *copy; hold->buffer->transfers && (copy = copies_next(&search));) {
        if (is_at(copy, hold->task->lane->place) &&
            transfers_conflict(copy, &hold->region, hold_writes(hold))) {
            return true;
        }
    }
    return false;
}

static gpubuf_status look_at_buffer(struct flow *flow, const struct hold *first,
                                    struct outlook *outlook)
{
    assert_locked(&first->buffer->lock);
    TRY(publish_postponed(flow, first->buffer));
    size_t whole_bytes = first->buffer->storage->bytes;
    for (const struct hold *hold = first; hold && !outlook->blocks; hold = hold->next_on_buffer) {
        if (nesting_find_copy(hold)) {
            continue;
        }
        outlook->blocks = hold_has_blocker(flow, hold) || meets_transfer(hold);
        if (!outlook->blocks) {
            TRY(hold->task->lane->place == GPUBUF_HOST
                    ? look_on_host(flow, hold, outlook)
                    : look_on_device(flow, hold, &whole_bytes, outlook));
        }
    }
    return GPUBUF_OK;
}

/* What a pool caches counts as room. Whoever waits for memory comes first. */
static gpubuf_status look_for_room(struct flow *flow, int device, struct outlook *outlook)
{
    const gpubuf_services *const services = flow->services;
    gpubuf_place_info info = {.size = sizeof info};
    TRY(GPUBUF_STRATEGY_CALL(flow->strategy, describe_place, device, &info));
    size_t most = outlook->capacity;
    if (flow->info.kind == GPUBUF_MEMORY_MIRRORED) {
        const size_t usable = info.free_bytes + services->reserved(services, device);
        most = min_size(most, usable - min_size(usable, services->headroom(services, device)));
    }
    const size_t used = flow->devices[device].resident + services->allocated(services, device);
    outlook->blocks =
        flow->devices[device].waiter_count || outlook->bytes_needed > most - min_size(most, used);
    return GPUBUF_OK;
}

static gpubuf_status look(struct flow *flow, const gpubuf_task *task, struct outlook *outlook)
{
    const int place = task->lane->place;
    TRY(place == GPUBUF_HOST ? GPUBUF_OK : room_capacity(flow, place, &outlook->capacity));
    for (struct hold *first = holds_first_on_buffer(holds_of(flow, task));
         first && !outlook->blocks; first = holds_first_on_buffer(first->sibling)) {
        word_lock_take(&first->buffer->lock);
        const gpubuf_status status = look_at_buffer(flow, first, outlook);
        word_lock_drop(&first->buffer->lock);
        TRY(status);
    }
    for (uint32_t i = 0; i < outlook->waits.count && !outlook->blocks; i++) {
        bool done = false;
        const gpubuf_status status =
            flow->services->fence_query(gpubuf_fences(&outlook->waits)[i], &done);
        TRY(status == GPUBUF_ERROR_CAPTURING ? GPUBUF_OK : status); /* not yet, but it will be */
        outlook->blocks = !done;
    }
    return outlook->bytes_needed && !outlook->blocks ? look_for_room(flow, place, outlook)
                                                     : GPUBUF_OK;
}

gpubuf_status async_is_ready(void *self, gpubuf_task *task, bool *out)
{
    struct flow *const flow = self;
    TRY(holds_create(flow, task));
    struct outlook outlook = {0};
    const gpubuf_status status = look(flow, task, &outlook);
    flow->services->fences_clear(&outlook.waits);
    holds_drop(flow, task);
    TRY(status);
    *out = !outlook.blocks;
    return GPUBUF_OK;
}
