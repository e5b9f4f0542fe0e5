/* Giving each whole copy a block that suits the new size, and then changing the size. */
#include "plugins/flow/async/resize.h"

#include "common/size_text.h"
#include "plugins/flow/async/copies.h"
#include "plugins/flow/async/holds.h"
#include "plugins/flow/async/host_copies.h"
#include "plugins/flow/async/publish.h"
#include "plugins/flow/async/relocate.h"
#include "plugins/flow/async/spare.h"
#include "plugins/flow/async/spill.h"
#include "plugins/flow/async/unlocking.h"
#include "plugins/flow/async/whole_again.h"

#include <stdio.h>
#include <stdlib.h>

/* A resize holds the whole buffer, so only spills, guesses and trims can touch it meanwhile. */
struct resize {
    struct requester requester;
    struct buffer *buffer;
    size_t bytes;
};

static void free_copy_unlocking(const struct resize *resize, struct copy *copy)
{
    copy_remove_keeping_work(resize->requester.flow, copy);
    buffer_drop_lock(resize->buffer);
    copy_free(resize->requester.flow, resize->requester.context, copy);
    buffer_retake_lock(resize->buffer);
}

/* The buffer goes on as wrapped memory does, with a pageable host side and copies on devices. */
static void stop_sharing(struct flow *flow, struct buffer *buffer)
{
    if (flow->info.kind == GPUBUF_MEMORY_HOST) {
        return; /* the "device" is the CPU, which can address it anyway */
    }
    buffer->shared = false;
    buffer->only_current_copy = NULL;
    for (size_t index = place_index(0); index < buffer->place_count; index++) {
        buffer->whole[index] = NULL;
    }
    free(buffer->migrated); /* whose sets relocating has emptied */
    buffer->migrated = NULL;
    flow->services->log(flow->services, GPUBUF_LOG_WARNING,
                        "buffer \"%s\" is mirrored from now on: its memory was given up for a "
                        "resize, and could not be had again",
                        buffer->storage->label);
}

/* Whether the bytes could be had if the shared copy, and all that can be spilled, were gone. */
static bool could_ever_fit(struct flow *flow, int place, size_t bytes)
{
    const size_t limit = flow->services->limit(flow->services, place);
    return bytes <= limit - min_size(limit, flow->services->allocated(flow->services, place));
}

static gpubuf_status exchange_shared_unlocking(struct resize *resize, struct copy *copy)
{
    struct requester *const requester = &resize->requester;
    const gpubuf_services *const services = requester->flow->services;
    const int place = copy->place;
    if (!could_ever_fit(requester->flow, place, resize->bytes)) {
        return services->fail(
            GPUBUF_ERROR_OUT_OF_MEMORY, "out of memory: both sides share it, and %s do not fit %s",
            size_text(resize->bytes).text, place == GPUBUF_HOST ? "host_limit" : "device_limit");
    }
    TRY(relocate_to_pageable_unlocking(requester, copy, copy->extent.bytes));
    const gpubuf_status status =
        relocate_unlocking(requester, copy, place, resize->bytes, RELOCATE_BY_SPILLING);
    if (status == GPUBUF_OK) {
        return GPUBUF_OK;
    }
    char cause[512];
    (void)snprintf(cause, sizeof cause, "%s", services->last_error());
    if (relocate_unlocking(requester, copy, place, copy->extent.bytes, RELOCATE_EXACTLY) !=
        GPUBUF_OK) {
        stop_sharing(requester->flow, resize->buffer);
    }
    return services->fail(status, "%s", cause);
}

static gpubuf_status lengthen_block_unlocking(struct resize *resize, struct copy *copy)
{
    struct requester *const requester = &resize->requester;
    if (relocate_in_place_unlocking(requester, copy, resize->bytes)) {
        return GPUBUF_OK;
    }
    struct pieces current = {0};
    const bool is_planned = plan_current(copy, &current);
    const bool is_empty = !current.count;
    pieces_free(&current);
    TRY(is_planned ? GPUBUF_OK : fail_malloc(requester->flow));
    if (is_empty && !copy->transfer_count) {
        free_copy_unlocking(resize, copy);
        return GPUBUF_OK;
    }

    const gpubuf_status status =
        relocate_unlocking(requester, copy, copy->place, resize->bytes, RELOCATE_IF_FREE);
    if (status != GPUBUF_ERROR_OUT_OF_MEMORY) {
        return status;
    }
    if (resize->buffer->shared) {
        return exchange_shared_unlocking(resize, copy);
    }
    if (copy->place == GPUBUF_HOST) {
        return relocate_to_pageable_unlocking(requester, copy,
                                              resize->bytes + spare_at_most(resize->bytes));
    }
    /* If another thread has begun to move its bytes, the caller waits and comes back. */
    return copy->transfer_count ? GPUBUF_OK
                                : spill_copy_unlocking(requester->flow, requester->context, copy);
}

/* A whole copy whose block is too short, or NULL. */
static struct copy *find_too_short(const struct resize *resize)
{
    const struct buffer *const buffer = resize->buffer;
    /* Devices first, since a spill may make a host copy. */
    for (size_t index = buffer->place_count; index--;) {
        if (buffer->whole[index] && buffer->whole[index]->block.bytes < resize->bytes) {
            return buffer->whole[index];
        }
    }
    return NULL;
}

/* Returns with every whole copy long enough, and no other thread at work on the buffer. */
static gpubuf_status lengthen_blocks_unlocking(struct resize *resize)
{
    struct flow *const flow = resize->requester.flow;
    struct buffer *const buffer = resize->buffer;
    for (;;) {
        while (buffer->unlocked_users) {
            buffer_sleep_unlocking(buffer);
        }
        TRY(publish_postponed(flow, buffer));
        struct copy *const copy = find_too_short(resize);
        if (!copy) {
            return GPUBUF_OK;
        }
        /* Writes to a shared copy are not followed, so any of its bytes may have a value. */
        if (buffer->shared && !ranges_add(&buffer->written, &copy->extent)) {
            return fail_malloc(flow);
        }
        TRY(lengthen_block_unlocking(resize, copy));
    }
}

/* A window that lies wholly past the end could never be found again. It moves to `removed`. */
static bool forget_tail(const struct resize *resize, struct copy_list *removed)
{
    struct buffer *const buffer = resize->buffer;
    const gpubuf_region tail = region_between(resize->bytes, buffer->storage->bytes);
    if (!ranges_remove(&buffer->written, &tail)) {
        return false;
    }
    struct copy_search search = copies_overlapping(buffer, &tail);
    for (struct copy *copy; (copy = copies_next(&search));) {
        if (copy->extent.offset >= resize->bytes) {
            copy_remove_keeping_work(resize->requester.flow, copy);
            TAILQ_INSERT_TAIL(removed, copy, link);
            continue;
        }
        if (copy_is_whole(copy)) {
            (void)publish_replica(copy, &tail); /* only for the fast path's sake */
        }
        host_copy_may_be_stale(resize->requester.flow, copy);
    }
    whole_again_note_resized(resize->requester.flow, buffer);
    return true;
}

/* New bytes are as if discarded: never written, and so current in every whole copy. */
static void set_size(struct buffer *buffer, size_t bytes)
{
    assert_locked(&buffer->lock);
    assert(!buffer->unlocked_users);
    buffer->storage->bytes = bytes;
    buffer->was_resized = true;
    buffer->only_current_copy = NULL;
    for (size_t index = 0; index < buffer->place_count; index++) {
        if (buffer->whole[index]) {
            buffer->whole[index]->extent = all_of(buffer);
        }
    }
}

/* If one cannot be shortened, its memory comes back when it is spilled or freed. */
static void shorten_blocks_unlocking(struct resize *resize)
{
    struct buffer *const buffer = resize->buffer;
    for (size_t index = 0; index < buffer->place_count; index++) {
        struct copy *const copy = buffer->whole[index];
        if (copy && spare_is_excessive(copy) &&
            (!buffer->shared || ranges_add(&buffer->written, &copy->extent))) {
            (void)relocate_unlocking(&resize->requester, copy, copy->place, resize->bytes,
                                     RELOCATE_IF_FREE);
        }
    }
}

static gpubuf_status shrink_unlocking(struct resize *resize)
{
    struct flow *const flow = resize->requester.flow;
    struct buffer *const buffer = resize->buffer;
    struct copy_list removed = TAILQ_HEAD_INITIALIZER(removed);
    TRY(lengthen_blocks_unlocking(resize)); /* none is too short, so it only waits */
    if (!forget_tail(resize, &removed)) {
        return fail_malloc(flow);
    }
    set_size(buffer, resize->bytes);
    buffer->growing_to = 0;
    if (!TAILQ_EMPTY(&removed)) {
        buffer_drop_lock(buffer);
        copies_free(flow, &removed);
        buffer_retake_lock(buffer);
    }
    shorten_blocks_unlocking(resize);
    return GPUBUF_OK;
}

static gpubuf_status grow_unlocking(struct resize *resize)
{
    struct buffer *const buffer = resize->buffer;
    /* One that has never been used is only being given its first size. */
    buffer->growing_to = buffer->copy_count ? resize->bytes : 0;
    const gpubuf_status status = lengthen_blocks_unlocking(resize);
    if (status == GPUBUF_OK) {
        set_size(buffer, resize->bytes);
    } else {
        buffer->growing_to = 0;
    }
    return status;
}

static gpubuf_status resize_unlocking(struct resize *resize, const struct hold *hold)
{
    const struct buffer *const buffer = resize->buffer;
    if (hold->nested || buffer->fix_count) {
        return resize->requester.flow->services->fail(
            GPUBUF_ERROR_BUSY, "%s",
            hold->nested ? "it is in an open action; end that first"
                         : "it or a view of it has a fixed address; unfix that first");
    }
    if (resize->bytes == buffer->storage->bytes) {
        return GPUBUF_OK;
    }
    return resize->bytes > buffer->storage->bytes ? grow_unlocking(resize)
                                                  : shrink_unlocking(resize);
}

gpubuf_status async_resize(void *self, gpubuf_task *task, size_t bytes)
{
    struct flow *const flow = self;
    TRY(holds_create(flow, task));
    gpubuf_status status = holds_take(flow, task);
    if (status == GPUBUF_OK) {
        const struct hold *const hold = holds_of(flow, task);
        struct resize resize = {
            .requester = {.flow = flow, .context = context_of(flow, task), .task = task},
            .buffer = hold->buffer,
            .bytes = bytes};
        word_lock_take(&hold->buffer->lock);
        status = resize_unlocking(&resize, hold);
        word_lock_drop(&hold->buffer->lock);
    }
    holds_drop(flow, task);
    return status;
}
