/*
 * A context's actions, and the thread that they belong to.
 *
 * Open actions belong to the thread that last prepared on their context: it has *claimed* the
 * context. Each thread lists the contexts that it has claimed, and drops the idle ones whenever it
 * looks, so "does this thread hold an action?" does not cost more as contexts grow in number.
 *
 * If the thread ends first, the context is *orphaned*. Its actions stay open, since another thread
 * may have been handed them, but nobody waits for them any more.
 */
#ifndef CORE_SRC_API_CONTEXT_OPEN_ACTIONS_H
#define CORE_SRC_API_CONTEXT_OPEN_ACTIONS_H

#include "core/src/api/context/context.h"

struct gpubuf_action {
    struct handle handle; /* has ACTION_MAGIC while it is open */
    gpubuf_context *context;
    size_t capacity;
    bool ends_slowly;            /* its end needs more than the flow's call */
    gpubuf_action *next, **link; /* among its context's, open or spare */
    size_t plane_pitch_count;    /* zero, unless it is open and has a box */
    gpubuf_task task;
    gpubuf_access accesses[];
};

/* By operand. They follow the accesses, and there is room for `capacity` of each. */
static inline size_t *action_plane_pitches(const gpubuf_action *action)
{
    return (size_t *)(void *)&action->task.accesses[action->capacity];
}

/* Relaxed, but atomic: a thread that has handed an action over may still look at it. */
static inline void action_set_magic(gpubuf_action *action, enum handle_magic magic)
{
    __atomic_store_n(&action->handle.magic, magic, __ATOMIC_RELAXED);
}

static inline void action_keep_spare(gpubuf_action *action)
{
    action_set_magic(action, RELEASED_MAGIC);
    action->handle.next = action->context->spare_actions;
    action->context->spare_actions = &action->handle;
}

/* Replaces the context's spare actions by one with room for `capacity` operands. */
gpubuf_status context_make_spare_action(gpubuf_context *context, size_t capacity);

/* For an action that is not open, and is no spare. */
void action_quarantine(gpubuf_action *action, const char *label);

/* Quarantines the spare actions, and ends the claim on it. */
void context_drop_actions(gpubuf_context *context);

static inline size_t context_open_actions(const gpubuf_context *context)
{
    return atomic_load_explicit(&context->open_actions, memory_order_relaxed);
}

/* Only the context's user changes the count, so this need not be one atomic step. */
static inline void context_set_open_actions(gpubuf_context *context, size_t count)
{
    atomic_store_explicit(&context->open_actions, count, memory_order_relaxed);
}

/* The thread that has claimed it, or zero. */
static inline uintptr_t context_claimant(const gpubuf_context *context)
{
    return atomic_load_explicit(&context->claimant, memory_order_relaxed);
}

static inline bool context_is_claimed_here(const gpubuf_context *context)
{
    return context_claimant(context) == (uintptr_t)pthread_self();
}

/* Can fail only the first time in each thread. */
gpubuf_status context_claim(gpubuf_context *context);

/* These two are described in gpubuf_services. */
bool thread_holds_action(const gpubuf_runtime *runtime);
bool lane_is_orphaned(const gpubuf_lane *lane);

/* Whether one of its open actions has an operand in the storage. */
bool context_holds(gpubuf_context *context, const gpubuf_storage *storage);

/* One of this thread's contexts that does, or NULL. */
gpubuf_context *thread_context_holding(const gpubuf_storage *storage);

#endif
