/* Finds a block in one heap, growing it if need be: where, and by how much. */
#ifndef PLUGINS_STRATEGY_POOL_GROWTH_H
#define PLUGINS_STRATEGY_POOL_GROWTH_H

#include "plugins/strategy/pool/heap.h"

/*
 * A free block of at least `size`, with a spare record to carve it, taking at most `allowed` new
 * bytes. GPUBUF_ERROR_OUT_OF_MEMORY may come without a message.
 */
gpubuf_status growth_obtain(heap *owner, size_t size, size_t allowed, block **out);

#endif
