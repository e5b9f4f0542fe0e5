/*
 * Freed blocks that the CPU cannot touch yet. Merging one at once would make its neighbours wait
 * for its work too, so a heap that `defers` keeps it apart.
 */
#ifndef PLUGINS_STRATEGY_POOL_DEFERRED_H
#define PLUGINS_STRATEGY_POOL_DEFERRED_H

#include "plugins/strategy/pool/heap.h"

void deferred_add(heap *owner, block *freed);

/*
 * Frees deferred blocks until one fits, and returns it: those that are done, and pending ones only
 * while so much is deferred that the heap should not grow. NULL if none does.
 */
block *deferred_find(heap *owner, size_t size);

/* Frees them all, with their fences. */
void deferred_flush(heap *owner);

#endif
