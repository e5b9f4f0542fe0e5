/* Actions. Prepare holds, places, plans, then queues; register publishes. */
#include "plugins/flow/async/action.h"

#include "plugins/flow/async/copies.h"
#include "plugins/flow/async/fixes.h"
#include "plugins/flow/async/hazards.h"
#include "plugins/flow/async/holds.h"
#include "plugins/flow/async/lru.h"
#include "plugins/flow/async/migrate.h"
#include "plugins/flow/async/placement.h"
#include "plugins/flow/async/publish.h"

/* A download to pageable memory blocks, so what it would wait for is awaited without the lock. */
static gpubuf_status drop_lock_and_await_writers(const struct requester *requester,
                                                 const struct hold *hold)
{
    assert_locked(&hold->buffer->lock);
    struct buffer *const buffer = hold->buffer;
    gpubuf_fence_set writers = {0};
    for (struct copy *copy = buffer->copies; copy; copy = copy->next) {
        hazards_gather(requester->flow, copy, &hold->region, false, NULL, &writers);
    }
    word_lock_drop(&buffer->lock);
    const gpubuf_status status = wait_for_fences(requester->flow, &writers, NULL);
    requester->flow->services->fences_clear(&writers);
    word_lock_take(&buffer->lock);
    return status == GPUBUF_OK ? publish_postponed(requester->flow, buffer) : status;
}

static gpubuf_status make_current(struct requester *requester, const struct hold *hold)
{
    assert_locked(&hold->buffer->lock);
    struct buffer *const buffer = hold->buffer;
    if (buffer->slow_path_only) {
        TRY(publish_postponed(requester->flow, buffer));
        TRY(fixes_assume_used(requester->flow, hold));
    }
    if (buffer->migrated) {
        return migrate(requester, hold);
    }
    if (!(hold->mode & GPUBUF_READ)) {
        return GPUBUF_OK;
    }
    if (hold->copy->pageable && ranges_intersect(&hold->copy->stale, &hold->region)) {
        TRY(drop_lock_and_await_writers(requester, hold));
    }
    return transfer_fetch(requester, hold->copy, &hold->region);
}

/* Adds what the hold must follow to its context's waits. */
static gpubuf_status make_ready(struct flow *flow, struct context *context, struct hold *hold)
{
    assert_locked(&hold->buffer->lock);
    const gpubuf_task *const task = hold->task;
    const bool prefetches = task->flags & GPUBUF_TASK_PREFETCH;
    if (!hold->nested) {
        struct requester requester = {
            .flow = flow, .context = context, .task = task, .in_background = prefetches};
        const gpubuf_status status = make_current(&requester, hold);
        /* A prefetch leaves alone the bytes whose writer is on a stream that is being captured. */
        TRY(prefetches && status == GPUBUF_ERROR_CAPTURING ? GPUBUF_OK : status);
        hold->record_at_once = requester.queued_any || !copy_is_whole(hold->copy);
    }
    if (!hold->nested && !prefetches) {
        hazards_gather(flow, hold->copy, &hold->region,
                       hold_writes(hold) || fixes_let_stream_write(hold), task->lane->timeline,
                       &context->waits);
    }
    hold->started = !prefetches;
    hold->access->pointer = copy_address(hold->copy, hold->region.offset);
    hold->access->pitch = copy_pitch(hold->copy, &hold->region);
    lru_touch(hold->copy, lru_tick(flow, context));
    return GPUBUF_OK;
}

static NOT_INLINED gpubuf_status prepare_any(struct flow *flow, gpubuf_task *task)
{
    struct context *const context = context_of(flow, task);
    TRY(placement_hold_and_place(flow, task));
    gpubuf_status status = GPUBUF_OK;
    for (struct hold *hold = holds_of(flow, task); hold && status == GPUBUF_OK;
         hold = hold->sibling) {
        word_lock_take(&hold->buffer->lock);
        status = make_ready(flow, context, hold);
        word_lock_drop(&hold->buffer->lock);
    }
    if (status == GPUBUF_OK) {
        status = wait_for_fences(flow, &context->waits, task->lane->timeline);
    }
    if (status != GPUBUF_OK) {
        context->waits.count = 0;
        holds_drop(flow, task);
    }
    return status;
}

static NOT_INLINED bool needs_work(const struct copy *copy, const gpubuf_task *task,
                                   const gpubuf_access *access)
{
    const struct buffer *const buffer = copy->buffer;
    const gpubuf_region *const region = &access->region;
    return is_held_against(buffer, task, access) ||
           ((access->mode & GPUBUF_READ) && ranges_intersect(&copy->stale, region)) ||
           (buffer->migrated &&
            !ranges_cover(&buffer->migrated[place_index(task->lane->place)], region));
}

/* The whole copy, if the access can use it with nothing to do. */
static FAST_PATH struct copy *ready_copy(const struct flow *flow, const struct buffer *buffer,
                                         const gpubuf_task *task, const gpubuf_access *access)
{
    assert_locked(&buffer->lock);
    const gpubuf_lane *const lane = task->lane;
    struct copy *const copy = buffer->whole[place_index(lane->place)];
    if (UNLIKELY(!copy || buffer->slow_path_only) ||
        (UNLIKELY(buffer->holds || copy->stale.root || buffer->migrated) &&
         needs_work(copy, task, access))) {
        return NULL;
    }
    return hazards_allow(flow, &copy->hazards, &access->region, access->mode, lane->timeline)
               ? copy
               : NULL;
}

gpubuf_status async_prepare_action(void *self, gpubuf_task *task)
{
    struct flow *const flow = self;
    struct context *const context = context_of(flow, task);
    if (UNLIKELY(task->flags & GPUBUF_TASK_CAPTURED)) {
        return prepare_any(flow, task);
    }
    const uint64_t now = lru_tick(flow, context);
    task->state[flow->layer] = NULL;
    for (gpubuf_access *access = task->accesses, *end = access + task->count; access != end;
         access++) {
        struct buffer *const buffer = buffer_of(flow, access->storage);
        word_lock_take(&buffer->lock);
        struct copy *const copy = ready_copy(flow, buffer, task, access);
        if (UNLIKELY(!copy || !context->spare_holds)) {
            word_lock_drop(&buffer->lock);
            holds_drop(flow, task);
            return prepare_any(flow, task);
        }
        struct hold *const hold = hold_link(flow, context, task, access, buffer);
        hold->copy = copy;
        hold->started = true;
        lru_touch(copy, now);
        access->pointer = copy->base + access->region.offset;
        access->pitch = access->region.stride;
        word_lock_drop(&buffer->lock);
    }
    return GPUBUF_OK;
}

/* For a write that is not simply published. Takes the hold. */
static NOT_INLINED void end_write_slowly(struct flow *flow, struct context *context,
                                         struct hold *hold)
{
    assert_locked(&hold->buffer->lock);
    if (hold->buffer->unpublished || !publish(hold->copy, &hold->region)) {
        publish_later(hold);
        return;
    }
    struct requester requester = {
        .flow = flow, .context = context, .task = hold->task, .in_background = true};
    hold_keep_spare(context, hold);
    /* If this fails, the wait that must precede the address's next use brings the bytes. */
    (void)fixes_write_through(&requester, hold);
}

static FAST_PATH gpubuf_status end_task(struct flow *flow, gpubuf_task *task, bool publishes)
{
    if (UNLIKELY(task->flags & GPUBUF_TASK_CAPTURED)) {
        holds_drop(flow, task); /* its work runs when the graph does, in another action */
        return GPUBUF_OK;
    }
    struct context *const context = context_of(flow, task);
    const gpubuf_fence fence = flow->services->timeline_advance(task->lane->timeline);
    bool record_at_once = false;
    for (struct hold *hold = holds_of(flow, task), *next; hold; hold = next) {
        struct buffer *const buffer = hold->buffer;
        const bool wrote = publishes && (hold->mode & GPUBUF_WRITE);
        next = hold->sibling;
        word_lock_take(&buffer->lock);
        hazards_record(flow, &hold->copy->hazards, &hold->region, fence, wrote);
        record_at_once |= hold->record_at_once;
        if (UNLIKELY(buffer->awaited_stream_count)) {
            record_at_once |= hazards_forget_awaited(buffer, fence.timeline);
        }
        hold_unlink(flow, hold, task);
        if (wrote && UNLIKELY(buffer->slow_path_only || !publish(hold->copy, &hold->region))) {
            end_write_slowly(flow, context, hold);
        } else {
            hold_keep_spare(context, hold);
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
    struct context *const context = context_of(flow, task);
    for (const struct hold *hold = holds_of(flow, task); hold; hold = hold->sibling) {
        word_lock_take(&hold->buffer->lock);
        fixes_mark_streams(flow, hold->buffer, &hold->region, NULL);
        hazards_gather(flow, hold->copy, &hold->region, hold_writes(hold), NULL, &context->waits);
        word_lock_drop(&hold->buffer->lock);
        if (hold->nested) { /* the outer action's work so far has no fence yet */
            flow->services->fences_add(&context->waits,
                                       flow->services->timeline_advance(task->lane->timeline));
        }
    }
    return wait_for_fences(flow, &context->waits, NULL);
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
        status = publish_postponed(flow, hold->buffer);
        hold->buffer->only_current_copy = NULL;
        if (status == GPUBUF_OK && !ranges_remove(&hold->buffer->written, &hold->region)) {
            status = fail_malloc(flow);
        }
        word_lock_drop(&hold->buffer->lock);
    }
    holds_drop(flow, task);
    return status;
}
