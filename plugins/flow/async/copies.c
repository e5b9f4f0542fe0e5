/* The life of a copy. */
#include "plugins/flow/async/copies.h"

#include "common/size_text.h"
#include "plugins/flow/async/guess.h"
#include "plugins/flow/async/hazards.h"
#include "plugins/flow/async/host_copies.h"
#include "plugins/flow/async/lru.h"
#include "plugins/flow/async/memory_queue.h"
#include "plugins/flow/async/unfreed.h"
#include "plugins/flow/async/victim.h"
#include "plugins/flow/async/whole_again.h"

#include <stdlib.h>

static size_t pitch_in(const gpubuf_region *extent, const gpubuf_region *region)
{
    if (extent->rows == 1 || region->rows == 1) {
        return region->stride;
    }
    if (region->stride % extent->stride == 0) {
        return region->stride / extent->stride * extent->bytes;
    }
    const gpubuf_region span = region_span(region);
    return region_contains(extent, &span) ? region->stride : 0;
}

size_t copy_pitch(const struct copy *copy, const gpubuf_region *region)
{
    const struct box *const box = &copy->box;
    if (!box->planes || region->rows == 1) {
        return pitch_in(&copy->extent, region);
    }
    if (region->stride % box->stride == 0) {
        return region->stride / box->stride * region_size(&box->plane);
    }
    const gpubuf_region plane = box_plane(box, (region->offset - box->plane.offset) / box->stride);
    return region_end(region) <= region_end(&plane) ? pitch_in(&plane, region) : 0;
}

bool copy_serves(const struct copy *copy, const gpubuf_region *region)
{
    const struct box wanted = box_of(region);
    return (copy->box.planes ? box_contains(&copy->box, &wanted)
                             : region_contains(&copy->extent, region)) &&
           copy_pitch(copy, region) != 0;
}

bool copy_serves_box(const struct copy *copy, const struct box *box)
{
    if (box->planes == 1) {
        return copy_serves(copy, &box->plane);
    }
    const struct box room = copy_box(copy);
    const size_t pitch = box_contains(&room, box) ? copy_pitch(copy, &box->plane) : 0;
    /* Each plane lies as the first does, if the copy has no gaps or they recur with the planes. */
    const size_t period = room.planes > 1 ? room.stride : room.plane.stride;
    if (!pitch || room.plane.rows == 1 || box->stride % period == 0) {
        return pitch != 0;
    }
    const size_t first = copy_position(copy, box->plane.offset);
    const size_t plane_pitch = copy_position(copy, box->plane.offset + box->stride) - first;
    for (size_t index = 1; index < box->planes; index++) {
        const gpubuf_region plane = box_plane(box, index);
        if (copy_pitch(copy, &plane) != pitch ||
            copy_position(copy, plane.offset) != first + index * plane_pitch) {
            return false;
        }
    }
    return true;
}

/* Every byte is stale, unless the memory is the caller's. NULL if malloc fails. */
static struct copy *new_copy(struct buffer *buffer, int place, const gpubuf_region *extent,
                             enum copy_origin origin)
{
    struct copy *const copy = malloc(sizeof *copy);
    if (!copy) {
        return NULL;
    }
    *copy = (struct copy){.extent = *extent, .buffer = buffer, .place = place, .origin = origin};
    copy->is_whole = extent->bytes == buffer->storage->bytes;
    /* A window is stale past the buffer's end too, so that growing need not tell it. */
    const gpubuf_region all = copy->is_whole ? *extent : region_between(0, PTRDIFF_MAX);
    if (origin != FROM_CALLER && !ranges_add(&copy->stale, &all)) {
        free(copy);
        return NULL;
    }
    return copy;
}

void copy_delete(const struct flow *flow, struct copy *copy)
{
    hazards_clear(flow, &copy->hazards);
    ranges_clear(&copy->stale);
    free(copy);
}

static void change_resident(struct flow *flow, int device, size_t added, size_t removed)
{
    const size_t change = added - removed;
    const size_t resident = atomic_fetch_add(&flow->devices[device].resident, change) + change;
    send_note(flow,
              (gpubuf_note){.kind = GPUBUF_NOTE_RESIDENT, .place = device, .bytes = resident});
}

/* A window keeps its offset's alignment, so that kernels see the same either way. */
static size_t bytes_before_base(const gpubuf_region *extent)
{
    return extent->rows == 1 ? extent->offset % GPUBUF_ALIGNMENT : 0;
}

static uint64_t request_flags(const struct flow *flow, const struct context *context, int place)
{
    /* A guess has its buffer meanwhile, so on the worker too it waits for no kernel to get room. */
    if (context && (context->never_blocks || (context->guesses && place != GPUBUF_HOST))) {
        return GPUBUF_REQUEST_NO_WAIT;
    }
    /* Mapped memory is never spilled, so no later try could find more room. */
    const bool is_last = place == GPUBUF_HOST ? flow->info.kind == GPUBUF_MEMORY_MAPPED
                                              : context && context->is_last_try;
    return is_last ? GPUBUF_REQUEST_LAST_TRY : 0;
}

static gpubuf_status take_block(struct flow *flow, const struct context *context, struct copy *copy,
                                size_t least_bytes)
{
    const gpubuf_lane *const lane = context ? context->lane : NULL;
    const size_t slot_bytes = context && copy->place != GPUBUF_HOST ? context->slot_bytes : 0;
    const gpubuf_request request = {
        .bytes = max_size(bytes_before_base(&copy->extent) + copy_size(copy),
                          max_size(slot_bytes, least_bytes)),
        .flags = request_flags(flow, context, copy->place),
        .place = copy->place,
        .lane = lane ? lane->index : 0,
        .timeline = lane && lane->place == copy->place ? lane->timeline : NULL};
    gpubuf_fence_set pending = {0};
    const gpubuf_status status =
        GPUBUF_STRATEGY_CALL(flow->strategy, alloc, &request, &copy->block, &pending);
    /* The buffer may grow into the rest of a whole copy's block. */
    const gpubuf_region reused = copy->is_whole ? region_between(0, request.bytes) : copy->extent;
    for (uint32_t i = 0; status == GPUBUF_OK && i < pending.count; i++) {
        hazards_append(
            flow, &copy->hazards,
            &(struct hazard){reused, gpubuf_fences(&pending)[i], true, .is_transfer = true});
    }
    flow->services->fences_clear(&pending);
    TRY(status);
    copy->base = (char *)copy->block.pointer + bytes_before_base(&copy->extent);
    copy->pageable = copy->block.access & GPUBUF_BLOCK_PAGEABLE;
    return GPUBUF_OK;
}

/* The work that it begins on the device ends when the copy is added to its buffer, or freed. */
static gpubuf_status take_device_block(struct flow *flow, struct context *context,
                                       struct copy *copy, size_t least_bytes)
{
    struct device *const device = &flow->devices[copy->place];
    memory_work_begin(device);
    const gpubuf_status status = take_block(flow, context, copy, least_bytes);
    if (status == GPUBUF_OK) {
        change_resident(flow, copy->place, copy->block.bytes, 0);
    } else {
        memory_work_end(device, context);
    }
    return status;
}

gpubuf_status copy_allocate(struct flow *flow, struct context *context, struct buffer *buffer,
                            int place, const gpubuf_region *extent, struct copy **out)
{
    const struct box box = box_of(extent);
    return copy_allocate_at_least(flow, context, buffer, place, &box, 0, out);
}

gpubuf_status copy_allocate_at_least(struct flow *flow, struct context *context,
                                     struct buffer *buffer, int place, const struct box *extent,
                                     size_t least_bytes, struct copy **out)
{
    assert_no_locks_held();
    const gpubuf_region bounds = box_bounds(extent);
    struct copy *const copy = new_copy(buffer, place, &bounds, FROM_STRATEGY);
    if (!copy) {
        return fail_malloc(flow);
    }
    /* Planes that touch may have all of the buffer as their bounds, and then get all of it. */
    if (extent->planes > 1 && !copy->is_whole) {
        assert(place != GPUBUF_HOST);
        copy->box = *extent;
    }
    const gpubuf_status status = place == GPUBUF_HOST
                                     ? take_block(flow, context, copy, least_bytes)
                                     : take_device_block(flow, context, copy, least_bytes);
    if (status != GPUBUF_OK) {
        copy_delete(flow, copy);
        return status;
    }
    *out = copy;
    return GPUBUF_OK;
}

bool copy_extend_block(struct flow *flow, gpubuf_block *block, size_t bytes,
                       gpubuf_fence_set *pending)
{
    assert_no_locks_held();
    const size_t added = bytes - block->bytes;
    const bool is_extended = GPUBUF_STRATEGY_CALL(flow->strategy, extend, block, bytes, pending);
    if (is_extended && block->place != GPUBUF_HOST) {
        change_resident(flow, block->place, added, 0);
    }
    return is_extended;
}

gpubuf_status copy_allocate_pageable(struct flow *flow, struct buffer *buffer,
                                     const gpubuf_region *extent, size_t least_bytes,
                                     struct copy **out)
{
    assert(bytes_before_base(extent) == 0);
    struct copy *const copy = new_copy(buffer, GPUBUF_HOST, extent, FROM_MALLOC);
    if (!copy) {
        return fail_malloc(flow);
    }
    void *memory = NULL;
    copy->block.bytes = max_size(region_size(extent), least_bytes);
    if (posix_memalign(&memory, GPUBUF_ALIGNMENT, copy->block.bytes) != 0) {
        copy_delete(flow, copy);
        return flow->services->fail(GPUBUF_ERROR_OUT_OF_MEMORY,
                                    "out of host memory for the %s of buffer \"%s\"",
                                    size_text(region_size(extent)).text, buffer->storage->label);
    }
    copy->base = memory;
    copy->pageable = true;
    *out = copy;
    return GPUBUF_OK;
}

gpubuf_status copy_of_wrapped(struct flow *flow, struct buffer *buffer,
                              const gpubuf_wrapped *wrapped, struct copy **out)
{
    const gpubuf_region all = all_of(buffer);
    struct copy *const copy = new_copy(buffer, wrapped->place, &all, FROM_CALLER);
    if (!copy) {
        return fail_malloc(flow);
    }
    copy->base = wrapped->data;
    copy->pageable = wrapped->place == GPUBUF_HOST && !(wrapped->flags & GPUBUF_WRAP_PAGE_LOCKED);
    hazards_append(flow, &copy->hazards,
                   &(struct hazard){all, wrapped->fence, true, .is_transfer = true});
    *out = copy;
    return GPUBUF_OK;
}

static bool is_device_block(const struct copy *copy)
{
    return copy->place != GPUBUF_HOST && copy->origin == FROM_STRATEGY;
}

static bool is_device_window(const struct copy *copy)
{
    return copy->place != GPUBUF_HOST && !copy_is_whole(copy);
}

static void set_idle(struct copy *window, bool idle)
{
    struct buffer *const buffer = window->buffer;
    if (idle && !window->is_linked) {
        TAILQ_INSERT_TAIL(&buffer->idle_windows, window, link);
        buffer->idle_window_count++;
    } else if (!idle && window->is_linked) {
        TAILQ_REMOVE(&buffer->idle_windows, window, link);
        buffer->idle_window_count--;
    }
    window->is_linked = idle;
}

bool copy_add_to_buffer(struct flow *flow, struct context *context, struct copy *copy)
{
    const uint32_t both_sides = GPUBUF_BLOCK_HOST | GPUBUF_BLOCK_DEVICE;
    struct buffer *const buffer = copy->buffer;
    assert_locked(&buffer->lock);
    const bool whole = copy_is_whole(copy);
    if (!buffer->copy_count && whole && (copy->block.access & both_sides) == both_sides) {
        buffer->shared = true;
    }
    if (copy_is_spillable(copy)) {
        if (!lru_add(flow, context, copy)) {
            return false;
        }
    } else if (is_device_block(copy)) {
        memory_work_end(&flow->devices[copy->place], context);
    }
    buffer->last_context_index = context ? context->lane->index : 0;
    buffer->copy_count++;
    if (buffer->shared) {
        ranges_clear(&copy->stale);
        for (size_t index = 0; index < buffer->place_count; index++) {
            buffer->whole[index] = copy;
        }
    } else if (whole) {
        assert(!buffer->whole[place_index(copy->place)]);
        buffer->whole[place_index(copy->place)] = copy;
    } else {
        region_index_add(&buffer->windows, &copy->among_windows, 0, &copy->extent);
        if (copy->place == GPUBUF_HOST) {
            buffer->host_window_bytes += region_size(&copy->extent);
        } else {
            buffer->device_window_count++;
            choose_path(buffer);
        }
    }
    if (copy->place != GPUBUF_HOST) {
        whole_again_note_added(flow, copy);
    }
    host_copy_may_be_stale(flow, copy);
    return true;
}

void copy_remove_from_buffer(struct flow *flow, struct copy *copy)
{
    struct buffer *const buffer = copy->buffer;
    assert_locked(&buffer->lock);
    assert(!copy->hold_count && !copy->fix_count && !copy->transfer_count);
    if (is_device_block(copy)) {
        memory_work_begin(&flow->devices[copy->place]);
    }
    if (copy_is_spillable(copy)) {
        guess_settle(flow, copy, BYTES_FETCHED_AHEAD_WASTED);
        lru_remove(flow, copy);
    }
    if (copy->place == GPUBUF_HOST) {
        host_copy_forget(flow, copy);
    }
    if (is_device_window(copy)) {
        set_idle(copy, false);
        buffer->device_window_count--;
        whole_again_note_removed(copy);
    } else if (!copy_is_whole(copy)) {
        buffer->host_window_bytes -= region_size(&copy->extent);
    }
    if (!copy_is_whole(copy)) {
        region_index_remove(&buffer->windows, &copy->among_windows);
    }
    for (size_t index = 0; index < buffer->place_count; index++) {
        if (buffer->whole[index] == copy) {
            buffer->whole[index] = NULL;
        }
    }
    buffer->copy_count--;
    buffer->only_current_copy = NULL;
    choose_path(buffer);
    copy->last_context_index = buffer->last_context_index;
    copy->buffer = NULL; /* which may now be freed first */
}

void copy_remove_keeping_work(struct flow *flow, struct copy *copy)
{
    struct buffer *const buffer = copy->buffer;
    hazards_collect(flow, &copy->hazards, &buffer->reads_of_freed_copies,
                    &buffer->writes_of_freed_copies);
    copy_remove_from_buffer(flow, copy);
}

static void free_block(struct flow *flow, struct context *context, struct copy *copy)
{
    gpubuf_fence_set pending = {0};
    hazards_collect(flow, &copy->hazards, &pending, &pending);
    GPUBUF_STRATEGY_CALL(flow->strategy, free, &copy->block,
                         context ? context->lane->index : copy->last_context_index,
                         gpubuf_fences(&pending), pending.count);
    flow->services->fences_clear(&pending);
    if (copy->place != GPUBUF_HOST) {
        change_resident(flow, copy->place, 0, copy->block.bytes);
        memory_work_end(&flow->devices[copy->place], context);
    }
}

void copy_free(struct flow *flow, struct context *context, struct copy *copy)
{
    assert_no_locks_held();
    switch (copy->origin) {
    case FROM_STRATEGY:
        free_block(flow, context, copy);
        break;
    case FROM_MALLOC:
        if (hazards_finish(flow, &copy->hazards) != GPUBUF_OK) {
            unfreed_add(flow, copy);
            return;
        }
        free(copy->base);
        break;
    case FROM_CALLER:
        /* The core has waited already, and keeps the buffer if it cannot. */
        (void)hazards_finish(flow, &copy->hazards);
        break;
    }
    copy_delete(flow, copy);
}

void copies_free(struct flow *flow, const struct copy_list *removed)
{
    for (struct copy *copy = TAILQ_FIRST(removed), *next; copy; copy = next) {
        next = TAILQ_NEXT(copy, link);
        copy_free(flow, NULL, copy);
    }
}

void copy_users_changed(struct flow *flow, struct context *context, struct copy *copy)
{
    assert_locked(&copy->buffer->lock);
    if (is_device_window(copy)) {
        set_idle(copy, !copy->hold_count && !copy->fix_count);
    }
    if (copy->set_aside_for != OBSTACLE_NONE) {
        victim_reconsider(flow, context, copy);
    }
}

void copy_begin_transfer(struct copy *copy)
{
    assert_locked(&copy->buffer->lock);
    copy->transfer_count++;
}

void copy_end_transfer(struct flow *flow, struct context *context, struct copy *copy)
{
    assert_locked(&copy->buffer->lock);
    copy->transfer_count--;
    sleepers_wake(&copy->buffer->sleepers);
    copy_users_changed(flow, context, copy);
}
