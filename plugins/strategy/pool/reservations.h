/* A heap's memory as reserved addresses, which are mapped and unmapped in chunks. */
#ifndef PLUGINS_STRATEGY_POOL_RESERVATIONS_H
#define PLUGINS_STRATEGY_POOL_RESERVATIONS_H

#include "plugins/strategy/pool/heap.h"

/* Reserves more addresses, with room for `size`, and makes them the frontier. It takes the lock. */
gpubuf_status reservations_add(heap *owner, size_t size);

/* Gives them all back, whatever is in them. No other thread may be using the heap. */
void reservations_destroy(heap *owner);

/* How much of a hole may be mapped. The frontier keeps a granule, so that it never vanishes. */
static inline size_t hole_usable_size(const heap *owner, const block *hole)
{
    return hole == owner->frontier ? hole->size - owner->supply->granule : hole->size;
}

/* Claims the first `bytes` of a hole. It needs a spare record. */
block *hole_claim(heap *owner, block *hole, size_t bytes);

/* Has the upstream map a claimed hole, all or nothing. No lock may be held. */
gpubuf_status hole_map(const block *claimed);

/* Notes which chunks hole_map() made. */
void hole_note_mapped(heap *owner, const block *claimed);

/* Makes a hole of a claimed block that has no memory behind it. */
void hole_insert(heap *owner, block *claimed);

/* The whole chunks within a free block: as few as hold `wanted`, or all that there are. */
span chunks_within(const heap *owner, const block *freed, size_t wanted);

/* Has the upstream unmap a claimed block of whole chunks. No lock may be held. */
void chunks_unmap(const block *claimed);

#endif
