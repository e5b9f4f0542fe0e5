/* Actions. Prepare holds, places, plans, then queues; register publishes. */
#include "action.h"

#include "copies.h"
#include "fixes.h"
#include "hazards.h"
#include "holds.h"
#include "lru.h"
#include "migrate.h"
#include "publish.h"
#include "residency.h"

/* A download to pageable memory blocks, so what it would wait for is awaited without the lock. */
static gpubuf_status await_writers(const struct mover *mover, const struct hold *hold)
{
    struct tracked *const buffer = hold->buffer;
    gpubuf_fence_set writers = {0};
    for (struct copy *copy = buffer->copies; copy; copy = copy->next) {
        hazards_gather(mover->flow, copy, &hold->region, false, NULL, &writers);
    }
    word_lock_drop(&buffer->lock);
    const gpubuf_status status = waits_apply(mover->flow, &writers, NULL);
    mover->flow->services->fences_clear(&writers);
    word_lock_take(&buffer->lock);
    return status == GPUBUF_OK ? publish_backlog(mover->flow, buffer) : status;
}

/* With the buffer's lock held. */
static gpubuf_status make_current(struct mover *mover, const struct hold *hold)
{
    struct tracked *const buffer = hold->buffer;
    if (buffer->irregular) {
        TRY(publish_backlog(mover->flow, buffer));
        TRY(fixes_assume_used(mover->flow, hold));
    }
    if (buffer->migrated) {
        return migrate(mover, hold);
    }
    if (!(hold->mode & GPUBUF_READ)) {
        return GPUBUF_OK;
    }
    if (hold->copy->pageable && ranges_intersect(&hold->copy->stale, &hold->region)) {
        TRY(await_writers(mover, hold));
    }
    return transfer_fetch(mover, hold->copy, &hold->region);
}

/* With the buffer's lock held: adds what the hold must follow to its lane's waits. */
static gpubuf_status serve(struct flow *flow, struct lane *lane, struct hold *hold)
{
    const gpubuf_task *const task = hold->task;
    const bool prefetches = task->flags & GPUBUF_TASK_PREFETCH;
    if (!hold->nested) {
        struct mover mover = {.flow = flow, .lane = lane, .task = task, .ahead = prefetches};
        const gpubuf_status status = make_current(&mover, hold);
        /* A prefetch leaves alone the bytes whose writer is on a stream that is being captured. */
        TRY(prefetches && status == GPUBUF_ERROR_CAPTURING ? GPUBUF_OK : status);
        hold->record_at_once = mover.moved || !copy_is_whole(hold->copy);
    }
    if (!hold->nested && !prefetches) {
        hazards_gather(flow, hold->copy, &hold->region,
                       hold_writes(hold) || fixes_let_lane_write(hold), task->lane->timeline,
                       &lane->waits);
    }
    hold->started = !prefetches;
    hold->access->pointer = copy_address(hold->copy, hold->region.offset);
    hold->access->pitch = copy_pitch(hold->copy, &hold->region);
    lru_touch(hold->copy, lru_tick(flow, lane));
    return GPUBUF_OK;
}

static NOT_INLINED gpubuf_status prepare_any(struct flow *flow, gpubuf_task *task)
{
    struct lane *const lane = lane_of(flow, task);
    TRY(residency_hold_and_place(flow, task));
    gpubuf_status status = GPUBUF_OK;
    for (struct hold *hold = holds_of(flow, task); hold && status == GPUBUF_OK;
         hold = hold->sibling) {
        word_lock_take(&hold->buffer->lock);
        status = serve(flow, lane, hold);
        word_lock_drop(&hold->buffer->lock);
    }
    if (status == GPUBUF_OK) {
        status = waits_apply(flow, &lane->waits, task->lane->timeline);
    }
    if (status != GPUBUF_OK) {
        lane->waits.count = 0;
        holds_drop(flow, task);
    }
    return status;
}

static NOT_INLINED bool needs_work(const struct copy *copy, const gpubuf_task *task,
                                   const gpubuf_access *access)
{
    const struct tracked *const buffer = copy->buffer;
    const gpubuf_region *const region = &access->region;
    return is_held_against(buffer, task, access) ||
           ((access->mode & GPUBUF_READ) && ranges_intersect(&copy->stale, region)) ||
           (buffer->migrated &&
            !ranges_cover(&buffer->migrated[place_index(task->lane->place)], region));
}

/* With the buffer's lock held: the whole copy, if the access can use it with nothing to do. */
static FAST_PATH struct copy *ready_copy(const struct flow *flow, const struct tracked *buffer,
                                         const gpubuf_task *task, const gpubuf_access *access)
{
    const gpubuf_lane *const shown = task->lane;
    struct copy *const copy = buffer->whole[place_index(shown->place)];
    if (UNLIKELY(!copy || buffer->irregular) ||
        (UNLIKELY(buffer->holds || copy->stale.root || buffer->migrated) &&
         needs_work(copy, task, access))) {
        return NULL;
    }
    return hazards_allow(flow, &copy->hazards, &access->region, access->mode, shown->timeline)
               ? copy
               : NULL;
}

gpubuf_status async_prepare_action(void *self, gpubuf_task *task)
{
    struct flow *const flow = self;
    struct lane *const lane = lane_of(flow, task);
    if (UNLIKELY(task->flags & GPUBUF_TASK_CAPTURED)) {
        return prepare_any(flow, task);
    }
    const uint64_t now = lru_tick(flow, lane);
    task->state[flow->layer] = NULL;
    for (gpubuf_access *access = task->accesses, *end = access + task->count; access != end;
         access++) {
        struct tracked *const buffer = tracked_of(flow, access->storage);
        word_lock_take(&buffer->lock);
        struct copy *const copy = ready_copy(flow, buffer, task, access);
        if (UNLIKELY(!copy || !lane->spare_holds)) {
            word_lock_drop(&buffer->lock);
            holds_drop(flow, task);
            return prepare_any(flow, task);
        }
        struct hold *const hold = hold_link(flow, lane, task, access, buffer);
        hold->copy = copy;
        hold->started = true;
        lru_touch(copy, now);
        access->pointer = copy->base + access->region.offset;
        access->pitch = access->region.stride;
        word_lock_drop(&buffer->lock);
    }
    return GPUBUF_OK;
}

/* With the buffer's lock held, for a write that is not simply published. Takes the hold. */
static NOT_INLINED void end_irregular_write(struct flow *flow, struct lane *lane, struct hold *hold)
{
    if (hold->buffer->unpublished || !publish(hold->copy, &hold->region)) {
        publish_later(hold);
        return;
    }
    struct mover mover = {.flow = flow, .lane = lane, .task = hold->task, .ahead = true};
    hold_keep_spare(lane, hold);
    /* If this fails, the wait that must precede the address's next use brings the bytes. */
    (void)fixes_write_through(&mover, hold);
}

static FAST_PATH gpubuf_status end_task(struct flow *flow, gpubuf_task *task, bool publishes)
{
    if (UNLIKELY(task->flags & GPUBUF_TASK_CAPTURED)) {
        holds_drop(flow, task); /* its work runs when the graph does, in another action */
        return GPUBUF_OK;
    }
    struct lane *const lane = lane_of(flow, task);
    const gpubuf_fence fence = flow->services->timeline_advance(task->lane->timeline);
    bool record_at_once = false;
    for (struct hold *hold = holds_of(flow, task), *next; hold; hold = next) {
        struct tracked *const buffer = hold->buffer;
        const bool wrote = publishes && (hold->mode & GPUBUF_WRITE);
        next = hold->sibling;
        word_lock_take(&buffer->lock);
        hazards_record(flow, &hold->copy->hazards, &hold->region, fence, wrote);
        record_at_once |= hold->record_at_once;
        if (UNLIKELY(buffer->handoff_count)) {
            record_at_once |= handoff_take(buffer, fence.timeline);
        }
        hold_unlink(flow, hold, task);
        if (wrote && UNLIKELY(buffer->irregular || !publish(hold->copy, &hold->region))) {
            end_irregular_write(flow, lane, hold);
        } else {
            hold_keep_spare(lane, hold);
        }
        word_lock_drop(&buffer->lock);
    }
    if (UNLIKELY(record_at_once) && publishes) {
        (void)flow->services->fence_record(fence); /* if not now, it is recorded when needed */
    }
    return GPUBUF_OK;
}

gpubuf_status async_register_action(void *self, gpubuf_task *task)
{
    return end_task(self, task, true);
}

gpubuf_status async_cancel_action(void *self, gpubuf_task *task)
{
    return end_task(self, task, false);
}

gpubuf_status async_wait_till_ready(void *self, gpubuf_task *task)
{
    struct flow *const flow = self;
    struct lane *const lane = lane_of(flow, task);
    for (const struct hold *hold = holds_of(flow, task); hold; hold = hold->sibling) {
        word_lock_take(&hold->buffer->lock);
        fixes_mark_streams(flow, hold->buffer, &hold->region, NULL);
        hazards_gather(flow, hold->copy, &hold->region, hold_writes(hold), NULL, &lane->waits);
        word_lock_drop(&hold->buffer->lock);
        if (hold->nested) { /* the outer action's work so far has no fence yet */
            flow->services->fences_add(&lane->waits,
                                       flow->services->timeline_advance(task->lane->timeline));
        }
    }
    return waits_apply(flow, &lane->waits, NULL);
}

gpubuf_status async_synchronize(void *self, gpubuf_task *task)
{
    TRY(prepare_any(self, task));
    holds_drop(self, task);
    return GPUBUF_OK;
}

gpubuf_status async_discard(void *self, gpubuf_task *task)
{
    struct flow *const flow = self;
    TRY(holds_acquire(flow, task));
    gpubuf_status status = GPUBUF_OK;
    for (const struct hold *hold = holds_of(flow, task); hold && status == GPUBUF_OK;
         hold = hold->sibling) {
        word_lock_take(&hold->buffer->lock);
        status = publish_backlog(flow, hold->buffer);
        hold->buffer->sole = NULL;
        if (status == GPUBUF_OK && !ranges_remove(&hold->buffer->written, &hold->region)) {
            status = fail_heap(flow);
        }
        word_lock_drop(&hold->buffer->lock);
    }
    holds_drop(flow, task);
    return status;
}
