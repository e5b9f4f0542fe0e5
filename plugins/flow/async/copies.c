/* Making and freeing copies. */
#include "plugins/flow/async/copies.h"

#include "plugins/flow/async/hazards.h"
#include "plugins/flow/async/lru.h"
#include "plugins/flow/async/unfreed.h"

#include <stdlib.h>

size_t copy_pitch(const struct copy *copy, const gpubuf_region *region)
{
    const gpubuf_region *const extent = &copy->extent;
    if (extent->rows == 1 || region->rows == 1) {
        return region->stride;
    }
    if (region->stride % extent->stride == 0) {
        return region->stride / extent->stride * extent->bytes;
    }
    const gpubuf_region span = region_span(region);
    return region_contains(extent, &span) ? region->stride : 0;
}

bool copy_serves(const struct copy *copy, const gpubuf_region *region)
{
    return region_contains(&copy->extent, region) && copy_pitch(copy, region) != 0;
}

bool copy_is_fixed(const struct copy *copy)
{
    assert_locked(&copy->buffer->lock);
    const struct fix *fix = copy->buffer->fixes;
    while (fix && (fix->copy != copy || fix->undone)) { /* a spill first retires what is undone */
        fix = fix->next;
    }
    return fix != NULL;
}

bool copy_is_held(const struct copy *copy, const gpubuf_task *except)
{
    assert_locked(&copy->buffer->lock);
    const struct hold *hold = copy->buffer->holds;
    while (hold && (hold->copy != copy || hold->task == except)) {
        hold = hold->next;
    }
    return hold != NULL;
}

static void add_resident(struct flow *flow, const struct copy *copy, size_t added, size_t removed)
{
    struct device *const device = &flow->devices[copy->place];
    const size_t change = added - removed;
    const size_t resident = atomic_fetch_add(&device->resident, change) + change;
    device->memory_changes++;
    send_note(flow,
              (gpubuf_note){.kind = GPUBUF_NOTE_RESIDENT, .place = copy->place, .bytes = resident});
}

static gpubuf_status take_block(struct flow *flow, const struct context *context, struct copy *copy)
{
    /* A window keeps its offset's alignment, so that kernels see the same either way. */
    const size_t skew = copy->extent.rows == 1 ? copy->extent.offset % GPUBUF_ALIGNMENT : 0;
    const gpubuf_request request = {
        .bytes = region_size(&copy->extent) + skew,
        .place = copy->place,
        .lane = context->lane->index,
        .timeline = copy->place == context->lane->place ? context->lane->timeline : NULL};
    gpubuf_fence_set pending = {0};
    const gpubuf_status status =
        GPUBUF_STRATEGY_CALL(flow->strategy, alloc, &request, &copy->block, &pending);
    for (uint32_t i = 0; status == GPUBUF_OK && i < pending.count; i++) {
        hazards_append(flow, &copy->hazards,
                       &(struct hazard){copy->extent, gpubuf_fences(&pending)[i], true, true});
    }
    flow->services->fences_clear(&pending);
    if (status == GPUBUF_OK) {
        copy->base = (char *)copy->block.pointer + skew;
        copy->pageable = copy->block.access & GPUBUF_BLOCK_PAGEABLE;
    }
    return status;
}

static gpubuf_status take_host_memory(struct flow *flow, const struct context *context,
                                      struct copy *copy)
{
    const gpubuf_status status = take_block(flow, context, copy);
    if (status == GPUBUF_OK || status == GPUBUF_ERROR_DEVICE_FAULT || copy->buffer->shared) {
        return status;
    }
    void *memory = NULL;
    if (posix_memalign(&memory, GPUBUF_ALIGNMENT, copy->extent.bytes) != 0) {
        return flow->services->fail(GPUBUF_ERROR_OUT_OF_MEMORY,
                                    "out of host memory for the %zu bytes of buffer \"%s\"",
                                    copy->extent.bytes, copy->buffer->storage->label);
    }
    flow->services->log(flow->services, GPUBUF_LOG_INFO, "buffer \"%s\" is pageable: %s",
                        copy->buffer->storage->label, flow->services->last_error());
    copy->base = memory;
    copy->origin = FROM_MALLOC;
    copy->pageable = true;
    return GPUBUF_OK;
}

static gpubuf_status take_device_memory(struct flow *flow, const struct context *context,
                                        struct copy *copy)
{
    struct device *const device = &flow->devices[copy->place];
    device->in_transit++;
    const gpubuf_status status = take_block(flow, context, copy);
    if (status == GPUBUF_OK) {
        copy->lru_index = IN_TRANSIT;
        add_resident(flow, copy, copy->block.bytes, 0);
    } else {
        device->in_transit--;
    }
    return status;
}

static struct copy *new_copy(struct buffer *buffer, int place, const gpubuf_region *extent)
{
    struct copy *const copy = malloc(sizeof *copy);
    if (copy) {
        *copy = (struct copy){
            .extent = *extent, .buffer = buffer, .place = place, .lru_index = NOT_IN_LRU};
    }
    return copy;
}

void copy_delete(const struct flow *flow, struct copy *copy)
{
    flow->services->fences_clear(&copy->hazards.unlisted);
    ranges_clear(&copy->stale);
    free(copy->hazards.items);
    free(copy);
}

gpubuf_status copy_allocate(struct flow *flow, struct context *context, struct buffer *buffer,
                            int place, const gpubuf_region *extent, struct copy **out)
{
    const gpubuf_region all = all_of(buffer);
    struct copy *const copy = new_copy(buffer, place, extent);
    if (!copy || !ranges_add(&copy->stale, &all)) {
        free(copy);
        return fail_malloc(flow);
    }
    const gpubuf_status status = place == GPUBUF_HOST ? take_host_memory(flow, context, copy)
                                                      : take_device_memory(flow, context, copy);
    if (status != GPUBUF_OK) {
        copy_delete(flow, copy);
        return status;
    }
    *out = copy;
    return GPUBUF_OK;
}

gpubuf_status copy_of_wrapped(struct flow *flow, struct buffer *buffer,
                              const gpubuf_wrapped *wrapped, struct copy **out)
{
    const gpubuf_region all = all_of(buffer);
    struct copy *const copy = new_copy(buffer, wrapped->place, &all);
    if (!copy) {
        return fail_malloc(flow);
    }
    copy->base = wrapped->data;
    copy->origin = FROM_CALLER;
    copy->pageable = wrapped->place == GPUBUF_HOST && !(wrapped->flags & GPUBUF_WRAP_PAGE_LOCKED);
    hazards_append(flow, &copy->hazards, &(struct hazard){all, wrapped->fence, true, true});
    *out = copy;
    return GPUBUF_OK;
}

gpubuf_status copy_add_to_buffer(struct flow *flow, struct context *context, struct copy *copy)
{
    assert_locked(&copy->buffer->lock);
    const uint32_t both_sides = GPUBUF_BLOCK_HOST | GPUBUF_BLOCK_DEVICE;
    struct buffer *const buffer = copy->buffer;
    const bool whole = copy_is_whole(copy);
    if (!buffer->copies && whole && (copy->block.access & both_sides) == both_sides) {
        buffer->shared = true;
    }
    if (copy_is_spillable(copy)) {
        if (!lru_insert(flow, context, copy)) {
            copy_free(flow, context->lane->index, copy);
            return fail_malloc(flow);
        }
    } else if (copy->lru_index == IN_TRANSIT) {
        copy->lru_index = NOT_IN_LRU;
        flow->devices[copy->place].in_transit--;
    }
    buffer->last_context_index = context ? context->lane->index : 0;
    copy->next = buffer->copies;
    buffer->copies = copy;
    if (buffer->shared) {
        ranges_clear(&copy->stale);
        for (size_t index = 0; index < place_count(flow); index++) {
            buffer->whole[index] = copy;
        }
    } else if (whole) {
        buffer->whole[place_index(copy->place)] = copy;
    } else {
        buffer->window_count++;
        buffer->prefers_windows = true;
        choose_path(buffer);
    }
    return GPUBUF_OK;
}

static void remove_from_buffer(const struct flow *flow, struct copy *copy)
{
    struct buffer *const buffer = copy->buffer;
    buffer->only_current_copy = NULL;
    for (struct copy **link = &buffer->copies; *link; link = &(*link)->next) {
        if (*link == copy) {
            *link = copy->next;
            buffer->window_count -= !copy_is_whole(copy);
            choose_path(buffer);
            break;
        }
    }
    for (size_t index = 0; index < place_count(flow); index++) {
        if (buffer->whole[index] == copy) {
            buffer->whole[index] = NULL;
        }
    }
}

static void free_block(struct flow *flow, uint32_t context_index, struct copy *copy)
{
    if (copy->place != GPUBUF_HOST) {
        lru_remove(flow, copy);
    }
    gpubuf_fence_set pending = {0};
    hazards_collect(flow, &copy->hazards, &pending);
    GPUBUF_STRATEGY_CALL(flow->strategy, free, &copy->block, context_index, gpubuf_fences(&pending),
                         pending.count);
    flow->services->fences_clear(&pending);
    if (copy->place != GPUBUF_HOST) {
        add_resident(flow, copy, 0, copy->block.bytes);
        flow->devices[copy->place].in_transit--;
    }
}

void copy_free(struct flow *flow, uint32_t context_index, struct copy *copy)
{
    assert_locked(&copy->buffer->lock);
    remove_from_buffer(flow, copy);
    switch (copy->origin) {
    case FROM_STRATEGY:
        free_block(flow, context_index, copy);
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

gpubuf_status copy_on_host(struct flow *flow, struct context *context, struct buffer *buffer,
                           struct copy **out)
{
    assert_locked(&buffer->lock);
    if (!buffer->whole[place_index(GPUBUF_HOST)]) {
        const gpubuf_region all = all_of(buffer);
        struct copy *copy = NULL;
        TRY(copy_allocate(flow, context, buffer, GPUBUF_HOST, &all, &copy));
        TRY(copy_add_to_buffer(flow, context, copy));
    }
    *out = buffer->whole[place_index(GPUBUF_HOST)];
    return GPUBUF_OK;
}
