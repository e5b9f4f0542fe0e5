/*
 * An action from prepare to register.
 *
 *     prepare   1. hold    keep conflicting actions off its regions          holds.c
 *               2. place   find or make a copy for each, spilling if need be placement.c
 *               3. fetch   queue the bytes that are stale in those copies    fetch.c
 *               4. order   make its stream wait for conflicting work         hazards.c
 *     register  5. record its work as hazards, and publish its writes        publish.c
 *
 * The fast path does steps 1 and 2 for operands that have nothing to fetch and nothing to wait
 * for, under one lock word each. If any operand needs more, it starts over on the slow path.
 * Where an action repeats an earlier one, step 5 only gives that one's hazard a new ticket.
 */
#include "plugins/flow/async/action.h"

#include "plugins/flow/async/admission.h"
#include "plugins/flow/async/copies.h"
#include "plugins/flow/async/fetch.h"
#include "plugins/flow/async/fixes.h"
#include "plugins/flow/async/guess.h"
#include "plugins/flow/async/hazards.h"
#include "plugins/flow/async/holds.h"
#include "plugins/flow/async/host_copies.h"
#include "plugins/flow/async/lru.h"
#include "plugins/flow/async/migrate.h"
#include "plugins/flow/async/publish.h"
#include "plugins/flow/async/unlocking.h"
#include "plugins/flow/async/watch.h"

static bool needs_fetching(const struct hold *hold)
{
    const struct box box = hold_box(hold);
    return (hold->mode & GPUBUF_READ) && !copy_has_box(hold->copy, &box);
}

/* A download to pageable memory keeps others off its bytes, so it waits for their writers first. */
static gpubuf_status await_writers_unlocking(struct flow *flow, const struct hold *hold)
{
    const struct box box = hold_box(hold);
    gpubuf_fence_set writers = {0};
    struct copy_search search = copies_overlapping(hold->buffer, &hold->region);
    for (struct copy *copy; (copy = copies_next(&search));) {
        hazards_gather_box(flow, copy, &box, false, NULL, &writers);
    }
    buffer_drop_lock(hold->buffer);
    const gpubuf_status status = wait_for_fences(flow, &writers, NULL);
    flow->services->fences_clear(&writers);
    buffer_retake_lock(hold->buffer);
    return status;
}

/* Counts the addresses that are out as used. That would overtake a transfer, so none may be on. */
static gpubuf_status follow_addresses_unlocking(struct flow *flow, const struct hold *hold)
{
    while (hold->buffer->transfers && fixes_write_elsewhere(hold)) {
        buffer_sleep_unlocking(hold->buffer);
    }
    TRY(publish_postponed(flow, hold->buffer));
    return fixes_assume_used(flow, hold);
}

/* Returns with the hold's bytes current, and no other thread's transfer in its way. */
static gpubuf_status make_current_unlocking(struct requester *requester, const struct hold *hold)
{
    struct flow *const flow = requester->flow;
    struct buffer *const buffer = hold->buffer;
    assert_locked(&buffer->lock);
    TRY(buffer->fix_count ? follow_addresses_unlocking(flow, hold)
                          : publish_postponed(flow, buffer));
    if (buffer->migrated) {
        return migrate_unlocking(requester, hold);
    }
    if (hold->copy->pageable && needs_fetching(hold)) {
        TRY(await_writers_unlocking(flow, hold));
    }
    const struct box box = hold_box(hold);
    for (;;) {
        TRY(publish_postponed(flow, buffer));
        TRY(needs_fetching(hold) ? fetch_box_unlocking(requester, hold->copy, &box) : GPUBUF_OK);
        if (requester->is_prefetch || !buffer->transfers ||
            !transfers_conflict(hold->copy, &hold->region,
                                hold_writes(hold) || fixes_let_stream_write(hold))) {
            return GPUBUF_OK;
        }
        buffer_sleep_unlocking(buffer);
    }
}

/* Lets the buffer back on the fast path once nobody waits for memory. */
static void forget_past_waiters(const struct flow *flow, struct buffer *buffer)
{
    for (int device = 0; device < flow->info.device_count; device++) {
        if (flow->devices[device].waiter_count) {
            return;
        }
    }
    buffer->kept_others_waiting = buffer->set_aside_count != 0;
    choose_path(buffer);
}

/* `accesses` has one for each plane. */
static void set_outputs(gpubuf_access *accesses, const struct copy *copy, const struct box *box)
{
    char *const first = copy_address(copy, box->plane.offset);
    const size_t pitch = copy_pitch(copy, &box->plane);
    const ptrdiff_t plane_pitch =
        box->planes > 1 ? copy_address(copy, box->plane.offset + box->stride) - first : 0;
    for (size_t index = 0; index < box->planes; index++) {
        accesses[index].pointer = first + (ptrdiff_t)index * plane_pitch;
        accesses[index].pitch = pitch;
    }
}

/* Step 3 for one hold. It adds the waits of step 4 to its context's, and sets the outputs. */
static gpubuf_status start_hold_unlocking(struct flow *flow, struct context *context,
                                          struct hold *hold)
{
    const gpubuf_task *const task = hold->task;
    const struct box box = hold_box(hold);
    const bool prefetches = task->flags & GPUBUF_TASK_PREFETCH;
    if (!hold->nested) {
        struct requester requester = {.flow = flow,
                                      .context = context,
                                      .task = task,
                                      .in_background = prefetches,
                                      .is_prefetch = prefetches};
        const gpubuf_status status = make_current_unlocking(&requester, hold);
        /* A prefetch leaves alone the bytes whose writer is on a stream that is being captured. */
        TRY(prefetches && status == GPUBUF_ERROR_CAPTURING ? GPUBUF_OK : status);
        hold->record_at_once = requester.queued_any || !copy_is_whole(hold->copy);
    }
    if (!hold->nested && !prefetches) {
        const bool writes =
            hold_writes(hold) || (hold->buffer->fix_count && fixes_let_stream_write(hold));
        hazards_gather_box(flow, hold->copy, &box, writes, task->lane->timeline, &context->waits);
    }
    hold->started = !prefetches;
    set_outputs(hold->access, hold->copy, &box);
    lru_touch(hold->copy, lru_tick(flow, context));
    if (hold->buffer->kept_others_waiting) {
        forget_past_waiters(flow, hold->buffer);
    }
    return GPUBUF_OK;
}

static NOT_INLINED gpubuf_status prepare_slowly(struct flow *flow, gpubuf_task *task)
{
    struct context *const context = context_of(flow, task);
    TRY(admit(flow, task));
    watch_update_context(flow, context);
    gpubuf_status status = GPUBUF_OK;
    for (struct hold *hold = holds_of(flow, task); hold && status == GPUBUF_OK;
         hold = hold->sibling) {
        word_lock_take(&hold->buffer->lock);
        status = start_hold_unlocking(flow, context, hold);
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

static bool needs_work(const struct copy *copy, const gpubuf_task *task,
                       const gpubuf_access *access)
{
    const struct buffer *const buffer = copy->buffer;
    const gpubuf_region *const region = &access->region;
    return (buffer->holds && !holds_list_admits(buffer, task, access)) ||
           ((access->mode & GPUBUF_READ) && ranges_intersect(&copy->stale, region)) ||
           (buffer->migrated &&
            !ranges_cover(&buffer->migrated[place_index(task->lane->place)], region));
}

/* Whether it is plain at a glance that the access can use the copy with nothing to do. */
static FAST_PATH bool is_plainly_ready(const struct buffer *buffer, const struct copy *copy,
                                       const gpubuf_access *access, const gpubuf_timeline *timeline)
{
    assert_locked(&buffer->lock);
    if (UNLIKELY(!copy)) {
        return false;
    }
    /* Joined with `|`, so that four tests take one branch. */
    const uintptr_t needs_closer_look = buffer->slow_path_only | (uintptr_t)buffer->holds |
                                        (uintptr_t)buffer->migrated | (uintptr_t)copy->stale.root;
    return LIKELY(!needs_closer_look) &&
           LIKELY(hazards_known_to_allow(&copy->hazards, access->mode, timeline));
}

static FAST_PATH void start_ready_hold(struct hold *hold, struct copy *copy, gpubuf_access *access,
                                       uint64_t now)
{
    hold->state = HOLD_LISTED;
    hold->started = true;
    hold->nested = false;
    hold->record_at_once = false;
    hold->next = hold->buffer->holds;
    hold->buffer->holds = hold;
    hold->copy = copy;
    copy->hold_count++;
    lru_touch(copy, now);
    access->pointer = copy->base + access->region.offset;
    access->pitch = access->region.stride;
}

/* Goes on from `access` with a closer look at each, and starts over if one needs more. */
static NOT_INLINED gpubuf_status prepare_rest(struct flow *flow, gpubuf_task *task,
                                              gpubuf_access *access)
{
    struct context *const context = context_of(flow, task);
    const gpubuf_lane *const lane = task->lane;
    for (; access != task->accesses + task->count; access++) {
        struct buffer *const buffer = buffer_of(flow, access->storage);
        word_lock_take(&buffer->lock);
        struct copy *const copy = buffer->whole[place_index(lane->place)];
        if (!context->spare_holds || !copy || buffer->slow_path_only ||
            needs_work(copy, task, access) ||
            !hazards_allow(flow, &copy->hazards, &access->region, access->mode, lane->timeline)) {
            word_lock_drop(&buffer->lock);
            holds_drop(flow, task);
            return prepare_slowly(flow, task);
        }
        struct hold *const hold =
            hold_from_spare(context, task, access, buffer, holds_of(flow, task));
        task->state[flow->layer] = hold;
        start_ready_hold(hold, copy, access, context->now);
        word_lock_drop(&buffer->lock);
    }
    return GPUBUF_OK;
}

/* Its only calls are tail calls, so that all it needs stays in registers. */
gpubuf_status async_prepare_action(void *self, gpubuf_task *task)
{
    struct flow *const flow = self;
    const size_t layer = flow->layer;
    struct context *const context = context_of(flow, task);
    if (UNLIKELY(task->flags & (GPUBUF_TASK_CAPTURED | GPUBUF_TASK_BOXES))) {
        return prepare_slowly(flow, task);
    }
    const uint64_t now = lru_tick(flow, context);
    const size_t place = place_index(task->lane->place);
    const gpubuf_timeline *const timeline = task->lane->timeline;
    struct hold *holds = NULL;
    gpubuf_access *access = task->accesses;
    const gpubuf_access *const end = access + task->count;
    for (; access != end; access++) {
        struct buffer *const buffer = access->storage->state[layer];
        if (UNLIKELY(!word_lock_try(&buffer->lock))) {
            break;
        }
        struct copy *const copy = buffer->whole[place];
        if (UNLIKELY(!is_plainly_ready(buffer, copy, access, timeline) || !context->spare_holds)) {
            word_lock_drop(&buffer->lock);
            break;
        }
        holds = hold_from_spare(context, task, access, buffer, holds);
        start_ready_hold(holds, copy, access, now);
        word_lock_drop(&buffer->lock);
    }
    task->state[layer] = holds;
    return UNLIKELY(access != end) ? prepare_rest(flow, task, access) : GPUBUF_OK;
}

/* For a hold that is first in its buffer's list, and whose end nobody can be waiting for. */
static FAST_PATH void drop_unnoticed(struct context *context, struct buffer *buffer,
                                     struct hold *hold)
{
    assert(buffer->holds == hold && !buffer->slow_path_only);
    buffer->holds = hold->next;
    hold->copy->hold_count--;
    hold_keep_spare(context, hold);
}

static void end_hold_unlocking(struct flow *flow, gpubuf_task *task, struct hold *hold, bool wrote)
{
    struct context *const context = context_of(flow, task);
    struct buffer *const buffer = hold->buffer;
    if (!buffer->slow_path_only && buffer->holds == hold && !hold->is_box &&
        (!wrote || publish(flow, hold->copy, &hold->region))) {
        drop_unnoticed(context, buffer, hold);
        return;
    }
    task->held_abandoned = task->held_abandoned || buffer->abandoned;
    hold_release(flow, context, hold);
    if (wrote && (buffer->unpublished || !publish_hold(flow, hold))) {
        publish_later(hold);
        return;
    }
    if (wrote && buffer->fix_count) {
        struct requester requester = {.flow = flow, .context = context, .in_background = true};
        /* If this fails, the wait that must precede the address's next use brings the bytes. */
        (void)fixes_write_through_unlocking(&requester, hold);
    }
    hold_retire(context, hold);
}

/* Step 5 for `hold` and its siblings. A task that is cancelled publishes nothing. */
static NOT_INLINED gpubuf_status end_holds(struct flow *flow, gpubuf_task *task, struct hold *hold,
                                           gpubuf_fence fence, bool publishes, bool record_at_once)
{
    for (struct hold *next; hold; hold = next) {
        struct buffer *const buffer = hold->buffer;
        const bool wrote = publishes && (hold->mode & GPUBUF_WRITE);
        const struct box box = hold_box(hold);
        next = hold->sibling;
        word_lock_take(&buffer->lock);
        if (box.planes > 1 || !hazards_renew(&hold->copy->hazards, &box.plane, fence, wrote)) {
            const struct hazard hazard = hazard_of(&box, fence, wrote, false);
            hazards_record(flow, &hold->copy->hazards, &hazard);
        }
        record_at_once |= hold->record_at_once;
        record_at_once |=
            buffer->awaited_stream_count && hazards_forget_awaited(buffer, fence.timeline);
        end_hold_unlocking(flow, task, hold, wrote);
        word_lock_drop(&buffer->lock);
    }
    if (record_at_once && publishes) {
        (void)flow->services->fence_record(fence); /* if not now, it is recorded when needed */
    }
    return GPUBUF_OK;
}

static gpubuf_status end_task(struct flow *flow, gpubuf_task *task, bool publishes,
                              bool record_at_once)
{
    if (task->flags & GPUBUF_TASK_CAPTURED) {
        holds_drop(flow, task); /* its work runs when the graph does, in another action */
        return GPUBUF_OK;
    }
    const gpubuf_fence fence = flow->services->timeline_advance(task->lane->timeline);
    return end_holds(flow, task, holds_of(flow, task), fence, publishes, record_at_once);
}

/* A watched task's event is recorded at once: an upload may soon want one of its copies' memory. */
static NOT_INLINED gpubuf_status register_slowly(struct flow *flow, gpubuf_task *task)
{
    const bool may_guess = context_of(flow, task)->is_watched &&
                           !(task->flags & GPUBUF_TASK_CAPTURED) && watch_action(flow, task);
    const gpubuf_status status = end_task(flow, task, true, may_guess);
    if (may_guess) {
        guess_after_action(flow, task->lane);
    }
    return status;
}

/* Ends a hold that nobody waits for, and that repeats an earlier action. False for any other. */
static FAST_PATH bool end_plain_hold(struct context *context, struct buffer *buffer,
                                     struct hold *hold, gpubuf_fence fence)
{
    assert_locked(&buffer->lock);
    struct copy *const copy = hold->copy;
    const uint8_t reasons =
        buffer->slow_path_only | buffer->awaited_stream_count | hold->record_at_once;
    if (UNLIKELY(reasons) || UNLIKELY(buffer->holds != hold)) {
        return false;
    }
    /* A write has nothing to publish if every other copy is wholly stale already. */
    const bool is_recorded = hold->mode == GPUBUF_READ
                                 ? hazards_renew(&copy->hazards, &hold->region, fence, false)
                                 : buffer->only_current_copy == copy &&
                                       hazards_renew(&copy->hazards, &hold->region, fence, true);
    if (LIKELY(is_recorded)) {
        drop_unnoticed(context, buffer, hold);
    }
    return is_recorded;
}

gpubuf_status async_register_action(void *self, gpubuf_task *task)
{
    struct flow *const flow = self;
    struct context *const context = context_of(flow, task);
    if (UNLIKELY(context->is_watched ||
                 (task->flags & (GPUBUF_TASK_CAPTURED | GPUBUF_TASK_BOXES)))) {
        return register_slowly(flow, task);
    }
    struct hold *hold = holds_of(flow, task);
    const gpubuf_fence fence = flow->services->timeline_advance(task->lane->timeline);
    while (hold) {
        struct buffer *const buffer = hold->buffer;
        struct hold *const next = hold->sibling;
        if (UNLIKELY(!word_lock_try(&buffer->lock))) {
            break;
        }
        const bool has_ended = end_plain_hold(context, buffer, hold, fence);
        word_lock_drop(&buffer->lock);
        if (UNLIKELY(!has_ended)) {
            break;
        }
        hold = next;
    }
    return UNLIKELY(hold) ? end_holds(flow, task, hold, fence, true, false) : GPUBUF_OK;
}

gpubuf_status async_cancel_action(void *self, gpubuf_task *task)
{
    return end_task(self, task, false, false);
}

gpubuf_status async_wait_till_ready(void *self, gpubuf_task *task)
{
    struct flow *const flow = self;
    struct context *const context = context_of(flow, task);
    for (const struct hold *hold = holds_of(flow, task); hold; hold = hold->sibling) {
        word_lock_take(&hold->buffer->lock);
        fixes_mark_streams(flow, hold->buffer, &hold->region, hold_writes(hold));
        const struct box box = hold_box(hold);
        hazards_gather_box(flow, hold->copy, &box, hold_writes(hold), NULL, &context->waits);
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
    TRY(prepare_slowly(self, task));
    holds_drop(self, task);
    return GPUBUF_OK;
}

static gpubuf_status forget_contents(struct flow *flow, const struct hold *hold)
{
    struct buffer *const buffer = hold->buffer;
    assert(!hold->is_box);
    TRY(publish_postponed(flow, buffer));
    buffer->only_current_copy = NULL;
    if (!ranges_remove(&buffer->written, &hold->region)) {
        return fail_malloc(flow);
    }
    struct copy_search search = copies_overlapping(buffer, &hold->region);
    for (struct copy *copy; (copy = copies_next(&search));) {
        host_copy_may_be_stale(flow, copy);
    }
    return GPUBUF_OK;
}

gpubuf_status async_discard(void *self, gpubuf_task *task)
{
    struct flow *const flow = self;
    TRY(holds_create(flow, task));
    gpubuf_status status = holds_take(flow, task);
    for (const struct hold *hold = holds_of(flow, task); hold && status == GPUBUF_OK;
         hold = hold->sibling) {
        word_lock_take(&hold->buffer->lock);
        status = forget_contents(flow, hold);
        word_lock_drop(&hold->buffer->lock);
    }
    holds_drop(flow, task);
    return status;
}
