/* Fills a fresh copy that is in no buffer by ordinary transfers, and exchanges their memory. */
#include "plugins/flow/async/relocate.h"

#include "plugins/flow/async/copies.h"
#include "plugins/flow/async/hazards.h"
#include "plugins/flow/async/headroom.h"
#include "plugins/flow/async/host_copies.h"
#include "plugins/flow/async/memory_queue.h"
#include "plugins/flow/async/neighbours.h"
#include "plugins/flow/async/spare.h"
#include "plugins/flow/async/spill.h"
#include "plugins/flow/async/unlocking.h"

/* Spills may bring `copy` more bytes meanwhile, so this ends only once it alone is using it. */
static gpubuf_status fill_unlocking(struct requester *requester, struct copy *copy,
                                    struct copy *fresh)
{
    for (;;) {
        while (copy->transfer_count > 1) {
            buffer_sleep_unlocking(copy->buffer);
        }
        struct pieces missing = {0};
        gpubuf_status status =
            plan_current(copy, &missing) && pieces_keep(&missing, &fresh->stale, true)
                ? GPUBUF_OK
                : fail_malloc(requester->flow);
        const bool is_full = !missing.count;
        if (status == GPUBUF_OK && !is_full) {
            requester->plan_is_old = false;
            const struct box all = copy_box(copy);
            status = transfer_unlocking(requester, copy, fresh, &missing, &all);
        }
        pieces_free(&missing);
        if (status != GPUBUF_OK || is_full) {
            return status;
        }
    }
}

#define EXCHANGE(a, b, field)                                                                      \
    do {                                                                                           \
        const __typeof__((a)->field) first = (a)->field;                                           \
        (a)->field = (b)->field;                                                                   \
        (b)->field = first;                                                                        \
    } while (0)

static void set_block(struct flow *flow, struct copy *copy, const gpubuf_block *block)
{
    if (copy_is_spillable(copy)) {
        neighbours_set_block(&flow->devices[copy->place], copy, block);
    } else {
        copy->block = *block;
    }
}

/* Afterwards `fresh` has the old memory, and must be freed. What is stale has not changed. */
static void exchange_memory(struct flow *flow, struct context *context, struct copy *copy,
                            struct copy *fresh)
{
    struct buffer *const buffer = copy->buffer;
    assert(!copy->hold_count && !copy->fix_count && !copy->transfer_count);
    assert(copy->set_aside_for == OBSTACLE_NONE);
    hazards_collect(flow, &copy->hazards, &buffer->reads_of_freed_copies,
                    &buffer->writes_of_freed_copies);
    if (copy->place == GPUBUF_HOST) {
        host_copy_forget(flow, copy);
    } else {
        memory_work_begin(&flow->devices[copy->place]);
    }
    if (fresh->place != GPUBUF_HOST) {
        memory_work_end(&flow->devices[fresh->place], context);
    }
    EXCHANGE(copy, fresh, base);
    EXCHANGE(copy, fresh, hazards);
    EXCHANGE(copy, fresh, origin);
    EXCHANGE(copy, fresh, pageable);
    if (buffer->shared) { /* the place of any other is read without the lock */
        EXCHANGE(copy, fresh, place);
    }
    const gpubuf_block old_block = copy->block;
    set_block(flow, copy, &fresh->block);
    fresh->block = old_block;
    copy->address_given_out = false;
    host_copy_may_be_stale(flow, copy);
    for (size_t index = 0; buffer->migrated && index < buffer->place_count; index++) {
        ranges_clear(&buffer->migrated[index]);
    }
    if (buffer->migrated && copy->place != GPUBUF_HOST) { /* only a hint, so it may fail */
        (void)ranges_add(&buffer->migrated[place_index(copy->place)], &copy->extent);
    }
}

/* Takes `fresh`, and ends the transfer that has kept `copy` in its buffer. */
static gpubuf_status move_into_unlocking(struct requester *requester, struct copy *copy,
                                         struct copy *fresh)
{
    struct buffer *const buffer = copy->buffer;
    copy_begin_transfer(fresh);
    const gpubuf_status status = fill_unlocking(requester, copy, fresh);
    if (status == GPUBUF_OK) {
        copy_end_transfer(requester->flow, requester->context, copy);
        exchange_memory(requester->flow, requester->context, copy, fresh);
    }
    fresh->buffer = NULL;
    buffer_drop_lock(buffer);
    copy_free(requester->flow, requester->context, fresh);
    buffer_retake_lock(buffer);
    if (status != GPUBUF_OK) { /* only now, since the caller goes on with `copy` */
        copy_end_transfer(requester->flow, requester->context, copy);
    }
    return status;
}

/* After an allocation has failed. Whether another could succeed. */
static bool make_room(const struct requester *requester, int place, enum relocation how,
                      struct spill_progress *progress)
{
    if (place == GPUBUF_HOST) {
        return host_copies_free_stale(requester->flow, requester->context, 1);
    }
    struct spill_result result = {0};
    return how != RELOCATE_IF_FREE &&
           spill_one(requester->flow, requester->context, place, progress, &result) == GPUBUF_OK &&
           result.try_again;
}

static gpubuf_status allocate(const struct requester *requester, struct buffer *buffer, int place,
                              size_t bytes, enum relocation how, struct copy **out)
{
    struct flow *const flow = requester->flow;
    size_t spare = how == RELOCATE_EXACTLY ? 0 : spare_at_most(bytes);
    if (place != GPUBUF_HOST && flow->info.kind == GPUBUF_MEMORY_MIRRORED) {
        headroom_before_allocating(flow, place, bytes);
        /* A request that fails costs the pool its cache, so a hopeless one is not made. */
        const size_t free_bytes = spare_free_bytes(flow, place);
        if (how == RELOCATE_IF_FREE && free_bytes < bytes) {
            return GPUBUF_ERROR_OUT_OF_MEMORY;
        }
        spare = min_size(spare, (free_bytes - min_size(free_bytes, bytes)) / 2);
    }
    struct spill_progress progress = {.wanted = bytes};
    gpubuf_status status;
    do {
        status = spare_allocate(flow, requester->context, buffer, place, bytes, spare, out);
        spare = 0;
    } while (status == GPUBUF_ERROR_OUT_OF_MEMORY && make_room(requester, place, how, &progress));
    return status;
}

static gpubuf_status relocate_to_unlocking(struct requester *requester, struct copy *copy,
                                           int place, size_t bytes, enum relocation how,
                                           bool is_pageable)
{
    struct buffer *const buffer = copy->buffer;
    assert(copy_is_whole(copy) && (buffer->shared || place == copy->place));
    const gpubuf_region all = all_of(buffer);
    struct copy *fresh = NULL;
    copy_begin_transfer(copy);
    buffer_drop_lock(buffer);
    const gpubuf_status status =
        is_pageable ? copy_allocate_pageable(requester->flow, buffer, &all, bytes, &fresh)
                    : allocate(requester, buffer, place, bytes, how, &fresh);
    buffer_retake_lock(buffer);
    if (status == GPUBUF_OK) {
        return move_into_unlocking(requester, copy, fresh);
    }
    copy_end_transfer(requester->flow, requester->context, copy);
    return status;
}

gpubuf_status relocate_unlocking(struct requester *requester, struct copy *copy, int place,
                                 size_t bytes, enum relocation how)
{
    return relocate_to_unlocking(requester, copy, place, bytes, how, false);
}

gpubuf_status relocate_to_pageable_unlocking(struct requester *requester, struct copy *copy,
                                             size_t bytes)
{
    return relocate_to_unlocking(requester, copy, GPUBUF_HOST, bytes, RELOCATE_EXACTLY, true);
}

static bool extend(struct flow *flow, gpubuf_block *block, size_t bytes, gpubuf_fence_set *pending)
{
    size_t spare = spare_at_most(bytes);
    if (block->place == GPUBUF_HOST) {
        return copy_extend_block(flow, block, bytes + spare, pending);
    }
    const size_t added = bytes - block->bytes;
    headroom_before_allocating(flow, block->place, added);
    const size_t free_bytes = spare_free_bytes(flow, block->place);
    spare = min_size(spare, (free_bytes - min_size(free_bytes, added)) / 2);
    if (copy_extend_block(flow, block, bytes + spare, pending) ||
        (spare && copy_extend_block(flow, block, bytes, pending))) {
        return true;
    }
    /* With no room for a second block, the pool's cache is cheaper to lose than the copy. */
    if (free_bytes < added || free_bytes >= bytes) {
        return false;
    }
    headroom_trim(flow, block->place);
    return copy_extend_block(flow, block, bytes, pending);
}

bool relocate_in_place_unlocking(struct requester *requester, struct copy *copy, size_t bytes)
{
    struct flow *const flow = requester->flow;
    if (!flow->strategy->ops.extend || copy->origin != FROM_STRATEGY) {
        return false;
    }
    gpubuf_block block = copy->block;
    gpubuf_fence_set pending = {0};
    copy_begin_transfer(copy);
    buffer_drop_lock(copy->buffer);
    const bool is_extended = extend(flow, &block, bytes, &pending);
    buffer_retake_lock(copy->buffer);
    /* While it is set aside for a transfer, its device's sums have the block's old length. */
    while (copy->transfer_count > 1) {
        buffer_sleep_unlocking(copy->buffer);
    }
    copy_end_transfer(flow, requester->context, copy);
    assert(copy->set_aside_for == OBSTACLE_NONE);
    for (uint32_t i = 0; i < pending.count; i++) {
        hazards_append(flow, &copy->hazards,
                       &(struct hazard){region_between(copy->block.bytes, block.bytes),
                                        gpubuf_fences(&pending)[i], true, .is_transfer = true});
    }
    flow->services->fences_clear(&pending);
    set_block(flow, copy, &block);
    return is_extended;
}
