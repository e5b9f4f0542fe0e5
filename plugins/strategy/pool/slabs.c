/* A heap's memory as slabs: plain blocks of the upstream's, taken and given back whole. */
#include "plugins/strategy/pool/slabs.h"

#include <stdlib.h>

gpubuf_status slabs_add(heap *owner, size_t bytes, block **out)
{
    const gpubuf_services *services = owner->supply->services;
    segment *const slab = malloc(sizeof *slab);
    if (!slab) {
        return supply_malloc_failed(owner->supply);
    }
    const gpubuf_request request = {.bytes = bytes, .place = owner->supply->place};
    gpubuf_block upstream;
    gpubuf_fence_set pending = {0};
    const gpubuf_status status =
        GPUBUF_STRATEGY_CALL(services->strategy, alloc, &request, &upstream, &pending);
    if (status != GPUBUF_OK) {
        free(slab);
        return status;
    }
    heap_count_growth(owner, bytes);
    const bool is_small = bin_of(bytes) < bin_of(supply_unit(owner->supply));
    block *const whole =
        heap_add_segment(owner, is_small ? &owner->small_slabs : &owner->slabs, slab, &upstream);
    block_add_fences(services, whole, gpubuf_fences(&pending), pending.count);
    services->fences_clear(&pending);
    *out = heap_insert(owner, whole);
    return GPUBUF_OK;
}

static void give_back(heap *owner, segment *slab)
{
    GPUBUF_STRATEGY_CALL(owner->supply->services->strategy, free, &slab->upstream, 0, NULL, 0);
    heap_count_release(owner, slab->upstream.bytes);
    free(slab);
}

void slabs_remove(heap *owner, block *freed)
{
    segment *const slab = segment_of_edge(freed->below);
    owner->free_bytes -= freed->size;
    heap_unlist(owner, freed);
    heap_retire(owner, freed);
    block_unlink(&slab->edge);
    give_back(owner, slab);
}

static void give_back_all(heap *owner, block **list)
{
    while (*list) {
        segment *const slab = segment_of_edge(*list);
        *list = slab->edge.next;
        give_back(owner, slab);
    }
}

void slabs_destroy(heap *owner)
{
    give_back_all(owner, &owner->slabs);
    give_back_all(owner, &owner->small_slabs);
}
