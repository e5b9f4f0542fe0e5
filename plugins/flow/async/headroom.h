/*
 * Headroom: device memory that is left free for the driver, which needs some to load a kernel, and
 * for libraries such as cuBLAS, which allocate when they start.
 *
 * While the flow keeps headroom, the core refuses to take that memory from the driver. To the pool
 * and to the rest of the flow this looks like a full device, so buffers spill. Memory that the
 * pool hands out again never reaches that check, and so costs no driver call.
 *
 * Headroom is soft. When nothing is left to spill, the flow gives it up and the request is tried
 * again. The next new copy starts to keep it again.
 */
#ifndef PLUGINS_FLOW_ASYNC_HEADROOM_H
#define PLUGINS_FLOW_ASYNC_HEADROOM_H

#include "plugins/flow/async/async.h"

/* Before a new copy of `bytes` is allocated. Blocks if it has the pool give memory back. */
void headroom_before_allocating(struct flow *flow, int device, size_t bytes);

/* After it has been, or before a block of `more_bytes` is: remembers if that takes the headroom. */
void headroom_note_taken(struct flow *flow, int device, size_t more_bytes);

/* Keeps headroom again, since there is something to spill for it. */
void headroom_keep(struct flow *flow, int device);

/* Whether headroom was being kept, so that an allocation that failed is worth another try. */
bool headroom_give_up(struct flow *flow, struct context *context, int device);

/* Asks the driver what is free, adjusts the headroom to it, and returns how much is missing. */
size_t headroom_measure(struct flow *flow, int device);

/* Has the pool give back what it caches, which is no headroom until the driver has it. Blocks. */
void headroom_trim(const struct flow *flow, int device);

#endif
