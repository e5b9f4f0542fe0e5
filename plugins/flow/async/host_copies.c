/* How much host memory a buffer gets, and when it gives it back. */
#include "plugins/flow/async/host_copies.h"

#include "plugins/flow/async/copies.h"
#include "plugins/flow/async/plan.h"
#include "plugins/flow/async/publish.h"
#include "plugins/flow/async/spare.h"
#include "plugins/flow/async/unlocking.h"

enum {
    /* Page-locking less than this takes a few milliseconds, which windows would not save. */
    LEAST_BYTES_FOR_WINDOWS = 16 << 20,
    /* A window is whole units, so that a loop over neighbouring elements stays in one. */
    WINDOW_UNIT = 64 << 10,
    /* Once its windows would pass this share of a buffer, more are likely: it gets a whole side. */
    WINDOWS_DIVISOR = 16,
};

struct copy *host_copy_find(const struct buffer *buffer, const gpubuf_region *region)
{
    struct copy_search search = copies_overlapping(buffer, region);
    struct copy *copy = copies_next(&search);
    while (copy && (copy->place != GPUBUF_HOST || !copy_serves(copy, region))) {
        copy = copies_next(&search);
    }
    return copy;
}

static gpubuf_region choose_extent(const struct buffer *buffer, const gpubuf_region *region)
{
    const size_t bytes = buffer->storage->bytes;
    if (buffer->shared || bytes < LEAST_BYTES_FOR_WINDOWS) {
        return all_of(buffer);
    }
    const size_t units_to_end = (region_end(region) + WINDOW_UNIT - 1) / WINDOW_UNIT;
    const gpubuf_region span = region_between(region->offset - region->offset % WINDOW_UNIT,
                                              min_size(units_to_end * WINDOW_UNIT, bytes));
    const size_t most = bytes / WINDOWS_DIVISOR;
    const size_t room = most - min_size(most, buffer->host_window_bytes);
    if (region_size(&span) <= room) {
        return span;
    }
    return region->rows > 1 && region_size(region) <= room ? *region : all_of(buffer);
}

/* Page-locked if that can be had, even at the cost of stale copies; or else pageable. */
static gpubuf_status allocate(struct flow *flow, struct context *context, struct buffer *buffer,
                              const gpubuf_region *extent, size_t growing_to, bool is_shared,
                              struct copy **out)
{
    const size_t spare = growing_to ? spare_at_most(growing_to) : 0;
    gpubuf_status status;
    do {
        status = growing_to
                     ? spare_allocate(flow, context, buffer, GPUBUF_HOST, growing_to, spare, out)
                     : copy_allocate(flow, context, buffer, GPUBUF_HOST, extent, out);
    } while (status == GPUBUF_ERROR_OUT_OF_MEMORY && host_copies_free_stale(flow, context, 1));
    if (status == GPUBUF_OK || status == GPUBUF_ERROR_DEVICE_FAULT || is_shared) {
        return status;
    }
    if (context && context->never_blocks) { /* one that may wait might yet get page-locked memory */
        context->would_block = true;
        return status;
    }
    TRY(copy_allocate_pageable(flow, buffer, extent, growing_to + spare, out));
    flow->services->log(flow->services, GPUBUF_LOG_INFO, "buffer \"%s\" is pageable: %s",
                        buffer->storage->label, flow->services->last_error());
    return GPUBUF_OK;
}

gpubuf_status host_copy_make_unlocking(struct flow *flow, struct context *context,
                                       struct buffer *buffer, const gpubuf_region *region,
                                       struct copy **out)
{
    assert_locked(&buffer->lock);
    while (buffer->making_host_copy) {
        if (context && context->never_blocks) {
            context->would_block = true;
            return GPUBUF_ERROR_BUSY;
        }
        buffer_sleep_unlocking(buffer);
    }
    struct copy *copy = buffer->whole[place_index(GPUBUF_HOST)];
    if (!copy) {
        const gpubuf_region extent = choose_extent(buffer, region);
        const size_t growing_to = extent.bytes == buffer->storage->bytes ? buffer->growing_to : 0;
        const bool is_shared = buffer->shared;
        buffer->making_host_copy = true;
        buffer_drop_lock(buffer);
        const gpubuf_status status =
            allocate(flow, context, buffer, &extent, growing_to, is_shared, &copy);
        buffer_retake_lock(buffer);
        buffer->making_host_copy = false;
        TRY(status);
        (void)copy_add_to_buffer(flow, context, copy); /* cannot fail on the host */
    }
    *out = copy;
    return GPUBUF_OK;
}

static bool may_be_given_back(const struct copy *copy)
{
    return copy->place == GPUBUF_HOST && copy->origin == FROM_STRATEGY && !copy->buffer->shared &&
           !copy->address_given_out;
}

/* `is_linked` changes only under both locks, so either is enough to read it. */
static void set_listed(struct flow *flow, struct copy *copy, bool listed)
{
    assert_locked(&flow->host_lock);
    assert_locked(&copy->buffer->lock);
    if (listed) {
        TAILQ_INSERT_TAIL(&flow->maybe_stale, copy, link);
        flow->maybe_stale_count++;
    } else {
        TAILQ_REMOVE(&flow->maybe_stale, copy, link);
        flow->maybe_stale_count--;
    }
    copy->is_linked = listed;
}

void host_copy_may_be_stale(struct flow *flow, struct copy *copy)
{
    if (!copy->is_linked && may_be_given_back(copy)) {
        mutex_take(&flow->host_lock);
        set_listed(flow, copy, true);
        mutex_drop(&flow->host_lock);
    }
}

void host_copy_forget(struct flow *flow, struct copy *copy)
{
    if (copy->is_linked) {
        mutex_take(&flow->host_lock);
        set_listed(flow, copy, false);
        mutex_drop(&flow->host_lock);
    }
}

/* Takes the first copy off the list, and returns it with its buffer's lock taken; or NULL. */
static struct copy *take_first(struct flow *flow)
{
    for (unsigned round = 0;; round++) {
        mutex_take(&flow->host_lock);
        struct copy *const copy = TAILQ_FIRST(&flow->maybe_stale);
        const bool is_locked = copy && word_lock_try(&copy->buffer->lock);
        if (is_locked) {
            set_listed(flow, copy, false);
        }
        mutex_drop(&flow->host_lock);
        if (!copy || is_locked) {
            return copy;
        }
        back_off(round); /* no buffer stays locked for long */
    }
}

/* Removes the copy from its buffer if it holds nothing current. If it is in use, lists it again. */
static bool remove_if_stale(struct flow *flow, struct copy *copy)
{
    struct buffer *const buffer = copy->buffer;
    struct pieces current = {0};
    const bool is_known = !copy->hold_count && !copy->transfer_count &&
                          publish_postponed(flow, buffer) == GPUBUF_OK &&
                          plan_current(copy, &current);
    const bool is_stale = is_known && !current.count && may_be_given_back(copy);
    pieces_free(&current);
    if (is_stale) {
        copy_remove_keeping_work(flow, copy);
    } else if (!is_known) {
        host_copy_may_be_stale(flow, copy);
    }
    return is_stale;
}

bool host_copies_free_stale(struct flow *flow, struct context *context, size_t most)
{
    mutex_take(&flow->host_lock);
    size_t left = flow->maybe_stale_count;
    mutex_drop(&flow->host_lock);
    size_t freed = 0;
    for (struct copy *copy; left && freed < most && (copy = take_first(flow)); left--) {
        struct buffer *const buffer = copy->buffer;
        const bool is_removed = remove_if_stale(flow, copy);
        word_lock_drop(&buffer->lock);
        if (is_removed) {
            copy_free(flow, context, copy);
            freed++;
        }
    }
    return freed != 0;
}
