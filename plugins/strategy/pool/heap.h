/*
 * A heap: blocks with best fit and immediate coalescing, in constant time, under one lock word.
 *
 * Its memory lies in segments. A range is reserved addresses, mapped piece by piece; a slab is one
 * block of the upstream's. Unless it says otherwise, a function needs the heap's lock.
 */
#ifndef PLUGINS_STRATEGY_POOL_HEAP_H
#define PLUGINS_STRATEGY_POOL_HEAP_H

#include "common/lock.h"
#include "plugins/strategy/pool/bins.h"
#include "plugins/strategy/pool/supply.h"

enum {
    /* Processors fetch cache lines in pairs. */
    UNSHARED_ALIGNMENT = 2 * CACHE_LINE,
    MOST_SLAB_PER_BYTE = 64, /* see heap_is_too_wide */
};

#define MAX_SLAB_STEP (64 * MIB)

typedef struct segment {
    block edge; /* its `next` and `link` chain the heap's reservations, slabs or small_slabs */
    gpubuf_block upstream;
    bool is_slab;
    bool inside_piece[]; /* of a range: whether a mapping runs across the start of each granule */
} segment;

typedef struct heap {
    _Alignas(UNSHARED_ALIGNMENT) word_lock lock; /* guards every field that changes but `backed` */
    bool defers; /* its blocks are for the CPU, which would have to wait for their fences */
    size_t free_bytes;
    size_t widest_split; /* a free block up to this size may serve any request */
    block *spare;        /* unused records: BLOCK_USED, with no other_fences */
    /*
     * The hole that ends the newest range. The free block below it, the top, is in no bin and is
     * used last. So where blocks land does not depend on how much is mapped, and a program that
     * repeats itself stops growing after one round.
     */
    block *frontier;
    bins bins;

    supply *supply;
    atomic_size_t backed;     /* bytes that have memory behind them */
    size_t reservation_bytes; /* how many addresses to reserve at a time */
    size_t peak_used;         /* as seen when it grew */
    block *holes, *reservations, *slabs;
    block *small_slabs; /* slabs in lower bins than supply_unit: they fill the last of a limit */
    block *deferred, **deferred_end; /* oldest first */
    size_t deferred_bytes;
    struct record_batch *batches;
    block no_frontier; /* stands in until there is a range */
} heap;

/* NULL if the C heap is full. */
heap *heap_create(supply *from, size_t reservation_bytes, bool defers);

/* Frees the records of a heap that has no segments left. */
void heap_destroy(heap *self);

/* Makes sure of enough spare records for any one change to the heap. */
bool heap_stock_records(heap *self);

/* heap_find, but it also looks past the first block of the request's own bin, up to `patience`. */
block *heap_search(const heap *self, size_t size, size_t patience);

/* The free blocks of at least about `size`, small to large, then the top. New ones may be missed.
 */
block *heap_first_free(heap *self, size_t size);
block *heap_next_free(const heap *self, const block *previous);

/* Adds a segment to `list`, and returns one block for all of it, which is in no list. */
block *heap_add_segment(heap *self, block **list, segment *added, const gpubuf_block *upstream);

/* Cuts a hole, or an idle block that is in no bin, at `address`. Returns the lower part. */
block *heap_split(heap *self, block *whole, char *address);

/* heap_carve for any free block, with its fences added to `pending`. */
block *heap_take(heap *self, block *found, size_t size, gpubuf_timeline *user,
                 gpubuf_fence_set *pending);

/* heap_give for any block that is in no list. Returns the free block that it became part of. */
block *heap_insert(heap *self, block *freed);

static inline size_t heap_backed(const heap *self)
{
    return atomic_load_explicit(&self->backed, memory_order_relaxed);
}

static inline segment *segment_of_edge(block *edge)
{
    return CONTAINER_OF(edge, segment, edge);
}

/* Counts memory that came from the upstream, or went back to it. */
void heap_count_growth(heap *self, size_t bytes);
void heap_count_release(heap *self, size_t bytes);

static FAST_PATH void heap_list(heap *self, block *freed)
{
    if (freed->above != self->frontier) {
        bins_insert(&self->bins, freed);
    }
}

static FAST_PATH void heap_unlist(heap *self, const block *freed)
{
    if (freed->above != self->frontier) {
        bins_remove(&self->bins, freed);
    }
}

/* Takes a block that is in no list out of the order of addresses, and keeps its record. */
static FAST_PATH void heap_retire(heap *self, block *gone)
{
    gone->below->above = gone->above;
    gone->above->below = gone->below;
    gone->state = BLOCK_USED;
    gone->next = self->spare;
    self->spare = gone;
}

/* A spare record for the first `size` bytes of `whole`, which keeps the rest. */
static FAST_PATH block *heap_cut(heap *self, block *whole, size_t size)
{
    block *const part = self->spare;
    self->spare = part->next;
    part->address = whole->address;
    part->size = size;
    part->access = whole->access;
    block_insert_below(whole, part);
    whole->address += size;
    whole->size -= size;
    return part;
}

static FAST_PATH block *heap_top(const heap *self)
{
    block *const top = self->frontier->below;
    return top->state == BLOCK_FREE ? top : NULL;
}

/* The free block that fits best, to within a bin, or NULL. */
static FAST_PATH block *heap_find(const heap *self, size_t size)
{
    const size_t bin = bin_of(size);
    block *found = self->bins.heads[bin];
    if (!found || found->size < size) {
        found = bins_first_above(&self->bins, bin);
    }
    block *const newest = self->bins.newest;
    if (newest && newest->size >= size && (!found || newest->size <= found->size)) {
        return newest;
    }
    if (found) {
        return found;
    }
    found = heap_top(self);
    return found && found->size >= size ? found : NULL;
}

/* One live block keeps its whole slab, so a far smaller one had better have a new slab. */
static FAST_PATH bool heap_is_too_wide(const heap *self, const block *found, size_t size)
{
    return found->size > self->widest_split && found->size / MOST_SLAB_PER_BYTE > size;
}

/* Makes a used block of the start of a free one. It needs a spare record, and ignores fences. */
static FAST_PATH block *heap_carve(heap *self, block *found, size_t size)
{
    self->free_bytes -= size;
    heap_unlist(self, found);
    if (found->size == size) {
        found->state = BLOCK_USED;
        return found;
    }
    block *const used = heap_cut(self, found, size);
    heap_list(self, found);
    return used;
}

/* Whether merging with `neighbour` would need more than one fence. */
static FAST_PATH bool heap_mixes_streams(const block *neighbour, const gpubuf_timeline *timeline)
{
    return neighbour->state == BLOCK_FREE &&
           (neighbour->fence.timeline != timeline || neighbour->other_fences.count);
}

static FAST_PATH void heap_absorb(heap *self, block *freed, block *neighbour)
{
    heap_unlist(self, neighbour);
    freed->size += neighbour->size;
    if (neighbour->fence.ticket > freed->fence.ticket) {
        freed->fence.ticket = neighbour->fence.ticket;
    }
    heap_retire(self, neighbour);
}

/* Frees a block and merges it with its neighbours, whose fences must be of its own timeline. */
static FAST_PATH void heap_give(heap *self, block *freed)
{
    self->free_bytes += freed->size;
    const bool joins_below = freed->below->state == BLOCK_FREE;
    const bool joins_above = freed->above->state == BLOCK_FREE;
    if (joins_below) {
        freed->address = freed->below->address;
        heap_absorb(self, freed, freed->below);
    }
    if (joins_above) {
        heap_absorb(self, freed, freed->above);
    }
    freed->state = BLOCK_FREE;
    heap_list(self, freed);
}

#endif
