/*
 * Changing a buffer's size.
 *
 * A whole copy's block may be longer than the buffer: the rest is its *spare*. A resize that fits
 * every such block changes only numbers. Otherwise the copy first gets a longer block, in the first
 * of these ways that works, while the buffer still has its old size:
 *
 *     the strategy can extend it  it stays where it is
 *     it holds nothing current    it is freed
 *     there is room for both      its bytes move to a new block in the same place
 *     it can be spilled           it is, and the next action there makes a new copy
 *     both sides share it         its bytes wait in pageable memory while the blocks are exchanged
 *
 * So a failure leaves the buffer as it was, and no device needs room for it twice. Windows stay as
 * they are. spare.h says how much spare a new block gets.
 */
#ifndef PLUGINS_FLOW_ASYNC_RESIZE_H
#define PLUGINS_FLOW_ASYNC_RESIZE_H

#include "plugins/flow/async/async.h"

/* The operation of gpubuf_flow. */
gpubuf_status async_resize(void *self, gpubuf_task *task, size_t bytes);

#endif
