/*
 * A heap: blocks with best fit and immediate merging, in constant time, under one lock.
 *
 * It keeps two invariants. No two free blocks are neighbours, and no two holes are. Every free
 * block is in the bins, except the top.
 */
#ifndef PLUGINS_STRATEGY_POOL_HEAP_H
#define PLUGINS_STRATEGY_POOL_HEAP_H

#include "plugins/strategy/pool/bins.h"
#include "plugins/strategy/pool/supply.h"

enum {
    /* Processors fetch cache lines in pairs. */
    UNSHARED_ALIGNMENT = 2 * CACHE_LINE,
    /* See heap_is_too_wide. A block then keeps at most 64 times its size from being given back. */
    MOST_SLAB_PER_BYTE = 64,
    /* A fixed number, so that no request costs more as contexts are added. More streams share. */
    DEFERRED_QUEUES = 8,
};

/* The largest slab that is taken for a smaller request: page-locking it takes about 35 ms. */
#define MAX_SLAB_STEP (64 * MIB)

typedef struct segment {
    block edge; /* its `next` and `link` chain the heap's reservations or slabs */
    gpubuf_block upstream;
    bool is_slab;
    bool inside_chunk[]; /* of a reservation: whether a chunk runs across each granule's start */
} segment;

/* Deferred blocks that wait for one stream, oldest first, so that they tend to finish in order. */
typedef struct deferred_queue {
    const gpubuf_timeline *stream;
    block *first, *last;
    size_t pending_bytes; /* the sum of block_pending_bytes() */
} deferred_queue;

typedef struct heap {
    _Alignas(UNSHARED_ALIGNMENT) word_lock lock; /* guards every field that changes */
    /* A block freed with more fences than this leaves the fast path. It is 1, or 0 in a heap for
       the CPU, which follows no stream. */
    size_t most_fast_fences;
    size_t free_bytes;
    size_t widest_split; /* a free block up to this size may serve any request */
    block *spare;        /* unused records: BLOCK_USED, with nothing in `several` */
    /*
     * The hole that ends the newest reservation. The free block below it, the top, is used last. So
     * where blocks land does not depend on how much is mapped, and a program that repeats itself
     * stops growing after one round.
     */
    block *frontier;
    bins bins;

    supply *supply;
    gpubuf_timeline *stream;  /* of the last request that left the fast path; NULL for the CPU */
    unsigned frees_to_settle; /* see deferred_note_stream */
    unsigned takes_unpolled;  /* see heap_take */
    atomic_size_t backed;     /* bytes that have memory behind them; may be read without the lock */
    size_t reservation_bytes; /* how many addresses to reserve at a time */
    size_t peak_used;         /* as seen whenever no free block would do */
    size_t largest_slab;
    size_t optional_bytes; /* how much it has grown only to spare streams a wait */
    block *holes, *reservations, *slabs;
    block *small_slabs; /* those in lower bins than supply_unit: they fill the last of a limit */
    deferred_queue deferred[DEFERRED_QUEUES];
    size_t deferred_bytes;
    struct record_batch *batches;
    block no_frontier; /* stands in until there is a reservation */
} heap;

/* NULL if malloc fails. */
heap *heap_create(supply *from, size_t reservation_bytes, bool is_for_cpu);

/* Frees the records of a heap that has no segments left. */
void heap_destroy(heap *self);

/* Makes sure of enough spare records for any one change to the heap. False if malloc fails. */
bool heap_stock_records(heap *self);

/* heap_find, which also tries up to `most_tries` more blocks of the request's own bin. */
block *heap_search(const heap *self, size_t size, size_t most_tries);

/*
 * Walk the free blocks from the bin of `size` upward, and then the top. Blocks that are freed
 * during the walk may be missed.
 */
block *heap_first_free(heap *self, size_t size);
block *heap_next_free(const heap *self, const block *previous);

/* Adds a segment to `list`, and returns one block for all of it, which is in no list. */
block *heap_add_segment(heap *self, block **list, segment *added, const gpubuf_block *upstream);

/* Cuts a hole, or a block that is in no bin, at `address`. Returns the lower part. */
block *heap_split(heap *self, block *whole, char *address);

/* Claims part of a free block. All the parts keep its fences. */
block *heap_claim(heap *self, block *found, span part);

/* heap_carve for any free block, on behalf of `stream`, with its fences added to `pending`. */
block *heap_take(heap *self, block *found, size_t size, const gpubuf_timeline *stream,
                 gpubuf_fence_set *pending);

/* heap_give for any block that is in no list. Returns the free block that it became part of. */
block *heap_insert(heap *self, block *freed);

/* Count memory that came from the upstream, or went back to it. */
void heap_count_growth(heap *self, size_t bytes);
void heap_count_release(heap *self, size_t bytes);

static inline size_t heap_backed(const heap *self)
{
    return atomic_load_explicit(&self->backed, memory_order_relaxed);
}

/* The bytes that are free or deferred. */
static inline size_t heap_unused(const heap *self)
{
    assert_locked(&self->lock);
    return self->free_bytes + self->deferred_bytes;
}

static inline segment *segment_of_edge(block *edge)
{
    return CONTAINER_OF(edge, segment, edge);
}

/* Puts a free block in its bin, unless it is the top. */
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
    assert(self->spare && size < whole->size);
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
    assert_locked(&self->lock);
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

/* One live block keeps its whole slab, so a request far smaller than this had better get a new one.
 */
static FAST_PATH bool heap_is_too_wide(const heap *self, const block *found, size_t size)
{
    return found->size > self->widest_split && found->size / MOST_SLAB_PER_BYTE > size;
}

/* Makes a used block of the start of a free one. It needs a spare record, and ignores fences. */
static FAST_PATH block *heap_carve(heap *self, block *found, size_t size)
{
    assert_locked(&self->lock);
    assert(found->state == BLOCK_FREE && found->size >= size);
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

/* Whether `neighbour` is free, and its pending work is not just that of `timeline`. */
static FAST_PATH bool heap_mixes_streams(const block *neighbour, const gpubuf_timeline *timeline)
{
    return neighbour->state == BLOCK_FREE && neighbour->fence.timeline != timeline;
}

static FAST_PATH void heap_absorb(heap *self, block *freed, block *neighbour)
{
    heap_unlist(self, neighbour);
    freed->size += neighbour->size;
    const uint64_t ticket = neighbour->fence.ticket;
    freed->fence.ticket = ticket > freed->fence.ticket ? ticket : freed->fence.ticket;
    heap_retire(self, neighbour);
}

/* Frees a block and merges it with its neighbours, whose fences are of its own stream, if any. */
static FAST_PATH void heap_give(heap *self, block *freed)
{
    assert_locked(&self->lock);
    assert(freed->state != BLOCK_FREE && freed->heap == self);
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
