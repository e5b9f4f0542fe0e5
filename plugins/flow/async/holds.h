/* Holds: the ranges that open tasks keep from each other. */
#ifndef ASYNC_HOLDS_H
#define ASYNC_HOLDS_H

#include "state.h"

/* Holds every access of the task, or none. A prefetch leaves out those that conflict. */
gpubuf_status holds_acquire(struct flow *flow, gpubuf_task *task);

/* Lets go of them, and publishes nothing. */
void holds_drop(struct flow *flow, gpubuf_task *task);

/* With the buffer's lock held: tells whoever waits for its holds that one has ended. */
void holds_announce(struct flow *flow, struct tracked *buffer, gpubuf_task *task);

void holds_free_spare(struct lane *lane);

/* A prefetch writes nothing, whatever its mode. */
static inline bool hold_writes(const struct hold *hold)
{
    return (hold->mode & GPUBUF_WRITE) && !(hold->task->flags & GPUBUF_TASK_PREFETCH);
}

/* With the buffer's lock held: whether another task's hold conflicts with the access. */
bool is_held_against(const struct tracked *buffer, const gpubuf_task *task,
                     const gpubuf_access *access);

/* With the buffer's lock held: makes the lane's first spare hold the task's. */
static FAST_PATH struct hold *hold_link(const struct flow *flow, struct lane *lane,
                                        gpubuf_task *task, gpubuf_access *access,
                                        struct tracked *buffer)
{
    struct hold *const hold = lane->spare_holds;
    lane->spare_holds = hold->sibling;
    hold->sibling = holds_of(flow, task);
    task->state[flow->layer] = hold;
    if (LIKELY(!buffer->holds)) {
        buffer->only_holder = task;
    } else if (buffer->only_holder != task) {
        buffer->only_holder = NULL;
    }
    hold->next = buffer->holds;
    buffer->holds = hold;
    hold->buffer = buffer;
    hold->task = task;
    hold->access = access;
    hold->region = access->region;
    hold->mode = access->mode;
    hold->started = false;
    hold->nested = false;
    hold->record_at_once = false;
    return hold;
}

/* With the buffer's lock held. */
static FAST_PATH void hold_unlink(struct flow *flow, struct hold *hold, gpubuf_task *task)
{
    struct tracked *const buffer = hold->buffer;
    struct hold **link = &buffer->holds;
    while (*link != hold) {
        link = &(*link)->next;
    }
    *link = hold->next;
    if (UNLIKELY(buffer->awaited || buffer->abandoned)) {
        holds_announce(flow, buffer, task);
    }
}

static inline void hold_keep_spare(struct lane *lane, struct hold *hold)
{
    hold->sibling = lane->spare_holds;
    lane->spare_holds = hold;
}

#endif
