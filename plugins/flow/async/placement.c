/*
 * Placing a task. It tries three times, each harder: with the memory that is free; spilling; and
 * spilling with only the declared bytes resident, which succeeds if anything can.
 */
#include "plugins/flow/async/placement.h"

#include "plugins/flow/async/copies.h"
#include "plugins/flow/async/headroom.h"
#include "plugins/flow/async/holds.h"
#include "plugins/flow/async/spill.h"
#include "plugins/flow/async/windows.h"

enum effort {
    WITHOUT_SPILLING,
    SPILLING,
    TIGHTLY
};

/* Part of a buffer that is at most this share of the device brings all of it, even by spilling. */
enum {
    SMALL_BUFFER_SHARE = 8,
    FIRST_SLEEPING_ROUND = 256
};

struct placement {
    struct flow *flow;
    struct context *context;
    gpubuf_task *task;
    enum effort effort;
    int device; /* that was out of memory */
    struct shortage shortage;
    bool may_take_headroom;
    size_t buffer_bytes;        /* of all its buffers together; zero until needed */
    bool shares_oversized_copy; /* it shares a copy larger than it needs, which another action keeps
                                 */
};

static size_t add_saturating(size_t a, size_t b)
{
    return a > SIZE_MAX - b ? SIZE_MAX : a + b;
}

/* Gives the hold's group a copy that exists, if one will do. */
static void use_existing_copy(struct placement *placement, struct hold *hold)
{
    assert_locked(&hold->buffer->lock);
    struct buffer *const buffer = hold->buffer;
    const int place = placement->task->lane->place;
    struct copy *const whole = buffer->whole[place_index(place)];
    const bool tight = placement->effort == TIGHTLY;
    if (whole && (buffer->shared || place == GPUBUF_HOST || (!buffer->window_count && !tight))) {
        windows_assign(buffer, placement->task, NULL, whole);
    } else if (!buffer->shared && place != GPUBUF_HOST) {
        if (!hold->window.bytes) {
            windows_group(buffer, placement->task);
        }
        struct copy *const copy =
            windows_find(buffer, placement->task, place, &hold->window, tight);
        if (copy) {
            placement->shares_oversized_copy |= tight && copy_is_oversized(copy, &hold->window);
            windows_assign(buffer, placement->task, &hold->window, copy);
        }
    }
}

static size_t size_of_buffers(struct placement *placement)
{
    if (placement->buffer_bytes) {
        return placement->buffer_bytes;
    }
    const gpubuf_task *const task = placement->task;
    size_t total = 0;
    for (size_t i = 0; i < task->count; i++) {
        size_t first = 0;
        while (task->accesses[first].storage != task->accesses[i].storage) {
            first++;
        }
        total = add_saturating(total, first == i ? task->accesses[i].storage->bytes : 0);
    }
    placement->buffer_bytes = total;
    return total;
}

/* Where a new copy for the hold goes, and of which bytes. */
static gpubuf_status choose_new(struct placement *placement, const struct hold *hold, int *place,
                                gpubuf_region *extent)
{
    assert_locked(&hold->buffer->lock);
    struct flow *const flow = placement->flow;
    const struct buffer *const buffer = hold->buffer;
    *place = placement->task->lane->place;
    *extent = all_of(buffer);
    if (buffer->shared && flow->info.kind != GPUBUF_MEMORY_MANAGED) {
        *place = GPUBUF_HOST;
    } else if (buffer->shared && *place == GPUBUF_HOST) {
        *place = flow->services->default_device(flow->services);
    } else if (!buffer->shared && *place != GPUBUF_HOST && hold->window.bytes != extent->bytes) {
        size_t capacity = 0;
        TRY(spill_capacity(flow, *place, &capacity));
        if (placement->effort == TIGHTLY || buffer->prefers_windows ||
            size_of_buffers(placement) > capacity ||
            (placement->effort == SPILLING && extent->bytes > capacity / SMALL_BUFFER_SHARE)) {
            *extent = hold->window;
        }
    }
    return GPUBUF_OK;
}

static gpubuf_status allocate(struct placement *placement, struct buffer *buffer, int place,
                              const gpubuf_region *extent, struct copy **out)
{
    headroom_before_allocating(placement->flow, place, region_size(extent));
    for (;;) {
        const gpubuf_status status =
            copy_allocate(placement->flow, placement->context, buffer, place, extent, out);
        if (status == GPUBUF_OK) {
            headroom_after_allocating(placement->flow, place);
        }
        if (status != GPUBUF_ERROR_OUT_OF_MEMORY) {
            return status;
        }
        placement->device = place;
        if (placement->may_take_headroom && headroom_give_up(placement->flow, place)) {
            continue;
        }
        if (placement->effort == WITHOUT_SPILLING) {
            placement->shortage.exhausted = true;
            return status;
        }
        TRY(spill_one(placement->flow, placement->context, place, &placement->shortage));
    }
}

/* Which it lets go meanwhile: spilling may need this very buffer. */
static gpubuf_status drop_lock_and_make_copy(struct placement *placement, struct hold *hold)
{
    assert_locked(&hold->buffer->lock);
    struct buffer *const buffer = hold->buffer;
    int place;
    gpubuf_region extent;
    struct copy *copy = NULL;
    TRY(choose_new(placement, hold, &place, &extent));
    if (place == GPUBUF_HOST) {
        TRY(copy_on_host(placement->flow, placement->context, buffer, &copy));
        windows_assign(buffer, placement->task, NULL, copy);
        return GPUBUF_OK;
    }
    word_lock_drop(&buffer->lock);
    const gpubuf_status status = allocate(placement, buffer, place, &extent, &copy);
    word_lock_take(&buffer->lock);
    TRY(status);
    use_existing_copy(placement, hold);
    if (hold->copy || (copy_is_whole(copy) && buffer->whole[place_index(place)])) {
        /* Another thread made one first. */
        copy_free(placement->flow, placement->task->lane->index, copy);
        return GPUBUF_OK;
    }
    TRY(copy_add_to_buffer(placement->flow, placement->context, copy));
    windows_assign(buffer, placement->task, buffer->shared ? NULL : &hold->window, copy);
    return spill_excess_window(placement->flow, placement->context, buffer);
}

static void unassign_copies(const struct placement *placement)
{
    for (struct hold *hold = holds_of(placement->flow, placement->task); hold;
         hold = hold->sibling) {
        word_lock_take(&hold->buffer->lock);
        hold->copy = hold->nested ? hold->copy : NULL;
        word_lock_drop(&hold->buffer->lock);
    }
}

static gpubuf_status place_all(struct placement *placement)
{
    /* What is resident is claimed first, so that making room for one operand spills no other. */
    struct hold *const holds = holds_of(placement->flow, placement->task);
    for (struct hold *hold = holds; hold; hold = hold->sibling) {
        if (!hold->copy) {
            word_lock_take(&hold->buffer->lock);
            use_existing_copy(placement, hold);
            word_lock_drop(&hold->buffer->lock);
        }
    }
    gpubuf_status status = GPUBUF_OK;
    for (struct hold *hold = holds; hold && status == GPUBUF_OK; hold = hold->sibling) {
        while (!hold->copy && status == GPUBUF_OK) {
            word_lock_take(&hold->buffer->lock);
            use_existing_copy(placement, hold);
            status = hold->copy ? GPUBUF_OK : drop_lock_and_make_copy(placement, hold);
            word_lock_drop(&hold->buffer->lock);
        }
    }
    if (status != GPUBUF_OK) {
        unassign_copies(placement);
    }
    return status;
}

/* The least that the task could do with. */
static size_t bytes_needed(const struct placement *placement)
{
    size_t total = 0;
    const struct hold *const holds = holds_of(placement->flow, placement->task);
    for (const struct hold *hold = holds; hold; hold = hold->sibling) {
        struct buffer *const buffer = hold->buffer;
        word_lock_take(&buffer->lock);
        if (!hold->window.bytes) {
            windows_group(buffer, placement->task);
        }
        const struct copy *const copy =
            windows_find(buffer, placement->task, placement->device, &hold->window, true);
        bool counted = hold->nested || (copy && (!copy_is_spillable(copy) || copy_is_fixed(copy)));
        for (const struct hold *earlier = holds; earlier != hold && !counted;
             earlier = earlier->sibling) {
            counted = earlier->buffer == buffer &&
                      (buffer->shared || region_equals(&earlier->window, &hold->window));
        }
        if (!counted) {
            total = add_saturating(total, buffer->shared ? buffer->storage->bytes
                                                         : region_size(&hold->window));
        }
        word_lock_drop(&buffer->lock);
    }
    return total;
}

/* Whether some operand would get a window for the only_current_copy reason that room has to be
 * made. */
static bool spilling_would_cause_a_window(struct placement *placement, size_t capacity)
{
    bool found = false;
    for (const struct hold *hold = holds_of(placement->flow, placement->task); hold && !found;
         hold = hold->sibling) {
        struct buffer *const buffer = hold->buffer;
        word_lock_take(&buffer->lock);
        found = !buffer->whole[place_index(placement->device)] && !buffer->prefers_windows &&
                region_size(&hold->region) < buffer->storage->bytes &&
                buffer->storage->bytes > capacity / SMALL_BUFFER_SHARE;
        word_lock_drop(&buffer->lock);
    }
    return found && size_of_buffers(placement) <= capacity;
}

/* Sets `worth_waiting` if only other threads' actions were in the way. */
static gpubuf_status place_by_spilling(struct placement *placement, bool *worth_waiting)
{
    struct flow *const flow = placement->flow;
    const gpubuf_services *const services = flow->services;
    const int device = placement->device;
    size_t capacity = 0;
    TRY(spill_capacity(flow, device, &capacity));
    const size_t room = capacity - min_size(capacity, services->allocated(services, device));
    const size_t needed = bytes_needed(placement);
    if (needed > room) {
        return spill_refuse(flow, device, needed, &placement->shortage);
    }

    gpubuf_status status = GPUBUF_OK;
    mutex_take(&flow->devices[device].placing);
    if (spilling_would_cause_a_window(placement, capacity)) {
        /* Headroom must not be that reason: the buffer takes it, and others then give it back. */
        placement->may_take_headroom = true;
        placement->shortage.exhausted = false;
        status = place_all(placement);
        placement->may_take_headroom = false;
    }
    (void)spill_for_headroom(flow, placement->context, device);
    for (enum effort effort = SPILLING; effort <= TIGHTLY && placement->shortage.exhausted;
         effort++) {
        placement->effort = effort;
        placement->shortage = (struct shortage){.task = placement->task};
        status = place_all(placement);
    }
    mutex_drop(&flow->devices[device].placing);
    if (!placement->shortage.exhausted) {
        return status;
    }
    *worth_waiting = (placement->shortage.held_bytes || placement->shares_oversized_copy) &&
                     placement->shortage.fixed_bytes <= room - needed &&
                     !(placement->task->flags & (GPUBUF_ACTION_TRY | GPUBUF_TASK_PREFETCH)) &&
                     !services->thread_holds_action(services);
    return *worth_waiting ? status : spill_refuse(flow, device, needed, &placement->shortage);
}

static gpubuf_status check_aliasing(const struct flow *flow, const gpubuf_task *task)
{
    for (const struct hold *hold = holds_of(flow, task); hold; hold = hold->sibling) {
        if (!hold->nested) {
            continue;
        }
        word_lock_take(&hold->buffer->lock);
        const bool split = windows_split_alias(hold->buffer, task);
        word_lock_drop(&hold->buffer->lock);
        if (split) {
            return flow->services->fail(GPUBUF_ERROR_BUSY,
                                        "overlapping operands of buffer \"%s\" reach beyond the "
                                        "window that an open action holds; end that action first",
                                        hold->buffer->storage->label);
        }
    }
    return GPUBUF_OK;
}

gpubuf_status placement_hold_and_place(struct flow *flow, gpubuf_task *task)
{
    for (;;) {
        TRY(holds_acquire(flow, task));
        struct placement placement = {
            .flow = flow, .context = context_of(flow, task), .task = task};
        bool worth_waiting = false;
        gpubuf_status status = place_all(&placement);
        if (placement.shortage.exhausted) {
            status = place_by_spilling(&placement, &worth_waiting);
        }
        if (status == GPUBUF_OK) {
            status = check_aliasing(flow, task);
        }
        if (status != GPUBUF_OK) {
            holds_drop(flow, task);
        }
        if (!worth_waiting) {
            return status;
        }
        back_off(FIRST_SLEEPING_ROUND);
    }
}
