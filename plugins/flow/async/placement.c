/* Finding or making the copies for one task's holds. */
#include "plugins/flow/async/placement.h"

#include "plugins/flow/async/copies.h"
#include "plugins/flow/async/growing.h"
#include "plugins/flow/async/headroom.h"
#include "plugins/flow/async/holds.h"
#include "plugins/flow/async/host_copies.h"
#include "plugins/flow/async/merge.h"
#include "plugins/flow/async/room.h"
#include "plugins/flow/async/spare.h"
#include "plugins/flow/async/spill.h"
#include "plugins/flow/async/unlocking.h"
#include "plugins/flow/async/watch.h"
#include "plugins/flow/async/whole_again.h"
#include "plugins/flow/async/windows.h"

/*
 * Part of a buffer that is at most this share of the device brings all of it, even by spilling:
 * that costs little room, and keeps the buffer on the fast path.
 */
enum {
    SMALL_BUFFER_DIVISOR = 8
};

static size_t add_saturating(size_t a, size_t b)
{
    return a > SIZE_MAX - b ? SIZE_MAX : a + b;
}

static bool is_group_without_copy(const struct hold *hold)
{
    return hold->group == hold && windows_group_lacks_copy(hold);
}

static void give_to_group(const struct placement *placement, struct hold *group, struct copy *copy)
{
    for (struct hold *hold = group; hold; hold = hold->next_in_group) {
        if (!hold->copy) {
            hold_set_copy(placement->flow, placement->context, hold, copy);
        }
    }
}

/* The whole copy, if there is one and no other could be better. */
static struct copy *obvious_copy(const struct placement *placement, const struct buffer *buffer)
{
    const int place = placement->task->lane->place;
    const bool has_rival = place == GPUBUF_HOST
                               ? buffer->host_window_bytes != 0
                               : buffer->device_window_count || placement->effort == TIGHTLY;
    return buffer->shared || !has_rival ? buffer->whole[place_index(place)] : NULL;
}

/* Whether there was a copy for the group. */
static bool use_existing_copy(struct placement *placement, struct hold *group)
{
    const bool tight = placement->effort == TIGHTLY;
    struct copy *copy = obvious_copy(placement, group->buffer);
    if (!copy) {
        copy = windows_find(group, placement->task->lane->place, tight);
    }
    if (copy) {
        placement->shared_oversized_copy |= tight && copy_is_oversized(copy, &group->window);
        give_to_group(placement, group, copy);
    }
    return copy != NULL;
}

/* Whether every hold on the buffer now has a copy. If not, they have been grouped. */
static bool use_existing_copies(struct placement *placement, struct hold *first)
{
    assert_locked(&first->buffer->lock);
    struct copy *const obvious = obvious_copy(placement, first->buffer);
    if (!obvious) {
        windows_group(first);
    }
    bool all = true;
    for (struct hold *hold = first; hold; hold = hold->next_on_buffer) {
        if (obvious && !hold->copy) {
            hold_set_copy(placement->flow, placement->context, hold, obvious);
        } else if (!obvious && is_group_without_copy(hold)) {
            all = use_existing_copy(placement, hold) && all;
        }
    }
    return all;
}

static size_t size_of_buffers(struct placement *placement)
{
    if (!placement->buffer_bytes) {
        for (struct hold *first = holds_first_on_buffer(holds_of(placement->flow, placement->task));
             first; first = holds_first_on_buffer(first->sibling)) {
            placement->buffer_bytes =
                add_saturating(placement->buffer_bytes, first->buffer->storage->bytes);
        }
    }
    return placement->buffer_bytes;
}

/* The default device, unless the program uses only others: allocating there would start it. */
static int some_used_device(const struct flow *flow)
{
    const int preferred = flow->services->default_device(flow->services);
    for (int i = 0; i < flow->info.device_count; i++) {
        const int device = (preferred + i) % flow->info.device_count;
        if (flow->devices[device].is_used) {
            return device;
        }
    }
    return preferred;
}

/* Where a new copy for the buffer goes. Memory that both sides share has a place of its own. */
static int choose_place(const struct placement *placement, const struct buffer *buffer)
{
    const struct flow *const flow = placement->flow;
    const int place = placement->task->lane->place;
    if (!buffer->shared) {
        return place;
    }
    if (flow->info.kind != GPUBUF_MEMORY_MANAGED) {
        return GPUBUF_HOST;
    }
    return place == GPUBUF_HOST ? some_used_device(flow) : place;
}

static bool takes_window(struct placement *placement, const struct hold *group, int device,
                         size_t capacity)
{
    const struct buffer *const buffer = group->buffer;
    if (placement->effort == TIGHTLY || size_of_buffers(placement) > capacity) {
        return true;
    }
    return !whole_again_is_smaller(buffer, device, box_size(&group->window)) &&
           (buffer->device_windows[device].are_preferred ||
            (placement->effort == BY_SPILLING &&
             buffer->storage->bytes > capacity / SMALL_BUFFER_DIVISOR));
}

/* Half of the room that the task's operands leave, so that spare seldom causes a spill. */
static size_t most_spare(struct placement *placement, int device)
{
    if (placement->effort == TIGHTLY) {
        return 0;
    }
    if (!placement->operand_bytes) {
        for (const struct hold *hold = holds_of(placement->flow, placement->task); hold;
             hold = hold->sibling) {
            placement->operand_bytes = add_saturating(placement->operand_bytes, hold_size(hold));
        }
    }
    const size_t room = room_for_copies(placement->flow, device);
    return (room - min_size(room, placement->operand_bytes)) / 2;
}

/* Whether a new device copy for the group is of the whole buffer, or a window, and how large. */
static gpubuf_status choose_extent_unlocking(struct placement *placement, const struct hold *group,
                                             int device, struct window_choice *out)
{
    struct buffer *const buffer = group->buffer;
    const size_t bytes = buffer->storage->bytes;
    size_t capacity = placement->flow->devices[device].capacity;
    const bool has_choice = !buffer->shared && box_size(&group->window) != bytes;
    if (has_choice && !capacity) {
        buffer_drop_lock(buffer);
        const gpubuf_status status = room_capacity(placement->flow, device, &capacity);
        buffer_retake_lock(buffer);
        TRY(status);
    }
    if (!has_choice || !takes_window(placement, group, device, capacity)) {
        *out = (struct window_choice){.extent = box_of_all(buffer)};
        return GPUBUF_OK;
    }
    const struct copy *const last = growing_find_last(buffer, device, &group->window);
    if (last) {
        *out = growing_choose(last, &group->window, most_spare(placement, device));
    }
    if (!last || !windows_would_serve(&out->extent, group)) {
        *out = (struct window_choice){.extent = group->window};
    }
    return GPUBUF_OK;
}

bool placement_spilling_causes_window(struct placement *placement, size_t capacity)
{
    bool found = false;
    for (const struct hold *hold = holds_of(placement->flow, placement->task); hold && !found;
         hold = hold->sibling) {
        struct buffer *const buffer = hold->buffer;
        const size_t bytes = buffer->storage->bytes;
        if (hold_size(hold) < bytes && bytes > capacity / SMALL_BUFFER_DIVISOR) {
            word_lock_take(&buffer->lock);
            found = !buffer->whole[place_index(placement->device)] &&
                    !buffer->device_windows[placement->device].are_preferred;
            word_lock_drop(&buffer->lock);
        }
    }
    return found && size_of_buffers(placement) <= capacity;
}

/* The length of the block for a growing buffer's whole copy. */
static size_t with_spare(struct placement *placement, int device, size_t bytes)
{
    return placement->effort == TIGHTLY
               ? bytes
               : bytes + spare_for_action(placement->flow, device, bytes,
                                          size_of_buffers(placement),
                                          placement->effort != WITH_FREE_MEMORY);
}

/* Allocates a device copy, spilling for it if the effort allows. */
static gpubuf_status allocate(struct placement *placement, struct buffer *buffer, int device,
                              const struct box *extent, size_t least_bytes, struct copy **out)
{
    struct flow *const flow = placement->flow;
    struct context *const context = placement->context;
    headroom_before_allocating(flow, device, box_size(extent));
    for (struct spill_progress progress = {.wanted = box_size(extent)};;) {
        context->is_last_try = placement->effort == TIGHTLY;
        const gpubuf_status status =
            copy_allocate_at_least(flow, context, buffer, device, extent, least_bytes, out);
        const bool met_capture = context->is_last_try && status == GPUBUF_ERROR_CAPTURING;
        context->is_last_try = false;
        if (status != GPUBUF_ERROR_OUT_OF_MEMORY && !met_capture) {
            if (status == GPUBUF_OK) {
                headroom_note_taken(flow, device, 0);
            }
            return status;
        }
        /* Later requests could take what it spills for ever, unless they queue behind it. */
        if (progress.bytes >= progress.wanted &&
            memory_was_disturbed(&flow->devices[device], &context->waiter)) {
            memory_queue_join(flow, &flow->devices[device], &context->waiter);
        }
        struct spill_result result = {0};
        if (placement->effort >= BY_SPILLING) {
            watch_shortage(flow, device, box_size(extent));
            TRY(spill_one(flow, context, device, &progress, &result));
        } else if (placement->effort == WITH_HEADROOM) {
            result.try_again = headroom_give_up(flow, context, device);
        }
        if (!result.try_again) {
            placement->is_short = true;
            placement->device = device;
            placement->met_capture = met_capture || result.met_capture;
            return GPUBUF_ERROR_OUT_OF_MEMORY;
        }
    }
}

/* Another thread may make a copy meanwhile, and the caller then looks again. */
static gpubuf_status make_device_copy_unlocking(struct placement *placement, struct hold *group,
                                                int device)
{
    struct flow *const flow = placement->flow;
    struct buffer *const buffer = group->buffer;
    struct window_choice choice;
    struct copy *copy = NULL;
    TRY(choose_extent_unlocking(placement, group, device, &choice));
    const struct box extent = choice.extent;
    const bool grows = buffer->growing_to && box_size(&extent) == buffer->storage->bytes;
    buffer_drop_lock(buffer);
    const size_t least_bytes = grows ? with_spare(placement, device, box_size(&extent)) : 0;
    const gpubuf_status status = allocate(placement, buffer, device, &extent, least_bytes, &copy);
    buffer_retake_lock(buffer);
    TRY(status);
    if (grows) {
        buffer->growing_to = 0; /* unless it grows again, its next copy has no spare */
    }
    const bool is_needless = use_existing_copy(placement, group) ||
                             (copy_is_whole(copy) && buffer->whole[place_index(device)]);
    if (!is_needless && copy_add_to_buffer(flow, placement->context, copy)) {
        give_to_group(placement, group, copy);
        copy->times_outgrown = choice.times_outgrown;
        if (buffer->device_windows[device].bytes && (copy_is_whole(copy) || choice.has_spare)) {
            merge_windows_unlocking(flow, placement->context, copy);
        }
        return copy_is_whole(copy) ? GPUBUF_OK
                                   : spill_excess_window_unlocking(flow, placement->context, copy);
    }
    buffer_drop_lock(buffer);
    copy_free(flow, placement->context, copy);
    buffer_retake_lock(buffer);
    return is_needless ? GPUBUF_OK : fail_malloc(flow);
}

static gpubuf_status place_group_unlocking(struct placement *placement, struct hold *group)
{
    struct buffer *const buffer = group->buffer;
    while (windows_group_lacks_copy(group) && !use_existing_copy(placement, group)) {
        const int place = choose_place(placement, buffer);
        if (place != GPUBUF_HOST) {
            TRY(make_device_copy_unlocking(placement, group, place));
            continue;
        }
        const gpubuf_region region = placement->task->flags & GPUBUF_TASK_FIXES
                                         ? all_of(buffer)
                                         : box_bounds(&group->window);
        struct copy *copy = NULL;
        TRY(host_copy_make_unlocking(placement->flow, placement->context, buffer, &region, &copy));
        give_to_group(placement, group, copy);
    }
    return GPUBUF_OK;
}

static gpubuf_status make_missing_copies(struct placement *placement)
{
    for (struct hold *hold = holds_of(placement->flow, placement->task); hold;
         hold = hold->sibling) {
        if (is_group_without_copy(hold)) {
            word_lock_take(&hold->buffer->lock);
            const gpubuf_status status = place_group_unlocking(placement, hold);
            word_lock_drop(&hold->buffer->lock);
            TRY(status);
        }
    }
    return GPUBUF_OK;
}

static void take_copies_back(const struct placement *placement)
{
    for (struct hold *hold = holds_of(placement->flow, placement->task); hold;
         hold = hold->sibling) {
        if (hold->copy && !hold->nested) {
            word_lock_take(&hold->buffer->lock);
            hold_set_copy(placement->flow, placement->context, hold, NULL);
            word_lock_drop(&hold->buffer->lock);
        }
    }
}

gpubuf_status placement_attempt(struct placement *placement, enum effort effort)
{
    placement->effort = effort;
    placement->is_short = false;
    /* What is resident is claimed first, so that making room for one operand spills no other. */
    bool all = true;
    for (struct hold *first = holds_first_on_buffer(holds_of(placement->flow, placement->task));
         first; first = holds_first_on_buffer(first->sibling)) {
        word_lock_take(&first->buffer->lock);
        all = use_existing_copies(placement, first) && all;
        word_lock_drop(&first->buffer->lock);
    }
    const gpubuf_status status = all ? GPUBUF_OK : make_missing_copies(placement);
    if (status != GPUBUF_OK) {
        take_copies_back(placement);
    }
    return status;
}

static size_t bytes_needed_on_buffer(const struct placement *placement, struct hold *first)
{
    const struct buffer *const buffer = first->buffer;
    if (buffer->shared) {
        return buffer->copy_count ? 0 : buffer->storage->bytes;
    }
    size_t total = 0;
    windows_group(first);
    for (const struct hold *hold = first; hold; hold = hold->next_on_buffer) {
        if (is_group_without_copy(hold)) {
            const struct copy *const copy = windows_find(hold, placement->device, true);
            const bool is_there_anyway = copy && (!copy_is_spillable(copy) || copy->fix_count);
            total = add_saturating(total, is_there_anyway ? 0 : box_size(&hold->window));
        }
    }
    return total;
}

size_t placement_bytes_needed(const struct placement *placement)
{
    size_t total = 0;
    for (struct hold *first = holds_first_on_buffer(holds_of(placement->flow, placement->task));
         first; first = holds_first_on_buffer(first->sibling)) {
        word_lock_take(&first->buffer->lock);
        total = add_saturating(total, bytes_needed_on_buffer(placement, first));
        word_lock_drop(&first->buffer->lock);
    }
    return total;
}

/* Holds that were never grouped need no check: their buffer has only one copy there. */
gpubuf_status placement_check_aliasing(const struct placement *placement)
{
    for (const struct hold *hold = holds_of(placement->flow, placement->task); hold;
         hold = hold->sibling) {
        if (hold->group == hold && windows_group_is_split(hold)) {
            return placement->flow->services->fail(
                GPUBUF_ERROR_BUSY,
                "overlapping operands of buffer \"%s\" reach beyond the window that an open action "
                "holds; end that action first",
                hold->buffer->storage->label);
        }
    }
    return GPUBUF_OK;
}
