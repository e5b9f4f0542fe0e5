/*
 * How much *spare* a whole copy gets: memory past the buffer's end, for it to grow into.
 *
 * Only a buffer that is growing gets any. Spare in proportion to the size makes the cost of growing
 * constant for each byte, on average. It must never be why an action fails or a loop does not fit,
 * so a device gives only some of what is free, and takes it back when a task needs that.
 */
#ifndef PLUGINS_FLOW_ASYNC_SPARE_H
#define PLUGINS_FLOW_ASYNC_SPARE_H

#include "plugins/flow/async/async.h"

/* For a copy of `bytes`, where memory is plentiful. */
size_t spare_at_most(size_t bytes);

/* For a copy of `bytes` that an action makes on a device. `task_bytes` is of all its buffers. */
size_t spare_for_action(struct flow *flow, int device, size_t bytes, size_t task_bytes,
                        bool is_full);

/* What copies could still take of a device without spilling, as far as the flow knows. */
size_t spare_free_bytes(struct flow *flow, int device);

/* Whether the buffer has shrunk so far that a whole copy is worth moving to a shorter block. */
bool spare_is_excessive(const struct copy *copy);

/* copy_allocate for a whole copy of `bytes`, with as much of `spare` as the strategy will give. */
gpubuf_status spare_allocate(struct flow *flow, struct context *context, struct buffer *buffer,
                             int place, size_t bytes, size_t spare, struct copy **out);

/* Spills those of the task's copies that have spare. `all` is false if one was in use. */
gpubuf_status spare_give_back(struct flow *flow, const gpubuf_task *task, bool *all);

#endif
