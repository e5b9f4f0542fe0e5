/* Trying ever harder to place a task, and waiting in turn for memory when that is not enough. */
#include "plugins/flow/async/admission.h"

#include "plugins/flow/async/copies.h"
#include "plugins/flow/async/guess.h"
#include "plugins/flow/async/holds.h"
#include "plugins/flow/async/placement.h"
#include "plugins/flow/async/room.h"
#include "plugins/flow/async/spare.h"
#include "plugins/flow/async/spill.h"
#include "plugins/flow/async/victim.h"
#include "plugins/flow/async/whole_again.h"

/* Whether the task would take new memory, or hold a copy that a waiter may want to spill. */
static bool competes_for_memory(const struct flow *flow, const gpubuf_task *task)
{
    bool competes = false;
    for (const struct hold *hold = holds_of(flow, task); hold && !competes; hold = hold->sibling) {
        struct buffer *const buffer = hold->buffer;
        word_lock_take(&buffer->lock);
        const struct copy *const whole = buffer->whole[place_index(task->lane->place)];
        /* A nested hold shares a copy that is held anyway, perhaps by what the waiter waits for. */
        competes = !hold->nested && (!whole || (buffer->kept_others_waiting &&
                                                copy_is_spillable(whole) && !whole->fix_count));
        word_lock_drop(&buffer->lock);
    }
    return competes;
}

static bool must_queue_for_memory(const struct flow *flow, const gpubuf_task *task)
{
    const struct waiter *const waiter = &context_of(flow, task)->waiter;
    const int place = task->lane->place;
    return place != GPUBUF_HOST && flow->devices[place].waiter_count && !waiter->queued_on &&
           !waiter->thread_holds_action && !(task->flags & GPUBUF_TASK_PREFETCH) &&
           competes_for_memory(flow, task);
}

static gpubuf_status fail_busy(const struct flow *flow, int device)
{
    return flow->services->fail(GPUBUF_ERROR_BUSY,
                                "device %d has no room until other actions have ended", device);
}

static gpubuf_status place_tightly(struct placement *placement)
{
    bool has_no_spare = true;
    placement->is_short = false;
    TRY(spare_give_back(placement->flow, placement->task, &has_no_spare));
    placement->shared_oversized_copy |= !has_no_spare;
    return placement_attempt(placement, TIGHTLY);
}

/*
 * Whether the task should fit, by its sizes. It may still have been refused: a pool may have cut a
 * small operand from a large slab, or a guess may have given one more memory than it needs.
 */
static bool could_fit_afresh(const struct placement *placement)
{
    struct flow *const flow = placement->flow;
    if (placement->task->count == 1 || placement->met_capture ||
        flow->info.kind != GPUBUF_MEMORY_MIRRORED) {
        return false;
    }
    size_t kept_by[OBSTACLES];
    victim_count_obstacles(flow, placement->context, placement->device, kept_by);
    const size_t kept = kept_by[OBSTACLE_FIX] + kept_by[OBSTACLE_ACTION];
    const size_t room = room_for_copies(flow, placement->device);
    return kept <= room && placement_bytes_needed(placement) <= room - kept;
}

static gpubuf_status place_by_spilling(struct placement *placement, size_t capacity)
{
    struct flow *const flow = placement->flow;
    const int device = placement->device;
    gpubuf_status status = GPUBUF_ERROR_OUT_OF_MEMORY;
    memory_begin_attempt(&flow->devices[device], &placement->context->waiter);
    memory_work_begin(&flow->devices[device]);
    if (placement_spilling_causes_window(placement, capacity)) {
        /* Headroom must not be the reason: the buffer takes it, and others then give it back. */
        status = placement_attempt(placement, WITH_HEADROOM);
    }
    (void)spill_for_headroom(flow, placement->context, device);
    if (placement->is_short) {
        status = placement_attempt(placement, BY_SPILLING);
    }
    if (placement->is_short) {
        status = place_tightly(placement);
    }
    if (placement->is_short && could_fit_afresh(placement)) {
        spill_everything(flow, placement->context, device);
        status = placement_attempt(placement, TIGHTLY);
    }
    memory_work_end(&flow->devices[device], placement->context);
    return status;
}

/* Places a task whose holds are taken. Sets `again` if it has queued them to wait for memory. */
static gpubuf_status place_task(struct flow *flow, gpubuf_task *task, bool *again)
{
    struct context *const context = context_of(flow, task);
    struct placement placement = {.flow = flow, .context = context, .task = task};
    struct shortage shortage = {.only_tries = task->flags & GPUBUF_ACTION_TRY};
    const int on = task->lane->place;
    const uint64_t round = on == GPUBUF_HOST ? 0 : guess_round(&flow->devices[on]);
    whole_again_try(flow, task);
    gpubuf_status status = placement_attempt(&placement, WITH_FREE_MEMORY);
    if (placement.is_short) {
        shortage.device = placement.device;
        shortage.needed = placement_bytes_needed(&placement);
        TRY(room_capacity(flow, shortage.device, &shortage.capacity));
        if (!room_is_possible(flow, &shortage)) {
            return room_refuse(flow, context, &shortage);
        }
        status = place_by_spilling(&placement, shortage.capacity);
    }
    if (!placement.is_short) {
        return status == GPUBUF_OK ? placement_check_aliasing(&placement) : status;
    }

    shortage.met_capture = placement.met_capture;
    shortage.shared_oversized_copy = placement.shared_oversized_copy;
    holds_queue(flow, task);
    const enum shortage_outcome outcome = memory_await(flow, &context->waiter, &shortage);
    /* A guess is no reason to fail. It stops for whoever is in the queue, so this wait is short. */
    *again = outcome == SHORTAGE_TRY_AGAIN ||
             (on == shortage.device && guess_await_since(flow, on, round));
    if (!*again && outcome == SHORTAGE_BUSY && shortage.only_tries) {
        return fail_busy(flow, shortage.device);
    }
    if (!*again && outcome == SHORTAGE_BUSY && context->waiter.may_wait) {
        return flow->services->fail(GPUBUF_ERROR_BUSY,
                                    "device %d has no room while an action is open whose thread "
                                    "has ended; register or cancel it from another",
                                    shortage.device);
    }
    return *again ? GPUBUF_OK : room_refuse(flow, context, &shortage);
}

static gpubuf_status hold_and_place(struct flow *flow, gpubuf_task *task)
{
    struct waiter *const waiter = &context_of(flow, task)->waiter;
    for (bool again = true; again;) {
        TRY(holds_take(flow, task));
        if (!must_queue_for_memory(flow, task)) {
            again = false;
            TRY(place_task(flow, task, &again));
        } else if (waiter->may_wait) {
            holds_queue(flow, task);
            memory_queue_join(flow, &flow->devices[task->lane->place], waiter);
            memory_queue_await_turn(waiter);
        } else {
            return fail_busy(flow, task->lane->place);
        }
    }
    return GPUBUF_OK;
}

gpubuf_status admit(struct flow *flow, gpubuf_task *task)
{
    TRY(holds_create(flow, task));
    const gpubuf_status status = hold_and_place(flow, task);
    memory_queue_leave(flow, &context_of(flow, task)->waiter);
    if (status != GPUBUF_OK) {
        holds_drop(flow, task);
    }
    return status;
}
