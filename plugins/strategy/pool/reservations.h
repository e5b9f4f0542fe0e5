/* A heap's memory as reserved addresses, mapped and unmapped in pieces. */
#ifndef PLUGINS_STRATEGY_POOL_RESERVATIONS_H
#define PLUGINS_STRATEGY_POOL_RESERVATIONS_H

#include "plugins/strategy/pool/heap.h"

/* Addresses from `begin` up to `end`. */
typedef struct span {
    char *begin, *end;
} span;

/* A place for a block, made of free blocks and holes. */
typedef struct site {
    block *hole; /* the first that it touches; NULL if the heap has no place for it */
    span span;
    size_t cost; /* the bytes to map */
} site;

/* The site that needs the least mapping. It lasts until the heap changes. */
site reservations_find_site(const heap *owner, size_t size);

/* Reserves another range, with room for `size`. */
gpubuf_status reservations_add(heap *owner, size_t size);

/* Maps a site, and at the frontier up to `extra` more. `out` is the free block that holds it. */
gpubuf_status reservations_fill(heap *owner, const site *planned, size_t extra, block **out);

/* Whole pieces of a free block from `from` on: as few as hold `wanted`, or all that there are. */
span reservations_whole_pieces(const heap *owner, const block *freed, const char *from,
                               size_t wanted);

/* Unmaps whole pieces of a free block that has no fences. It needs heap_stock_records. */
void reservations_unmap(heap *owner, block *freed, span pieces);

/* Gives every range back, whatever is in it. */
void reservations_destroy(heap *owner);

static inline size_t span_size(span self)
{
    return (size_t)(self.end - self.begin);
}

#endif
