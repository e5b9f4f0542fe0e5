/*
 * Gives a heap more memory for one request. It is decided under the heap's lock and carried out
 * without it, so other threads go on allocating and freeing while the driver maps.
 */
#ifndef PLUGINS_STRATEGY_POOL_GROWTH_H
#define PLUGINS_STRATEGY_POOL_GROWTH_H

#include "plugins/strategy/pool/site.h"

typedef struct growth {
    heap *owner;
    claimed_site site; /* empty if the memory is to be a slab */
    size_t bytes;      /* to take from the upstream */
    size_t committed;  /* of the limit, so far; it must reach `bytes` */
    size_t in_transit;
    bool is_optional; /* waiting for another stream might have served instead */
} growth;

/* Comes before the lock is dropped. From then on one of the next two must follow. */
void growth_begin(growth *self);

/* Takes the memory, and from it the request's result. A failure changes nothing. */
gpubuf_status growth_perform(growth *self, allocation *wanted, block_filter filter);

void growth_abandon(growth *self);

/*
 * Chooses how to grow by at most `allowed` bytes, and does. It is called with the heap's lock, and
 * returns without. If it `is_optional`, it leaves plenty of the device free.
 * GPUBUF_ERROR_OUT_OF_MEMORY may come without a message.
 */
gpubuf_status growth_unlock_and_serve(heap *owner, allocation *wanted, size_t allowed,
                                      bool is_optional);

/*
 * Lengthens a used block by the request's size, if what lies above it is free or can be mapped.
 * GPUBUF_ERROR_OUT_OF_MEMORY may come without a message.
 */
gpubuf_status growth_extend(block *used, allocation *wanted);

#endif
