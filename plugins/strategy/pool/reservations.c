/* A heap's memory as reserved addresses, mapped and unmapped in pieces. */
#include "plugins/strategy/pool/reservations.h"

#include <stdlib.h>
#include <string.h>

/* NULL for an address in a slab. */
static segment *reservation_at(const heap *owner, const char *address)
{
    for (block *edge = owner->reservations; edge; edge = edge->next) {
        segment *const reserved = segment_of_edge(edge);
        if ((uintptr_t)address - (uintptr_t)reserved->upstream.pointer < reserved->upstream.bytes) {
            return reserved;
        }
    }
    return NULL;
}

/* The frontier keeps its last granule, so that it never vanishes. */
static size_t usable_size(const heap *owner, const block *part)
{
    return part == owner->frontier ? part->size - owner->supply->granule : part->size;
}

/* The site that starts as low as it can and still touches `hole`. */
static site site_upward(const heap *owner, block *hole, size_t size)
{
    const block *part = hole->below->state == BLOCK_FREE ? hole->below : hole;
    site result = {.hole = hole, .span.begin = part->address};
    for (size_t missing = size; part->state == BLOCK_FREE || part->state == BLOCK_HOLE;
         part = part->above) {
        const size_t covered = min_size(missing, usable_size(owner, part));
        if (part->state == BLOCK_HOLE) {
            result.cost += round_up(covered, owner->supply->granule);
        }
        missing -= covered;
        if (!missing) {
            result.span.end = result.span.begin + size;
            return result;
        }
    }
    return (site){0};
}

/* The site made of the end of `hole` and the free block above it. */
static site site_downward(const heap *owner, block *hole, size_t size)
{
    const block *above = hole->above;
    if (above->state != BLOCK_FREE || above->size >= size || size - above->size > hole->size) {
        return (site){0};
    }
    const size_t cost = round_up(size - above->size, owner->supply->granule);
    return (site){hole, {above->address - cost, block_end(above)}, cost};
}

static void keep_better(site *best, site other)
{
    if (other.hole && (!best->hole || other.cost < best->cost ||
                       (other.cost == best->cost && other.hole->size < best->hole->size))) {
        *best = other;
    }
}

site reservations_find_site(const heap *owner, size_t size)
{
    site best = {0};
    for (block *hole = owner->holes; hole; hole = hole->next) {
        keep_better(&best, site_upward(owner, hole, size));
        keep_better(&best, site_downward(owner, hole, size));
    }
    return best;
}

/* Addresses may be scarce, as under `ulimit -v`: it asks for fewer and fewer. */
static gpubuf_status reserve(const heap *owner, size_t size, gpubuf_block *out)
{
    const supply *from = owner->supply;
    const size_t least = round_up(size, from->granule) + from->granule;
    for (size_t wish = owner->reservation_bytes;; wish /= 4) {
        const size_t bytes = max_size(least, round_down(wish, from->granule));
        const gpubuf_status status =
            GPUBUF_STRATEGY_CALL(from->services->strategy, reserve, from->place, bytes, out);
        if (status != GPUBUF_ERROR_OUT_OF_MEMORY || bytes == least) {
            return status;
        }
    }
}

gpubuf_status reservations_add(heap *owner, size_t size)
{
    const supply *from = owner->supply;
    gpubuf_block reservation;
    const gpubuf_status status = reserve(owner, size, &reservation);
    if (status != GPUBUF_OK) {
        return status;
    }
    segment *const reserved = calloc(1, sizeof *reserved + reservation.bytes / from->granule + 1);
    if (!reserved) {
        GPUBUF_STRATEGY_CALL(from->services->strategy, unreserve, &reservation);
        return supply_malloc_failed(from);
    }
    block *const old_top = heap_top(owner);
    owner->frontier = heap_add_segment(owner, &owner->reservations, reserved, &reservation);
    owner->frontier->state = BLOCK_HOLE;
    block_push(&owner->holes, owner->frontier);
    if (old_top) {
        heap_list(owner, old_top);
    }
    return GPUBUF_OK;
}

static bool *piece_marks(const heap *owner, const char *address)
{
    segment *const reserved = reservation_at(owner, address);
    const size_t offset = (size_t)(address - (char *)reserved->upstream.pointer);
    return &reserved->inside_piece[offset / owner->supply->granule];
}

/* Maps the start of `*hole` in equal pieces. `*hole` becomes what is left, or NULL. */
static gpubuf_status map_pieces(heap *owner, block **hole, size_t bytes, size_t piece, block **out)
{
    const supply *from = owner->supply;
    if (!heap_stock_records(owner)) {
        return supply_malloc_failed(from);
    }
    block *mapped = *hole;
    const gpubuf_status status = GPUBUF_STRATEGY_CALL(from->services->strategy, map, from->place,
                                                      mapped->address, bytes, piece);
    if (status != GPUBUF_OK) {
        return status;
    }
    heap_count_growth(owner, bytes);
    bool *const marks = piece_marks(owner, mapped->address);
    for (size_t offset = 0; offset < bytes; offset += from->granule) {
        marks[offset / from->granule] = offset % piece != 0;
    }
    if (bytes == mapped->size) {
        block_unlink(mapped);
        *hole = NULL;
    } else {
        /* A top below the new memory is about to be merged, which expects it in a bin. */
        block *const old_top = mapped == owner->frontier ? heap_top(owner) : NULL;
        mapped = heap_split(owner, mapped, mapped->address + bytes);
        if (old_top) {
            heap_list(owner, old_top);
        }
    }
    *out = heap_insert(owner, mapped);
    return GPUBUF_OK;
}

/* Maps the first `bytes` of a hole: whole chunks, then the rest as one piece. */
static gpubuf_status map_start(heap *owner, block *hole, size_t bytes, block **out)
{
    const size_t chunk = owner->supply->chunk;
    const size_t rest = bytes % chunk;
    gpubuf_status status = GPUBUF_OK;
    if (bytes > rest) {
        status = map_pieces(owner, &hole, bytes - rest, chunk, out);
    }
    if (status == GPUBUF_OK && rest && hole) {
        status = map_pieces(owner, &hole, rest, rest, out);
    }
    return status;
}

/* Joins a hole that is in no list to those beside it. The upper one survives: it may be the
 * frontier. */
static void insert_hole(heap *owner, block *hole)
{
    hole->state = BLOCK_HOLE;
    block_push(&owner->holes, hole);
    block *const last = hole->above->state == BLOCK_HOLE ? hole->above : hole;
    while (last->below->state == BLOCK_HOLE) {
        last->address = last->below->address;
        last->size += last->below->size;
        block_unlink(last->below);
        heap_retire(owner, last->below);
    }
    if (last == owner->frontier && heap_top(owner)) {
        bins_remove(&owner->bins, heap_top(owner));
    }
}

/* Maps a hole from `address` to its end. */
static gpubuf_status map_end(heap *owner, block *hole, char *address, block **out)
{
    block_push(&owner->holes, heap_split(owner, hole, address));
    const gpubuf_status status = map_start(owner, hole, hole->size, out);
    if (status != GPUBUF_OK) {
        block_unlink(hole);
        insert_hole(owner, hole);
    }
    return status;
}

gpubuf_status reservations_fill(heap *owner, const site *planned, size_t extra, block **out)
{
    block *hole = planned->hole;
    if (planned->span.begin > hole->address) {
        return map_end(owner, hole, planned->span.begin, out);
    }
    const size_t granule = owner->supply->granule;
    *out = hole->below;
    while (hole->address < planned->span.end) {
        size_t bytes = round_up((size_t)(planned->span.end - hole->address), granule);
        bytes += hole == owner->frontier ? round_down(extra, granule) : 0;
        const gpubuf_status status =
            map_start(owner, hole, min_size(bytes, usable_size(owner, hole)), out);
        if (status != GPUBUF_OK || block_end(*out) >= planned->span.end) {
            return status;
        }
        hole = (*out)->above;
    }
    return GPUBUF_OK;
}

span reservations_whole_pieces(const heap *owner, const block *freed, const char *from,
                               size_t wanted)
{
    const size_t granule = owner->supply->granule;
    const segment *reserved = reservation_at(owner, freed->address);
    if (!reserved) {
        return (span){0};
    }
    char *const base = reserved->upstream.pointer;
    size_t first = round_up((size_t)(from - base), granule) / granule;
    size_t last = (size_t)(block_end(freed) - base) / granule;
    while (first < last && reserved->inside_piece[first]) {
        first++;
    }
    while (first < last && reserved->inside_piece[last]) {
        last--;
    }
    if (first >= last) {
        return (span){0};
    }
    /* Blocks are carved from the low end, so the high end is the least likely to be missed. */
    if (wanted < (last - first) * granule) {
        first = last - round_up(wanted, granule) / granule;
        while (reserved->inside_piece[first]) {
            first--;
        }
    }
    return (span){base + first * granule, base + last * granule};
}

static void unmap(heap *owner, span pieces)
{
    const supply *from = owner->supply;
    GPUBUF_STRATEGY_CALL(from->services->strategy, unmap, from->place, pieces.begin,
                         span_size(pieces));
    heap_count_release(owner, span_size(pieces));
}

void reservations_unmap(heap *owner, block *freed, span pieces)
{
    unmap(owner, pieces);
    memset(piece_marks(owner, pieces.begin), 0, span_size(pieces) / owner->supply->granule);
    owner->free_bytes -= span_size(pieces);
    heap_unlist(owner, freed);
    block *const lower =
        pieces.begin > freed->address ? heap_split(owner, freed, pieces.begin) : NULL;
    block *const hole =
        pieces.end < block_end(freed) ? heap_split(owner, freed, pieces.end) : freed;
    if (hole != freed) {
        heap_list(owner, freed);
    }
    if (lower) {
        heap_list(owner, lower);
    }
    insert_hole(owner, hole);
}

static void unmap_all(heap *owner, const segment *reserved)
{
    char *begin = reserved->upstream.pointer;
    for (const block *part = reserved->edge.above; part != &reserved->edge; part = part->above) {
        if (part->state == BLOCK_HOLE) {
            begin = block_end(part);
        } else if (part->above->state == BLOCK_HOLE || part->above == &reserved->edge) {
            unmap(owner, (span){begin, block_end(part)});
        }
    }
}

void reservations_destroy(heap *owner)
{
    while (owner->reservations) {
        segment *const reserved = segment_of_edge(owner->reservations);
        owner->reservations = reserved->edge.next;
        unmap_all(owner, reserved);
        GPUBUF_STRATEGY_CALL(owner->supply->services->strategy, unreserve, &reserved->upstream);
        free(reserved);
    }
}
