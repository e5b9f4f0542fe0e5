/* The parts of a heap that are off the fast path. */
#include "plugins/strategy/pool/heap.h"

#include <stdlib.h>
#include <string.h>

enum {
    BATCH_RECORDS = 128,
    RECORDS_PER_CHANGE = 3, /* two cuts and a carve */
};

typedef struct record_batch {
    _Alignas(UNSHARED_ALIGNMENT) block records[BATCH_RECORDS];
    struct record_batch *next;
} record_batch;

static void *allocate_unshared(size_t bytes)
{
    void *memory = aligned_alloc(UNSHARED_ALIGNMENT, bytes);
    return memory ? memset(memory, 0, bytes) : NULL;
}

heap *heap_create(supply *from, size_t reservation_bytes, bool defers)
{
    heap *self = allocate_unshared(sizeof *self);
    if (self) {
        self->supply = from;
        self->defers = defers;
        self->widest_split = from->granule ? SIZE_MAX : 2 * MAX_SLAB_STEP;
        self->reservation_bytes = reservation_bytes;
        self->deferred_end = &self->deferred;
        self->no_frontier = (block){.state = BLOCK_EDGE, .below = &self->no_frontier};
        self->frontier = &self->no_frontier;
    }
    return self;
}

void heap_destroy(heap *self)
{
    while (self->batches) {
        record_batch *const batch = self->batches;
        self->batches = batch->next;
        for (size_t i = 0; i < BATCH_RECORDS; i++) {
            block_clear_fences(self->supply->services, &batch->records[i]);
        }
        free(batch);
    }
    free(self);
}

bool heap_stock_records(heap *self)
{
    size_t count = 0;
    for (const block *spare = self->spare; spare; spare = spare->next) {
        if (++count == RECORDS_PER_CHANGE) {
            return true;
        }
    }
    record_batch *const batch = allocate_unshared(sizeof *batch);
    if (!batch) {
        return false;
    }
    batch->next = self->batches;
    self->batches = batch;
    for (size_t i = BATCH_RECORDS; i-- > 0;) {
        batch->records[i].heap = self;
        batch->records[i].next = self->spare;
        self->spare = &batch->records[i];
    }
    return true;
}

block *heap_search(const heap *self, size_t size, size_t patience)
{
    block *found = heap_find(self, size);
    for (block *other = self->bins.heads[bin_of(size)]; !found && other && patience--;
         other = other->next) {
        found = other->size >= size ? other : NULL;
    }
    return found;
}

static block *first_above_bin(const heap *self, size_t bin)
{
    block *const found = bins_first_above(&self->bins, bin);
    return found ? found : heap_top(self);
}

block *heap_first_free(heap *self, size_t size)
{
    bins_insert(&self->bins, NULL);
    const size_t bin = bin_of(size);
    return self->bins.heads[bin] ? self->bins.heads[bin] : first_above_bin(self, bin);
}

block *heap_next_free(const heap *self, const block *previous)
{
    if (previous == heap_top(self)) {
        return NULL;
    }
    return previous->next ? previous->next : first_above_bin(self, previous->bin);
}

block *heap_add_segment(heap *self, block **list, segment *added, const gpubuf_block *upstream)
{
    block *const whole = self->spare;
    self->spare = whole->next;
    *whole = (block){
        .address = upstream->pointer,
        .size = upstream->bytes,
        .below = &added->edge,
        .above = &added->edge,
        .heap = self,
        .access = upstream->access,
    };
    added->upstream = *upstream;
    added->is_slab = list != &self->reservations;
    added->edge = (block){.state = BLOCK_EDGE, .below = whole, .above = whole};
    block_push(list, &added->edge);
    return whole;
}

block *heap_split(heap *self, block *whole, char *address)
{
    block *const part = heap_cut(self, whole, (size_t)(address - whole->address));
    part->state = whole->state;
    part->fence = (gpubuf_fence){0};
    return part;
}

block *heap_take(heap *self, block *found, size_t size, gpubuf_timeline *user,
                 gpubuf_fence_set *pending)
{
    const gpubuf_services *services = self->supply->services;
    if (found->other_fences.count) {
        block_simplify_fences(services, found, user);
    }
    block_export_fences(services, found, pending);
    block *const used = heap_carve(self, found, size);
    block_clear_fences(services, used);
    return used;
}

/* Leaves a free neighbour with nothing for heap_give to add. */
static void take_over_fences(const gpubuf_services *services, block *freed, block *neighbour)
{
    if (neighbour->state == BLOCK_FREE) {
        block_inherit_fences(services, freed, neighbour);
        block_clear_fences(services, neighbour);
    }
}

block *heap_insert(heap *self, block *freed)
{
    const gpubuf_services *services = self->supply->services;
    take_over_fences(services, freed, freed->below);
    take_over_fences(services, freed, freed->above);
    if (!freed->other_fences.count) {
        /* The fast paths take an empty set to own no memory. */
        services->fences_clear(&freed->other_fences);
    }
    heap_give(self, freed);
    return freed;
}

void heap_count_growth(heap *self, size_t bytes)
{
    atomic_fetch_add_explicit(&self->backed, bytes, memory_order_relaxed);
    atomic_fetch_add_explicit(&self->supply->taken, bytes, memory_order_relaxed);
    atomic_fetch_add_explicit(&self->supply->grows, 1, memory_order_relaxed);
}

void heap_count_release(heap *self, size_t bytes)
{
    atomic_fetch_sub_explicit(&self->backed, bytes, memory_order_relaxed);
    atomic_fetch_sub_explicit(&self->supply->taken, bytes, memory_order_relaxed);
    atomic_fetch_add_explicit(&self->supply->releases, 1, memory_order_relaxed);
}
