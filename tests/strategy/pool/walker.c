/* Checks every invariant of an arena that no other thread is using. */
#include "tests/strategy/pool/walker.h"

#include "tests/support/require.h"

/* Blocks and bytes, by block_state. */
typedef struct census {
    size_t blocks[BLOCK_EDGE], bytes[BLOCK_EDGE];
} census;

static void walk_block(const heap *owner, const block *part)
{
    const size_t granule = owner->supply->granule;
    REQUIRE(part->heap == owner && part->above->below == part, "a block is badly linked");
    REQUIRE(part->size && part->size % GPUBUF_ALIGNMENT == 0, "a block has size %zu", part->size);
    REQUIRE(part->state != part->above->state || part->state == BLOCK_USED ||
                part->state == BLOCK_DEFERRED,
            "neighbours were not merged");
    REQUIRE(part->state != BLOCK_CLAIMED && part->state != BLOCK_CLAIMED_HOLE,
            "a block was left claimed");
    const bool has_several = (const void *)part->fence.timeline == &part->several;
    REQUIRE(has_several ? part->state == BLOCK_FREE || part->state == BLOCK_DEFERRED
                        : !part->several.count && !part->several.capacity,
            "a block has fences that nothing will look at");
    REQUIRE(part->state != BLOCK_HOLE ||
                ((uintptr_t)part->address % granule == 0 && part->size % granule == 0),
            "a hole is not in whole granules");
}

static void walk_segments(const heap *owner, block *edge, census *seen)
{
    for (; edge; edge = edge->next) {
        const gpubuf_block *whole = &segment_of_edge(edge)->upstream;
        const char *address = whole->pointer;
        for (const block *part = edge->above; part != edge; part = part->above) {
            REQUIRE(part->address == address && part->state < BLOCK_EDGE,
                    "blocks overlap or leave a gap");
            walk_block(owner, part);
            seen->blocks[part->state]++;
            seen->bytes[part->state] += part->size;
            address = block_end(part);
        }
        REQUIRE(address == (char *)whole->pointer + whole->bytes,
                "a segment's blocks do not fill it");
    }
}

static size_t count_list(const block *first, block_state state)
{
    size_t count = 0;
    for (const block *part = first; part; part = part->next, count++) {
        REQUIRE(part->state == state, "a block is in the wrong list");
        REQUIRE(state == BLOCK_DEFERRED || *part->link == part, "a list is badly linked");
    }
    return count;
}

static size_t count_bins(const heap *owner)
{
    const bins *index = &owner->bins;
    size_t count = index->newest ? 1 : 0;
    REQUIRE(!index->newest ||
                (index->newest->state == BLOCK_FREE && index->newest != heap_top(owner)),
            "the newest block does not belong in a bin");
    for (size_t bin = 0; bin < COUNT_OF(index->heads); bin++) {
        const uint64_t columns = index->columns[bin / BIN_COLUMNS];
        REQUIRE((columns >> bin % BIN_COLUMNS & 1U) == (index->heads[bin] != NULL) &&
                    (index->rows >> bin / BIN_COLUMNS & 1U) == (columns != 0),
                "the bitmaps are wrong at bin %zu", bin);
        count += count_list(index->heads[bin], BLOCK_FREE);
        for (const block *part = index->heads[bin]; part; part = part->next) {
            REQUIRE(part->bin == bin && bin_of(part->size) == bin && part != heap_top(owner),
                    "a block is in the wrong bin");
        }
    }
    return count;
}

static size_t count_deferred(const heap *owner)
{
    size_t count = 0;
    for (size_t i = 0; i < DEFERRED_QUEUES; i++) {
        const deferred_queue *queue = &owner->deferred[i];
        size_t pending_bytes = 0;
        for (const block *part = queue->first; part; part = part->next) {
            REQUIRE(part->next || part == queue->last, "a queue does not know its last block");
            pending_bytes += block_pending_bytes(part);
        }
        REQUIRE(pending_bytes == queue->pending_bytes, "a queue's sum is wrong");
        count += count_list(queue->first, BLOCK_DEFERRED);
    }
    return count;
}

static void walk_heap(const heap *owner)
{
    census seen = {0};
    walk_segments(owner, owner->reservations, &seen);
    walk_segments(owner, owner->slabs, &seen);
    walk_segments(owner, owner->small_slabs, &seen);
    REQUIRE(count_bins(owner) + (heap_top(owner) != NULL) == seen.blocks[BLOCK_FREE] &&
                count_list(owner->holes, BLOCK_HOLE) == seen.blocks[BLOCK_HOLE] &&
                count_deferred(owner) == seen.blocks[BLOCK_DEFERRED],
            "a block is in no list");
    REQUIRE(owner->free_bytes == seen.bytes[BLOCK_FREE] &&
                owner->deferred_bytes == seen.bytes[BLOCK_DEFERRED] &&
                heap_backed(owner) ==
                    owner->free_bytes + owner->deferred_bytes + seen.bytes[BLOCK_USED],
            "a heap's sums are wrong");
    REQUIRE(!owner->reservations || (owner->frontier->state == BLOCK_HOLE &&
                                     owner->frontier->above == owner->reservations),
            "the frontier does not end the newest reservation");
    REQUIRE(!atomic_load(&owner->lock.taken), "a heap was left locked");
    for (const block *spare = owner->spare; spare; spare = spare->next) {
        REQUIRE(spare->state == BLOCK_USED && !spare->several.count && !spare->several.capacity,
                "a spare record is not clean");
    }
}

void walk_arena(const arena *walked)
{
    size_t backed = 0;
    for (size_t i = 0; i < walked->heap_count; i++) {
        walk_heap(walked->heaps[i]);
        backed += heap_backed(walked->heaps[i]);
    }
    REQUIRE(backed == atomic_load(&walked->supply.taken), "the heaps' sum is not the arena's");
    REQUIRE(atomic_load(&walked->supply.committed) == backed &&
                !atomic_load(&walked->supply.in_transit),
            "memory is still promised or in transit");
}
