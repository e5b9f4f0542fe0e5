/*
 * Where in a heap's reservations to put a block that no free block can hold.
 *
 *   | used | free | hole | free | hole          | used |
 *          |<──────── the site ────────>|             its cost is the parts of holes in it
 */
#ifndef PLUGINS_STRATEGY_POOL_SITE_H
#define PLUGINS_STRATEGY_POOL_SITE_H

#include "plugins/strategy/pool/filter.h"
#include "plugins/strategy/pool/heap.h"

typedef struct site {
    block *first; /* the lowest block that it touches; NULL if the heap has no site */
    span span;
    size_t cost;      /* the bytes to map */
    size_t hole_size; /* of the hole that it was found from: of equal sites, the tightest is best */
} site;

/* A claimed site: neighbouring blocks, each BLOCK_CLAIMED or BLOCK_CLAIMED_HOLE. */
typedef struct claimed_site {
    block *first, *last;
    size_t hole_bytes;
} claimed_site;

/* The site that costs least, using only free blocks that the filter accepts. */
site site_find(const heap *owner, block_filter filter, size_t size);

/* The one that starts at `first`, if there is one. */
site site_starting_at(const heap *owner, block_filter filter, block *first, size_t size);

/* Claims a site just found, and up to `extra` more of the frontier. It needs spare records. */
claimed_site site_claim(heap *owner, const site *found, size_t extra);

/* Maps its holes, all or nothing. No lock may be held. */
gpubuf_status site_map(const claimed_site *claimed);

/* Joins a mapped site into one claimed block. */
block *site_join(heap *owner, const claimed_site *mapped);

/* Puts back a site that has not been mapped. */
void site_unclaim(heap *owner, const claimed_site *claimed);

#endif
