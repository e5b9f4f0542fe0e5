/*
 * Waiting for a device's memory, in order of arrival.
 *
 * Threads spill at the same time, with no lock, so each may take what another has just freed. A
 * request that finds nothing more to spill therefore joins the device's queue, in which only the
 * first tries again. It is woken by each change that another thread makes: a copy is allocated or
 * freed, or loses its obstacle, or a block is freed. It fails only after an attempt that no such
 * change disturbed.
 *
 * While the queue is not empty, a new prepare that would take memory goes to its end. A thread
 * that holds an action does not, and if it must join, it joins at the front.
 */
#ifndef PLUGINS_FLOW_ASYNC_MEMORY_QUEUE_H
#define PLUGINS_FLOW_ASYNC_MEMORY_QUEUE_H

#include "plugins/flow/async/async.h"

/*
 * Brackets work whose memory is not in the LRU queue, and may yet be given up: allocating a copy,
 * freeing one, or placing a task by spilling. No request is refused while there is any.
 */
static inline void memory_work_begin(struct device *device)
{
    device->busy_count++;
}

void memory_work_end(struct device *device, struct context *context);
void memory_work_end_locked(struct device *device, struct context *context);

/* Tells the first waiter that `context`, which may be NULL, has changed what could be had. */
void memory_changed_locked(struct device *device, struct context *context);
void memory_changed(struct device *device);

/* Before an attempt: from now on, other threads' changes to the device count as disturbing it. */
void memory_begin_attempt(struct device *device, struct waiter *waiter);
bool memory_was_disturbed(struct device *device, const struct waiter *waiter);

/* Neither blocks, and each does nothing if it has been done. */
void memory_queue_join(struct flow *flow, struct device *device, struct waiter *waiter);
void memory_queue_leave(const struct flow *flow, struct waiter *waiter);

/* The operation of gpubuf_flow. */
void async_block_freed(void *self, int device);

/* Sleeps until the waiter is the first. */
void memory_queue_await_turn(struct waiter *waiter);

/* An attempt that found nothing more to spill. */
struct shortage {
    int device;
    size_t needed;              /* the least that it could do with */
    size_t capacity;            /* of the device */
    bool only_tries;            /* it would rather be busy than sleep */
    bool shared_oversized_copy; /* see placement.h */
    bool met_capture;           /* more could be spilled once a graph capture has ended */
};

enum shortage_outcome {
    SHORTAGE_TRY_AGAIN,
    SHORTAGE_BUSY, /* other actions are in the way, and it may not wait, or they are orphans */
    SHORTAGE_NO_ROOM
};

/* Joins the queue, and sleeps until another attempt could succeed or it is clear that none can. */
enum shortage_outcome memory_await(struct flow *flow, struct waiter *waiter,
                                   const struct shortage *shortage);

#endif
