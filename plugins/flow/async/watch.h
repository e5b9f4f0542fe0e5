/*
 * Watching a device that is short of memory, so that loops/advice.h can learn the program's loop.
 *
 *     register --> watch.c --> advice --+--> loop_victim.c   what to spill
 *                                       +--> guess.c         what to write back and fetch now
 *
 * Watching starts when an allocation first fails, and ends when none has failed for a long time.
 * loops/forecast.h defines use, step, role and pass.
 */
#ifndef PLUGINS_FLOW_ASYNC_WATCH_H
#define PLUGINS_FLOW_ASYNC_WATCH_H

#include "plugins/flow/async/async.h"
#include "plugins/flow/async/backlog.h"
#include "plugins/flow/async/loops/advice.h"

struct watch {
    mutex lock; /* protects the rest, and each buffer's role on this device */
    struct advice advice;
    struct loop_use *step; /* room for one action's uses */
    size_t step_capacity;
    struct backlog backlog; /* kept only while the loop is erratic */

    size_t room;             /* what copies can have of the device, as far as is known */
    size_t left_by_blocks;   /* of the limit, when that was last looked at */
    uint64_t next_look;      /* the advice's time to look at it again */
    uint64_t last_shortage;  /* the advice's time when an allocation last failed */
    struct guesser *guesser; /* see guess.h; NULL until the first guess */
};

/* NULL until the device is first short of memory. */
static inline struct watch *watch_of(const struct flow *flow, int device)
{
    return atomic_load_explicit(&flow->devices[device].watch, memory_order_acquire);
}

/* An action's copy of `bytes` did not fit. Starts watching, unless that is turned off. */
void watch_shortage(struct flow *flow, int device, size_t bytes);

/* A guess's copy did not fit. That keeps the watch going, but does not change its `room`. */
void watch_still_short(struct flow *flow, int device);

/* Sets context.is_watched: true while its device is watched, or for the host while any is. */
void watch_update_context(const struct flow *flow, struct context *context);

/* Call it just before an action is registered. True if there may now be something to guess. */
bool watch_action(struct flow *flow, const gpubuf_task *task);

/* Call it when a buffer is released. Afterwards the advice cannot lead to it. */
void watch_release(struct flow *flow, struct buffer *buffer);

/* The buffer that has the use's role, with its lock taken; or NULL. */
struct buffer *watch_lock_buffer(const struct watch *watch, const struct loop_use *use);

/* The bytes that a use declared, or all that its window has room for. */
struct box watch_box_of(const struct loop_use *use);

/* The copy that a use stands for, if it is on the device and may be spilled; or NULL. */
struct copy *watch_find_copy(const struct buffer *buffer, int device, const struct loop_use *use);

void watch_destroy(struct flow *flow, int device);

#endif
