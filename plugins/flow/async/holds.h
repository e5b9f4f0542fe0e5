/* Holds: the ranges that open tasks keep from each other. */
#ifndef PLUGINS_FLOW_ASYNC_HOLDS_H
#define PLUGINS_FLOW_ASYNC_HOLDS_H

#include "plugins/flow/async/async.h"

/* Holds every access of the task, or none. A prefetch leaves out those that conflict. */
gpubuf_status holds_acquire(struct flow *flow, gpubuf_task *task);

/* Lets go of them, and publishes nothing. */
void holds_drop(struct flow *flow, gpubuf_task *task);

/* Tells whoever waits for its holds that one has ended. */
void holds_announce(struct flow *flow, struct buffer *buffer, gpubuf_task *task);

void holds_free_spare(struct context *context);

/* A prefetch writes nothing, whatever its mode. */
static inline bool hold_writes(const struct hold *hold)
{
    return (hold->mode & GPUBUF_WRITE) && !(hold->task->flags & GPUBUF_TASK_PREFETCH);
}

/* Whether another task's hold conflicts with the access. */
bool is_held_against(const struct buffer *buffer, const gpubuf_task *task,
                     const gpubuf_access *access);

/* Makes the context's first spare hold the task's. */
static FAST_PATH struct hold *hold_link(const struct flow *flow, struct context *context,
                                        gpubuf_task *task, gpubuf_access *access,
                                        struct buffer *buffer)
{
    assert_locked(&buffer->lock);
    struct hold *const hold = context->spare_holds;
    context->spare_holds = hold->sibling;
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

static FAST_PATH void hold_unlink(struct flow *flow, struct hold *hold, gpubuf_task *task)
{
    assert_locked(&hold->buffer->lock);
    struct buffer *const buffer = hold->buffer;
    struct hold **link = &buffer->holds;
    while (*link != hold) {
        link = &(*link)->next;
    }
    *link = hold->next;
    if (UNLIKELY(buffer->awaited || buffer->abandoned)) {
        holds_announce(flow, buffer, task);
    }
}

static inline void hold_keep_spare(struct context *context, struct hold *hold)
{
    hold->sibling = context->spare_holds;
    context->spare_holds = hold;
}

#endif
