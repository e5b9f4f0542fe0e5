/* Taking holds all at once, and waiting for those of others. */
#include "plugins/flow/async/holds.h"

#include "plugins/flow/async/copies.h"

#include <stdlib.h>

enum outcome {
    HELD,
    CONFLICT,
    NOT_NESTED
};

void holds_announce(struct flow *flow, struct buffer *buffer, gpubuf_task *task)
{
    assert_locked(&buffer->lock);
    task->held_abandoned = task->held_abandoned || buffer->abandoned;
    if (buffer->awaited) {
        buffer->awaited = false;
        mutex_take(&flow->ended_lock);
        flow->ended_count++;
        pthread_cond_broadcast(&flow->ended);
        mutex_drop(&flow->ended_lock);
    }
}

void holds_drop(struct flow *flow, gpubuf_task *task)
{
    for (struct hold *hold; (hold = holds_of(flow, task));) {
        task->state[flow->layer] = hold->sibling;
        word_lock_take(&hold->buffer->lock);
        hold_unlink(flow, hold, task);
        word_lock_drop(&hold->buffer->lock);
        hold_keep_spare(context_of(flow, task), hold);
    }
}

void holds_free_spare(struct context *context)
{
    while (context->spare_holds) {
        struct hold *const hold = context->spare_holds;
        context->spare_holds = hold->sibling;
        free(hold);
    }
}

/* A task with many operands on one buffer must not scan its own for each. */
static const struct hold *holds_unless_all_own(const struct buffer *buffer, const gpubuf_task *task)
{
    return buffer->only_holder == task ? NULL : buffer->holds;
}

static bool can_nest_in(const struct hold *hold, const gpubuf_task *task,
                        const gpubuf_access *access)
{
    /* Fixing touches no byte, so an output can be fixed inside the action that writes it. */
    const gpubuf_mode needed =
        task->flags & GPUBUF_TASK_FIXES ? access->mode & GPUBUF_WRITE : access->mode;
    return hold->task != task && hold->task->lane == task->lane &&
           (hold->mode & needed) == needed && region_overlaps(&hold->region, &access->region) &&
           copy_serves(hold->copy, &access->region);
}

/* Whether this hold and later ones in the same copy contain the access between them. */
static bool contain_together(const struct hold *first, const gpubuf_task *task,
                             const gpubuf_access *access)
{
    ranges held = {0};
    bool ok = true;
    for (const struct hold *hold = first; ok && hold; hold = hold->next) {
        if (can_nest_in(hold, task, access) && hold->copy == first->copy) {
            ok = ranges_add(&held, &hold->region);
        }
    }
    ok = ok && ranges_cover(&held, &access->region);
    ranges_clear(&held);
    return ok;
}

static const struct hold *find_outer(const struct buffer *buffer, const gpubuf_task *task,
                                     const gpubuf_access *access)
{
    const struct hold *partial = NULL;
    for (const struct hold *hold = holds_unless_all_own(buffer, task); hold; hold = hold->next) {
        if (can_nest_in(hold, task, access)) {
            if (region_contains(&hold->region, &access->region)) {
                return hold;
            }
            partial = partial ? partial : hold;
        }
    }
    return partial && contain_together(partial, task, access) ? partial : NULL;
}

bool is_held_against(const struct buffer *buffer, const gpubuf_task *task,
                     const gpubuf_access *access)
{
    assert_locked(&buffer->lock);
    const bool writes = (access->mode & GPUBUF_WRITE) && !(task->flags & GPUBUF_TASK_PREFETCH);
    for (const struct hold *hold = holds_unless_all_own(buffer, task); hold; hold = hold->next) {
        if (hold->task != task && (writes || hold_writes(hold)) &&
            region_overlaps(&hold->region, &access->region)) {
            return true;
        }
    }
    return false;
}

static enum outcome try_hold(const struct flow *flow, gpubuf_task *task, gpubuf_access *access,
                             struct buffer *buffer)
{
    assert_locked(&buffer->lock);
    /* The outer hold has kept out every other context that could conflict. */
    const struct hold *const outer = find_outer(buffer, task, access);
    if (!outer && (task->flags & GPUBUF_TASK_CAPTURED)) {
        return NOT_NESTED;
    }
    if (!outer && is_held_against(buffer, task, access)) {
        return CONFLICT;
    }
    struct hold *const hold = hold_link(flow, context_of(flow, task), task, access, buffer);
    hold->window.bytes = 0;
    hold->nested = outer != NULL;
    hold->copy = outer ? outer->copy : NULL;
    return HELD;
}

static gpubuf_status await_end(struct flow *flow, const gpubuf_task *task,
                               const gpubuf_access *access)
{
    const bool tries = task->flags & GPUBUF_ACTION_TRY;
    if (tries || flow->services->thread_holds_action(flow->services)) {
        return flow->services->fail(
            GPUBUF_ERROR_BUSY, "bytes %zu to %zu of buffer \"%s\" are held by an open action%s",
            access->region.offset, region_end(&access->region), access->storage->label,
            tries ? ""
                  : ", and this thread may not wait while it has one open itself; end that first, "
                    "or nest in it with the same context and no stronger mode");
    }
    struct buffer *const buffer = buffer_of(flow, access->storage);
    word_lock_take(&buffer->lock);
    const bool still_held = is_held_against(buffer, task, access);
    buffer->awaited = buffer->awaited || still_held;
    /* Taken before the buffer is let go, so that no hold can end unheard in between. */
    mutex_take(&flow->ended_lock);
    word_lock_drop(&buffer->lock);
    for (const uint64_t count = flow->ended_count; still_held && flow->ended_count == count;) {
        mutex_drop_and_wait(&flow->ended_lock, &flow->ended);
    }
    mutex_drop(&flow->ended_lock);
    return GPUBUF_OK;
}

static gpubuf_status refuse_capture(const struct flow *flow, const gpubuf_access *access)
{
    return flow->services->fail(GPUBUF_ERROR_CAPTURING,
                                "a captured action uses buffer \"%s\" beyond the outer action; "
                                "declare it there, before gpubuf_context_begin_capture",
                                access->storage->label);
}

gpubuf_status holds_acquire(struct flow *flow, gpubuf_task *task)
{
    struct context *const context = context_of(flow, task);
    task->state[flow->layer] = NULL;
    unsigned round = 0;
    for (size_t i = 0; i < task->count;) {
        if (!context->spare_holds && !(context->spare_holds = calloc(1, sizeof(struct hold)))) {
            holds_drop(flow, task);
            return fail_malloc(flow);
        }
        gpubuf_access *const access = &task->accesses[i];
        struct buffer *const buffer = buffer_of(flow, access->storage);
        word_lock_take(&buffer->lock);
        const enum outcome outcome = try_hold(flow, task, access, buffer);
        word_lock_drop(&buffer->lock);
        if (outcome == HELD || (task->flags & GPUBUF_TASK_PREFETCH)) {
            i++;
            continue;
        }
        holds_drop(flow, task); /* waiting with no hold is what rules out deadlock */
        TRY(outcome == NOT_NESTED ? refuse_capture(flow, access) : await_end(flow, task, access));
        back_off(round++); /* two waiters that drop holds would keep waking each other */
        i = 0;
    }
    return GPUBUF_OK;
}
