/*
 * Holds: the regions that open actions keep from each other.
 *
 * A prepare takes all its holds or none, so two cannot deadlock. One that must wait leaves its
 * holds queued on their buffers, and later prepares that conflict with them wait behind it: each
 * gets its turn in order of arrival. A thread that has an action open never waits, and so goes
 * ahead of the queue.
 */
#ifndef PLUGINS_FLOW_ASYNC_HOLDS_H
#define PLUGINS_FLOW_ASYNC_HOLDS_H

#include "plugins/flow/async/async.h"

/* A list is quicker than the index up to about this length. Most buffers have one or two. */
enum {
    MOST_LISTED_HOLDS = 8
};

/* Gives the task a hold for each access, none of them taken. holds_drop must follow a success. */
gpubuf_status holds_create(struct flow *flow, gpubuf_task *task);

/* Takes them all, sleeping until it can if the task may. A prefetch drops those that conflict. */
gpubuf_status holds_take(struct flow *flow, gpubuf_task *task);

/* Under its buffer's lock: whether a hold that is not taken would have to wait for another. */
bool hold_has_blocker(const struct flow *flow, const struct hold *hold);

/* Lets go of them but keeps their place in the queue, so that the task can wait for memory. */
void holds_queue(struct flow *flow, gpubuf_task *task);

/* Ends them, in whatever state, and publishes nothing. */
void holds_drop(struct flow *flow, gpubuf_task *task);

/* Takes one hold out of its buffer, and wakes whoever waits for it. Its `copy` stays readable. */
void hold_release(struct flow *flow, struct context *context, struct hold *hold);

/* Keeps the copy in place for the hold, or undoes that. */
void hold_set_copy(struct flow *flow, struct context *context, struct hold *hold,
                   struct copy *copy);

void holds_free_spare(struct context *context);

/* Goes through the holds that are taken. It does not outlast the buffer's lock. */
struct hold_search {
    struct hold *next_listed;
    const struct use_index *index;
    struct use_search uses; /* of the box's bounds */
    struct box box;
};

/* Those that conflict with reading, or writing, the region. All that overlap do with writing. */
struct hold_search holds_conflicting(const struct buffer *buffer, const gpubuf_region *region,
                                     bool writes);
struct hold_search holds_conflicting_with(const struct hold *hold);
struct hold *holds_next(struct hold_search *search);

/* For the fast path: whether the short list has room for the access, and nothing against it. */
bool holds_list_admits(const struct buffer *buffer, const gpubuf_task *task,
                       const gpubuf_access *access);

/* For going through a task's buffers: the next hold from this one on that is its buffer's first. */
static inline struct hold *holds_first_on_buffer(struct hold *hold)
{
    while (hold && !hold->is_first_on_buffer) {
        hold = hold->sibling;
    }
    return hold;
}

/* A prefetch writes nothing, whatever its mode. */
static inline bool hold_writes(const struct hold *hold)
{
    return (hold->mode & GPUBUF_WRITE) && !(hold->task->flags & GPUBUF_TASK_PREFETCH);
}

/* Links a spare hold in front of the task's `others`. Its buffer does not know of it yet. */
static FAST_PATH struct hold *hold_from_spare(struct context *context, const gpubuf_task *task,
                                              const gpubuf_access *access, struct buffer *buffer,
                                              struct hold *others)
{
    struct hold *const hold = context->spare_holds;
    assert(!hold->sleepers);
    context->spare_holds = hold->sibling;
    hold->sibling = others;
    hold->buffer = buffer;
    hold->task = task;
    hold->region = access->region;
    hold->mode = access->mode;
    return hold;
}

static inline void hold_keep_spare(struct context *context, struct hold *hold)
{
    hold->sibling = context->spare_holds;
    context->spare_holds = hold;
}

/* The same for a hold that may be of a box. */
static inline void hold_retire(struct context *context, struct hold *hold)
{
    hold->is_box = false;
    hold_keep_spare(context, hold);
}

#endif
