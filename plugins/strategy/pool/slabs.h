/* A heap's memory as slabs: plain blocks of the upstream's, taken and given back whole. */
#ifndef PLUGINS_STRATEGY_POOL_SLABS_H
#define PLUGINS_STRATEGY_POOL_SLABS_H

#include "plugins/strategy/pool/heap.h"

/* Adds a slab of `bytes` as the free block `out`. It needs a spare record. */
gpubuf_status slabs_add(heap *owner, size_t bytes, block **out);

/* Whether a free block is all of a slab. */
static inline bool slabs_is_whole(const block *freed)
{
    return freed->below == freed->above && segment_of_edge(freed->below)->is_slab;
}

/* Gives back the slab that a free block with no fences is all of. */
void slabs_remove(heap *owner, block *freed);

/* Gives every slab back, whatever is in it. */
void slabs_destroy(heap *owner);

#endif
