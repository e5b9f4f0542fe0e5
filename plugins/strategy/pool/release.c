/* Chooses the free memory to give back, and gives it back. */
#include "plugins/strategy/pool/release.h"

#include "plugins/strategy/pool/reservations.h"
#include "plugins/strategy/pool/slabs.h"

static void claim_from_block(release *self, block *freed, block_filter filter, size_t wanted)
{
    heap *const owner = freed->heap;
    if (self->keeps_slabs && slab_is_whole(freed)) {
        return;
    }
    const span part = slab_is_whole(freed) ? (span){freed->address, block_end(freed)}
                                           : chunks_within(owner, freed, wanted - self->bytes);
    if (!span_size(part) || !filter_accepts(filter, freed)) {
        return;
    }
    if (span_size(part) < freed->size && !heap_stock_records(owner)) {
        return;
    }
    block_forget_done(owner->supply->services, freed);
    block *const claimed = heap_claim(owner, freed, part);
    claimed->next = self->claimed;
    self->claimed = claimed;
    self->bytes += claimed->size;
}

void release_claim(release *self, heap *owner, block_filter filter, size_t wanted)
{
    assert_locked(&owner->lock);
    assert(!filter.stream); /* the host gives the memory back, and follows no stream */
    /* Small slabs have a list of their own, so that the many small free blocks are not visited. */
    for (const block *edge = owner->small_slabs; edge && self->bytes < wanted; edge = edge->next) {
        if (edge->above->state == BLOCK_FREE && slab_is_whole(edge->above)) {
            claim_from_block(self, edge->above, filter, wanted);
        }
    }
    /* Memory between two holes goes first: what stays is then in fewer and longer runs. */
    for (const block *hole = owner->holes; hole && self->bytes < wanted; hole = hole->next) {
        if (hole->above->state == BLOCK_FREE && hole->above->above->state == BLOCK_HOLE) {
            claim_from_block(self, hole->above, filter, wanted);
        }
    }
    block *next = self->bytes < wanted ? heap_first_free(owner, supply_unit(owner->supply)) : NULL;
    while (next && self->bytes < wanted) {
        block *const freed = next;
        next = heap_next_free(owner, freed);
        claim_from_block(self, freed, filter, wanted);
    }
}

void release_export_fences(const release *self, gpubuf_fence_set *set)
{
    for (const block *claimed = self->claimed; claimed; claimed = claimed->next) {
        block_export_fences(claimed->heap->supply->services, claimed, set);
    }
}

static block *take_next(release *self)
{
    block *const claimed = self->claimed;
    self->claimed = claimed->next;
    self->bytes -= claimed->size;
    return claimed;
}

void release_cancel(release *self)
{
    while (self->claimed) {
        block *const claimed = take_next(self);
        heap_insert(claimed->heap, claimed);
    }
}

void release_begin(const release *self, supply *to)
{
    supply_begin_transit(to, self->bytes);
    atomic_fetch_add(&to->release_bytes_begun, self->bytes);
}

void release_await_others(supply *from)
{
    assert_no_locks_held();
    const uint64_t begun = atomic_load(&from->release_bytes_begun);
    for (;;) {
        const uint64_t seen = atomic_load(&from->transits_ended);
        if (atomic_load(&from->release_bytes_ended) >= begun) {
            return;
        }
        supply_sleep(from, seen);
    }
}

static void end_transit_and_unlock(heap *owner, size_t bytes)
{
    atomic_fetch_add(&owner->supply->release_bytes_ended, bytes);
    supply_end_transit(owner->supply, bytes);
    word_lock_drop(&owner->lock);
    supply_wake(owner->supply);
}

static void put_back(block *claimed)
{
    heap *const owner = claimed->heap;
    const size_t bytes = claimed->size;
    word_lock_take(&owner->lock);
    heap_insert(owner, claimed);
    end_transit_and_unlock(owner, bytes);
}

/* The room is counted only after the upstream has the memory, or the next growth might not fit. */
static void give_back(block *claimed, size_t kept)
{
    heap *const owner = claimed->heap;
    const size_t bytes = claimed->size;
    word_lock_take(&owner->lock);
    const bool is_slab = slab_is_whole(claimed);
    loose_slab slab = is_slab ? slab_remove(owner, claimed) : (loose_slab){0};
    word_lock_drop(&owner->lock);
    if (is_slab) {
        slab_discard(owner->supply, &slab);
    } else {
        chunks_unmap(claimed);
    }
    word_lock_take(&owner->lock);
    if (!is_slab) {
        hole_insert(owner, claimed);
    }
    heap_count_release(owner, bytes);
    atomic_fetch_sub(&owner->supply->committed, bytes - kept);
    end_transit_and_unlock(owner, bytes);
}

size_t release_perform(release *self, driver_answers *answers, size_t kept)
{
    assert_no_locks_held();
    size_t committed = 0;
    while (self->claimed) {
        block *const claimed = take_next(self);
        if (answers_wait_for(answers, block_fences(claimed))) {
            const size_t share = min_size(kept - committed, claimed->size);
            give_back(claimed, share);
            committed += share;
        } else {
            put_back(claimed);
        }
    }
    return committed;
}
