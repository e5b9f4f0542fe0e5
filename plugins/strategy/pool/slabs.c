/* Moves slabs between the upstream and a heap. */
#include "plugins/strategy/pool/slabs.h"

#include <stdlib.h>

gpubuf_status slab_allocate(const supply *from, size_t bytes, loose_slab *out)
{
    assert_no_locks_held();
    loose_slab made = {.record = malloc(sizeof(segment))};
    if (!made.record) {
        return fail_malloc(from->services);
    }
    const gpubuf_request request = {.bytes = bytes, .place = from->place};
    const gpubuf_status status = GPUBUF_STRATEGY_CALL(from->services->strategy, alloc, &request,
                                                      &made.record->upstream, &made.pending);
    if (status != GPUBUF_OK) {
        free(made.record);
        return status;
    }
    *out = made;
    return GPUBUF_OK;
}

void slab_discard(const supply *from, loose_slab *unwanted)
{
    assert_no_locks_held();
    GPUBUF_STRATEGY_CALL(from->services->strategy, free, &unwanted->record->upstream, 0,
                         gpubuf_fences(&unwanted->pending), unwanted->pending.count);
    from->services->fences_clear(&unwanted->pending);
    free(unwanted->record);
}

block *slab_add(heap *owner, loose_slab *added)
{
    const gpubuf_services *services = owner->supply->services;
    const gpubuf_block upstream = added->record->upstream;
    const bool is_small = bin_of(upstream.bytes) < bin_of(supply_unit(owner->supply));
    block *const whole = heap_add_segment(owner, is_small ? &owner->small_slabs : &owner->slabs,
                                          added->record, &upstream);
    whole->state = BLOCK_CLAIMED;
    block_add_fences(services, whole,
                     (fence_list){gpubuf_fences(&added->pending), added->pending.count});
    services->fences_clear(&added->pending);
    owner->largest_slab = max_size(owner->largest_slab, upstream.bytes);
    return whole;
}

loose_slab slab_remove(heap *owner, block *claimed)
{
    assert_locked(&owner->lock);
    assert(claimed->state == BLOCK_CLAIMED && slab_is_whole(claimed));
    segment *const slab = segment_of_edge(claimed->below);
    block_clear_fences(owner->supply->services, claimed);
    heap_retire(owner, claimed);
    block_unlink(&slab->edge);
    return (loose_slab){.record = slab};
}

static void discard_all(const supply *from, block **list)
{
    while (*list) {
        loose_slab unwanted = {.record = segment_of_edge(*list)};
        *list = (*list)->next;
        slab_discard(from, &unwanted);
    }
}

void slabs_destroy(heap *owner)
{
    discard_all(owner->supply, &owner->slabs);
    discard_all(owner->supply, &owner->small_slabs);
}
