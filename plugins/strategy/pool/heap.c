/* The parts of a heap that are off the fast path. */
#include "plugins/strategy/pool/heap.h"

#include <stdlib.h>
#include <string.h>

enum {
    BATCH_RECORDS = 128,    /* 15 KiB: one malloc serves many splits */
    RECORDS_PER_CHANGE = 3, /* a cut at each end of a block, and one more to carve it */
    TAKES_PER_POLL = 16,    /* a poll costs about as much as several takes */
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

heap *heap_create(supply *from, size_t reservation_bytes, bool is_for_cpu)
{
    heap *self = allocate_unshared(sizeof *self);
    if (self) {
        self->supply = from;
        self->most_fast_fences = is_for_cpu ? 0 : 1;
        self->widest_split = from->granule ? SIZE_MAX : 2 * MAX_SLAB_STEP;
        self->reservation_bytes = reservation_bytes;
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
    assert_locked(&self->lock);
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

block *heap_search(const heap *self, size_t size, size_t most_tries)
{
    block *found = heap_find(self, size);
    for (block *other = self->bins.heads[bin_of(size)]; !found && other && most_tries--;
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
    assert_locked(&self->lock);
    bins_file_newest(&self->bins);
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
    assert_locked(&self->lock);
    assert(self->spare);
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
    assert_locked(&self->lock);
    block *const part = heap_cut(self, whole, (size_t)(address - whole->address));
    part->state = whole->state;
    part->fence = (gpubuf_fence){0};
    part->last_freed_bytes = 0;
    block_add_fences(self->supply->services, part, block_fences(whole));
    return part;
}

block *heap_claim(heap *self, block *found, span part)
{
    assert_locked(&self->lock);
    assert(found->state == BLOCK_FREE && part.begin >= found->address);
    assert(part.begin < part.end && part.end <= block_end(found));
    self->free_bytes -= span_size(part);
    heap_unlist(self, found);
    block *const lower = part.begin > found->address ? heap_split(self, found, part.begin) : NULL;
    block *const claimed = part.end < block_end(found) ? heap_split(self, found, part.end) : found;
    claimed->state = BLOCK_CLAIMED;
    if (claimed != found) {
        heap_list(self, found);
    }
    if (lower) {
        heap_list(self, lower);
    }
    return claimed;
}

/*
 * What is left of the block keeps its fences, and another stream's fence keeps it off the fast path
 * until that is known to be done. Nothing else may ever ask the driver, so now and then this does.
 */
static void poll_other_streams(heap *self, const block *found, const gpubuf_timeline *stream)
{
    if (++self->takes_unpolled < TAKES_PER_POLL) {
        return;
    }
    self->takes_unpolled = 0;
    const fence_list fences = block_fences(found);
    for (size_t i = 0; i < fences.count; i++) {
        if (fences.items[i].timeline != stream) {
            (void)self->supply->services->fence_poll(fences.items[i]);
        }
    }
}

block *heap_take(heap *self, block *found, size_t size, const gpubuf_timeline *stream,
                 gpubuf_fence_set *pending)
{
    const gpubuf_services *services = self->supply->services;
    if (!block_is_only_behind(found, stream)) {
        if (found->size > size) {
            poll_other_streams(self, found, stream);
        }
        block_forget_done(services, found);
    }
    block_export_fences(services, found, pending);
    block *const used = heap_carve(self, found, size);
    block_clear_fences(services, used);
    return used;
}

/* Leaves a free neighbour with no fence, as heap_give needs. */
static void take_over_fences(const gpubuf_services *services, block *freed, block *neighbour)
{
    if (neighbour->state == BLOCK_FREE) {
        block_move_fences(services, freed, neighbour);
    }
}

block *heap_insert(heap *self, block *freed)
{
    const gpubuf_services *services = self->supply->services;
    take_over_fences(services, freed, freed->below);
    take_over_fences(services, freed, freed->above);
    heap_give(self, freed);
    return freed;
}

void heap_count_growth(heap *self, size_t bytes)
{
    assert_locked(&self->lock);
    atomic_fetch_add(&self->backed, bytes);
    atomic_fetch_add(&self->supply->taken, bytes);
    atomic_fetch_add(&self->supply->grows, 1);
}

void heap_count_release(heap *self, size_t bytes)
{
    assert_locked(&self->lock);
    atomic_fetch_sub(&self->backed, bytes);
    self->optional_bytes = excess_over(self->optional_bytes, bytes);
    atomic_fetch_sub(&self->supply->taken, bytes);
    atomic_fetch_add(&self->supply->releases, 1);
}
