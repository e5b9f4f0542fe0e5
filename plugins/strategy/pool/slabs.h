/* A heap's memory as slabs: plain allocations of the upstream's, taken and given back whole. */
#ifndef PLUGINS_STRATEGY_POOL_SLABS_H
#define PLUGINS_STRATEGY_POOL_SLABS_H

#include "plugins/strategy/pool/heap.h"

/* A slab that belongs to no heap. */
typedef struct loose_slab {
    segment *record;
    gpubuf_fence_set pending; /* an upstream that is itself a cache may give these */
} loose_slab;

/* Asks the upstream for a slab. No lock may be held. */
gpubuf_status slab_allocate(const supply *from, size_t bytes, loose_slab *out);

/* Gives it back to the upstream. No lock may be held. */
void slab_discard(const supply *from, loose_slab *unwanted);

/* Adds it to the heap as one claimed block. It needs a spare record. */
block *slab_add(heap *owner, loose_slab *added);

/* Whether the block is all of a slab. */
static inline bool slab_is_whole(const block *part)
{
    return part->below == part->above && segment_of_edge(part->below)->is_slab;
}

/* Takes the slab that a claimed block is all of out of its heap, ready for slab_discard(). */
loose_slab slab_remove(heap *owner, block *claimed);

/* Gives every slab back, whatever is in it. No other thread may be using the heap. */
void slabs_destroy(heap *owner);

#endif
