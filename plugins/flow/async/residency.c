/*
 * Placing a task. It tries three times, each harder: with the memory that is free; spilling; and
 * spilling with only the declared bytes resident, which succeeds if anything can.
 */
#include "residency.h"

#include "copies.h"
#include "headroom.h"
#include "holds.h"
#include "spill.h"
#include "windows.h"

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

struct placing {
    struct flow *flow;
    struct lane *lane;
    gpubuf_task *task;
    enum effort effort;
    int device; /* that was out of memory */
    struct shortage shortage;
    bool may_take_headroom;
    size_t buffer_bytes;  /* of all its buffers together; zero until needed */
    bool leans_on_others; /* it shares a copy larger than it needs, which another action keeps */
};

static size_t add_saturating(size_t a, size_t b)
{
    return a > SIZE_MAX - b ? SIZE_MAX : a + b;
}

/* With the buffer's lock held: pins the hold's group to a copy that exists, if one will do. */
static void pin_existing(struct placing *placing, struct hold *hold)
{
    struct tracked *const buffer = hold->buffer;
    const int place = placing->task->lane->place;
    struct copy *const whole = buffer->whole[place_index(place)];
    const bool tight = placing->effort == TIGHTLY;
    if (whole && (buffer->shared || place == GPUBUF_HOST || (!buffer->window_count && !tight))) {
        windows_pin(buffer, placing->task, NULL, whole);
    } else if (!buffer->shared && place != GPUBUF_HOST) {
        if (!hold->window.bytes) {
            windows_group(buffer, placing->task);
        }
        struct copy *const copy = windows_find(buffer, placing->task, place, &hold->window, tight);
        if (copy) {
            placing->leans_on_others |= tight && copy_is_surplus(copy, &hold->window);
            windows_pin(buffer, placing->task, &hold->window, copy);
        }
    }
}

static size_t size_of_buffers(struct placing *placing)
{
    if (placing->buffer_bytes) {
        return placing->buffer_bytes;
    }
    const gpubuf_task *const task = placing->task;
    size_t total = 0;
    for (size_t i = 0; i < task->count; i++) {
        size_t first = 0;
        while (task->accesses[first].storage != task->accesses[i].storage) {
            first++;
        }
        total = add_saturating(total, first == i ? task->accesses[i].storage->bytes : 0);
    }
    placing->buffer_bytes = total;
    return total;
}

/* With the buffer's lock held: where a new copy for the hold goes, and of which bytes. */
static gpubuf_status choose_new(struct placing *placing, const struct hold *hold, int *place,
                                gpubuf_region *extent)
{
    struct flow *const flow = placing->flow;
    const struct tracked *const buffer = hold->buffer;
    *place = placing->task->lane->place;
    *extent = all_of(buffer);
    if (buffer->shared && flow->info.kind != GPUBUF_MEMORY_MANAGED) {
        *place = GPUBUF_HOST;
    } else if (buffer->shared && *place == GPUBUF_HOST) {
        *place = flow->services->default_device(flow->services);
    } else if (!buffer->shared && *place != GPUBUF_HOST && hold->window.bytes != extent->bytes) {
        size_t capacity = 0;
        TRY(spill_capacity(flow, *place, &capacity));
        if (placing->effort == TIGHTLY || buffer->prefers_windows ||
            size_of_buffers(placing) > capacity ||
            (placing->effort == SPILLING && extent->bytes > capacity / SMALL_BUFFER_SHARE)) {
            *extent = hold->window;
        }
    }
    return GPUBUF_OK;
}

static gpubuf_status allocate(struct placing *placing, struct tracked *buffer, int place,
                              const gpubuf_region *extent, struct copy **out)
{
    headroom_before_allocating(placing->flow, place, region_size(extent));
    for (;;) {
        const gpubuf_status status =
            copy_allocate(placing->flow, placing->lane, buffer, place, extent, out);
        if (status == GPUBUF_OK) {
            headroom_after_allocating(placing->flow, place);
        }
        if (status != GPUBUF_ERROR_OUT_OF_MEMORY) {
            return status;
        }
        placing->device = place;
        if (placing->may_take_headroom && headroom_give_up(placing->flow, place)) {
            continue;
        }
        if (placing->effort == WITHOUT_SPILLING) {
            placing->shortage.exhausted = true;
            return status;
        }
        TRY(spill_one(placing->flow, placing->lane, place, &placing->shortage));
    }
}

/* With the buffer's lock held, which it lets go meanwhile: spilling may need this very buffer. */
static gpubuf_status pin_new(struct placing *placing, struct hold *hold)
{
    struct tracked *const buffer = hold->buffer;
    int place;
    gpubuf_region extent;
    struct copy *copy = NULL;
    TRY(choose_new(placing, hold, &place, &extent));
    if (place == GPUBUF_HOST) {
        TRY(copy_on_host(placing->flow, placing->lane, buffer, &copy));
        windows_pin(buffer, placing->task, NULL, copy);
        return GPUBUF_OK;
    }
    word_lock_drop(&buffer->lock);
    const gpubuf_status status = allocate(placing, buffer, place, &extent, &copy);
    word_lock_take(&buffer->lock);
    TRY(status);
    pin_existing(placing, hold);
    if (hold->copy || (copy_is_whole(copy) && buffer->whole[place_index(place)])) {
        /* Another thread made one first. */
        copy_free(placing->flow, placing->task->lane->index, copy);
        return GPUBUF_OK;
    }
    TRY(copy_adopt(placing->flow, placing->lane, copy));
    windows_pin(buffer, placing->task, buffer->shared ? NULL : &hold->window, copy);
    return spill_excess_window(placing->flow, placing->lane, buffer);
}

static void unpin_all(const struct placing *placing)
{
    for (struct hold *hold = holds_of(placing->flow, placing->task); hold; hold = hold->sibling) {
        word_lock_take(&hold->buffer->lock);
        hold->copy = hold->nested ? hold->copy : NULL;
        word_lock_drop(&hold->buffer->lock);
    }
}

static gpubuf_status place_all(struct placing *placing)
{
    /* What is resident is pinned first, so that making room for one operand spills no other. */
    struct hold *const holds = holds_of(placing->flow, placing->task);
    for (struct hold *hold = holds; hold; hold = hold->sibling) {
        if (!hold->copy) {
            word_lock_take(&hold->buffer->lock);
            pin_existing(placing, hold);
            word_lock_drop(&hold->buffer->lock);
        }
    }
    gpubuf_status status = GPUBUF_OK;
    for (struct hold *hold = holds; hold && status == GPUBUF_OK; hold = hold->sibling) {
        while (!hold->copy && status == GPUBUF_OK) {
            word_lock_take(&hold->buffer->lock);
            pin_existing(placing, hold);
            status = hold->copy ? GPUBUF_OK : pin_new(placing, hold);
            word_lock_drop(&hold->buffer->lock);
        }
    }
    if (status != GPUBUF_OK) {
        unpin_all(placing);
    }
    return status;
}

/* The least that the task could do with. */
static size_t bytes_needed(const struct placing *placing)
{
    size_t total = 0;
    const struct hold *const holds = holds_of(placing->flow, placing->task);
    for (const struct hold *hold = holds; hold; hold = hold->sibling) {
        struct tracked *const buffer = hold->buffer;
        word_lock_take(&buffer->lock);
        if (!hold->window.bytes) {
            windows_group(buffer, placing->task);
        }
        const struct copy *const copy =
            windows_find(buffer, placing->task, placing->device, &hold->window, true);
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

/* Whether some operand would get a window for the sole reason that room has to be made. */
static bool spilling_would_cause_a_window(struct placing *placing, size_t capacity)
{
    bool found = false;
    for (const struct hold *hold = holds_of(placing->flow, placing->task); hold && !found;
         hold = hold->sibling) {
        struct tracked *const buffer = hold->buffer;
        word_lock_take(&buffer->lock);
        found = !buffer->whole[place_index(placing->device)] && !buffer->prefers_windows &&
                region_size(&hold->region) < buffer->storage->bytes &&
                buffer->storage->bytes > capacity / SMALL_BUFFER_SHARE;
        word_lock_drop(&buffer->lock);
    }
    return found && size_of_buffers(placing) <= capacity;
}

/* Sets `worth_waiting` if only other threads' actions were in the way. */
static gpubuf_status place_by_spilling(struct placing *placing, bool *worth_waiting)
{
    struct flow *const flow = placing->flow;
    const gpubuf_services *const services = flow->services;
    const int device = placing->device;
    size_t capacity = 0;
    TRY(spill_capacity(flow, device, &capacity));
    const size_t room = capacity - min_size(capacity, services->allocated(services, device));
    const size_t needed = bytes_needed(placing);
    if (needed > room) {
        return spill_refuse(flow, device, needed, &placing->shortage);
    }

    gpubuf_status status = GPUBUF_OK;
    pthread_mutex_lock(&flow->devices[device].placing);
    if (spilling_would_cause_a_window(placing, capacity)) {
        /* Headroom must not be that reason: the buffer takes it, and others then give it back. */
        placing->may_take_headroom = true;
        placing->shortage.exhausted = false;
        status = place_all(placing);
        placing->may_take_headroom = false;
    }
    (void)spill_for_headroom(flow, placing->lane, device);
    for (enum effort effort = SPILLING; effort <= TIGHTLY && placing->shortage.exhausted;
         effort++) {
        placing->effort = effort;
        placing->shortage = (struct shortage){.task = placing->task};
        status = place_all(placing);
    }
    pthread_mutex_unlock(&flow->devices[device].placing);
    if (!placing->shortage.exhausted) {
        return status;
    }
    *worth_waiting = (placing->shortage.held_bytes || placing->leans_on_others) &&
                     placing->shortage.fixed_bytes <= room - needed &&
                     !(placing->task->flags & (GPUBUF_ACTION_TRY | GPUBUF_TASK_PREFETCH)) &&
                     !services->thread_holds_action(services);
    return *worth_waiting ? status : spill_refuse(flow, device, needed, &placing->shortage);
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

gpubuf_status residency_hold_and_place(struct flow *flow, gpubuf_task *task)
{
    for (;;) {
        TRY(holds_acquire(flow, task));
        struct placing placing = {.flow = flow, .lane = lane_of(flow, task), .task = task};
        bool worth_waiting = false;
        gpubuf_status status = place_all(&placing);
        if (placing.shortage.exhausted) {
            status = place_by_spilling(&placing, &worth_waiting);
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
