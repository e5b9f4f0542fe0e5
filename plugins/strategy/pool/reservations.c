/* Reserving addresses, turning holes into memory and back, and knowing where each chunk begins. */
#include "plugins/strategy/pool/reservations.h"

#include "common/try.h"

#include <stdlib.h>
#include <string.h>

enum {
    /* Addresses may be scarce, as under `ulimit -v`. Dividing by this finds a size in a few calls.
     */
    SCARCE_ADDRESS_DIVISOR = 4
};

/* NULL for an address in a slab. */
static segment *reservation_at(const heap *owner, const char *address)
{
    assert_locked(&owner->lock);
    for (block *edge = owner->reservations; edge; edge = edge->next) {
        segment *const reserved = segment_of_edge(edge);
        if ((uintptr_t)address - (uintptr_t)reserved->upstream.pointer < reserved->upstream.bytes) {
            return reserved;
        }
    }
    return NULL;
}

static gpubuf_status reserve(const heap *owner, size_t size, gpubuf_block *out)
{
    assert_no_locks_held();
    const supply *from = owner->supply;
    const size_t least = round_up(size, from->granule) + from->granule;
    for (size_t wish = owner->reservation_bytes;; wish /= SCARCE_ADDRESS_DIVISOR) {
        const size_t bytes = max_size(least, round_down(wish, from->granule));
        const gpubuf_status status =
            GPUBUF_STRATEGY_CALL(from->services->strategy, reserve, from->place, bytes, out);
        if (status != GPUBUF_ERROR_OUT_OF_MEMORY || bytes == least) {
            return status;
        }
    }
}

static bool add_as_frontier(heap *owner, segment *reserved, const gpubuf_block *addresses)
{
    word_lock_take(&owner->lock);
    const bool has_records = heap_stock_records(owner);
    if (has_records) {
        block *const old_top = heap_top(owner);
        owner->frontier = heap_add_segment(owner, &owner->reservations, reserved, addresses);
        owner->frontier->state = BLOCK_HOLE;
        block_push(&owner->holes, owner->frontier);
        if (old_top) {
            heap_list(owner, old_top);
        }
    }
    word_lock_drop(&owner->lock);
    return has_records;
}

gpubuf_status reservations_add(heap *owner, size_t size)
{
    const supply *from = owner->supply;
    gpubuf_block addresses;
    TRY(reserve(owner, size, &addresses));
    segment *const reserved = calloc(1, sizeof *reserved + addresses.bytes / from->granule + 1);
    if (!reserved || !add_as_frontier(owner, reserved, &addresses)) {
        free(reserved);
        GPUBUF_STRATEGY_CALL(from->services->strategy, unreserve, &addresses);
        return fail_malloc(from->services);
    }
    return GPUBUF_OK;
}

static void unmap(const supply *from, span chunks)
{
    assert_no_locks_held();
    GPUBUF_STRATEGY_CALL(from->services->strategy, unmap, from->place, chunks.begin,
                         span_size(chunks));
}

void reservations_destroy(heap *owner)
{
    while (owner->reservations) {
        block *const edge = owner->reservations;
        char *begin = edge->above->address;
        for (const block *part = edge->above; part != edge; part = part->above) {
            if (part->state == BLOCK_HOLE) {
                begin = block_end(part);
            } else if (part->above->state == BLOCK_HOLE || part->above == edge) {
                unmap(owner->supply, (span){begin, block_end(part)});
            }
        }
        segment *const reserved = segment_of_edge(edge);
        owner->reservations = edge->next;
        GPUBUF_STRATEGY_CALL(owner->supply->services->strategy, unreserve, &reserved->upstream);
        free(reserved);
    }
}

block *hole_claim(heap *owner, block *hole, size_t bytes)
{
    assert_locked(&owner->lock);
    assert(hole->state == BLOCK_HOLE && bytes <= hole_usable_size(owner, hole));
    block *claimed = hole;
    if (bytes == hole->size) {
        block_unlink(hole);
    } else {
        block *const old_top = hole == owner->frontier ? heap_top(owner) : NULL;
        claimed = heap_split(owner, hole, hole->address + bytes);
        if (old_top) {
            heap_list(owner, old_top); /* it no longer touches the frontier */
        }
    }
    claimed->state = BLOCK_CLAIMED_HOLE;
    return claimed;
}

static gpubuf_status map(const supply *from, char *address, size_t bytes, size_t chunk)
{
    assert_no_locks_held();
    return bytes ? GPUBUF_STRATEGY_CALL(from->services->strategy, map, from->place, address, bytes,
                                        chunk)
                 : GPUBUF_OK;
}

/* Full chunks first, then the rest as one smaller chunk. */
gpubuf_status hole_map(const block *claimed)
{
    const supply *from = claimed->heap->supply;
    const size_t rest = claimed->size % from->chunk;
    const span full = {claimed->address, block_end(claimed) - rest};
    TRY(map(from, full.begin, span_size(full), from->chunk));
    const gpubuf_status status = map(from, full.end, rest, rest);
    if (status != GPUBUF_OK && span_size(full)) {
        unmap(from, full);
    }
    return status;
}

/* The entries of `inside_chunk` for the block's granules. */
static bool *chunk_marks(const heap *owner, const block *part)
{
    segment *const reserved = reservation_at(owner, part->address);
    assert(reserved);
    const size_t offset = (size_t)(part->address - (char *)reserved->upstream.pointer);
    return &reserved->inside_chunk[offset / owner->supply->granule];
}

void hole_note_mapped(heap *owner, const block *claimed)
{
    const supply *from = owner->supply;
    bool *const marks = chunk_marks(owner, claimed);
    for (size_t offset = 0; offset < claimed->size; offset += from->granule) {
        marks[offset / from->granule] = offset % from->chunk != 0;
    }
}

void hole_insert(heap *owner, block *claimed)
{
    assert(claimed->state == BLOCK_CLAIMED || claimed->state == BLOCK_CLAIMED_HOLE);
    memset(chunk_marks(owner, claimed), 0, claimed->size / owner->supply->granule);
    block_clear_fences(owner->supply->services, claimed);
    claimed->state = BLOCK_HOLE;
    block_push(&owner->holes, claimed);
    /* Of neighbouring holes the upper record is kept, since it may be the frontier. */
    block *const merged = claimed->above->state == BLOCK_HOLE ? claimed->above : claimed;
    while (merged->below->state == BLOCK_HOLE) {
        merged->address = merged->below->address;
        merged->size += merged->below->size;
        block_unlink(merged->below);
        heap_retire(owner, merged->below);
    }
    /* A free block just below a hole that has joined the frontier has become the top. */
    if (merged == owner->frontier && heap_top(owner)) {
        bins_remove(&owner->bins, heap_top(owner));
    }
}

span chunks_within(const heap *owner, const block *freed, size_t wanted)
{
    const size_t granule = owner->supply->granule;
    const segment *reserved = reservation_at(owner, freed->address);
    if (!reserved) {
        return (span){0};
    }
    char *const base = reserved->upstream.pointer;
    size_t first = round_up((size_t)(freed->address - base), granule) / granule;
    size_t end = (size_t)(block_end(freed) - base) / granule;
    while (first < end && reserved->inside_chunk[first]) {
        first++;
    }
    while (first < end && reserved->inside_chunk[end]) {
        end--;
    }
    if (first >= end) {
        return (span){0};
    }
    /* Blocks are carved from the low end, so the high end is the least likely to be missed. */
    if (wanted < (end - first) * granule) {
        first = end - round_up(wanted, granule) / granule;
        while (reserved->inside_chunk[first]) {
            first--;
        }
    }
    return (span){base + first * granule, base + end * granule};
}

void chunks_unmap(const block *claimed)
{
    unmap(claimed->heap->supply, (span){claimed->address, block_end(claimed)});
}
