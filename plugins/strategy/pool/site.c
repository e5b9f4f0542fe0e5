/* Finds the cheapest site, and takes it from claimed to mapped. */
#include "plugins/strategy/pool/site.h"

#include "plugins/strategy/pool/reservations.h"

static bool is_usable_memory(block_filter filter, const block *part)
{
    return part->state == BLOCK_FREE && filter_accepts(filter, part);
}

site site_starting_at(const heap *owner, block_filter filter, block *first, size_t size)
{
    size_t missing = size;
    size_t cost = 0;
    for (const block *part = first; missing; part = part->above) {
        if (part->state == BLOCK_HOLE) {
            const size_t covered = min_size(missing, hole_usable_size(owner, part));
            cost += round_up(covered, owner->supply->granule);
            missing -= covered;
        } else if (is_usable_memory(filter, part)) {
            missing -= min_size(missing, part->size);
        } else {
            return (site){0};
        }
    }
    return (site){first, {first->address, first->address + size}, cost, 0};
}

/* The site that starts at `hole`, or at the free block just below it. */
static site site_upward(const heap *owner, block_filter filter, block *hole, size_t size)
{
    block *const first = is_usable_memory(filter, hole->below) ? hole->below : hole;
    site found = site_starting_at(owner, filter, first, size);
    found.hole_size = hole->size;
    return found;
}

/* The site made of the end of `hole` and the free block just above it. */
static site site_downward(const heap *owner, block_filter filter, block *hole, size_t size)
{
    const block *above = hole->above;
    if (above->size >= size || size - above->size > hole->size ||
        !is_usable_memory(filter, above)) {
        return (site){0};
    }
    const size_t cost = round_up(size - above->size, owner->supply->granule);
    return (site){hole, {above->address - cost, block_end(above)}, cost, hole->size};
}

static void keep_better(site *best, site other)
{
    if (other.first && (!best->first || other.cost < best->cost ||
                        (other.cost == best->cost && other.hole_size < best->hole_size))) {
        *best = other;
    }
}

site site_find(const heap *owner, block_filter filter, size_t size)
{
    assert_locked(&owner->lock);
    site best = {0};
    for (block *hole = owner->holes; hole; hole = hole->next) {
        keep_better(&best, site_upward(owner, filter, hole, size));
        keep_better(&best, site_downward(owner, filter, hole, size));
    }
    return best;
}

/* Claims as much of one block as a site that ends at `end` needs. */
static block *claim_part(heap *owner, block *part, const char *end, size_t extra)
{
    const size_t needed = (size_t)(end - part->address);
    if (part->state == BLOCK_FREE) {
        const span claimed = {part->address, part->address + min_size(needed, part->size)};
        return heap_claim(owner, part, claimed);
    }
    const size_t granule = owner->supply->granule;
    const size_t bytes =
        round_up(needed, granule) + (part == owner->frontier ? round_down(extra, granule) : 0);
    return hole_claim(owner, part, min_size(bytes, hole_usable_size(owner, part)));
}

claimed_site site_claim(heap *owner, const site *found, size_t extra)
{
    assert_locked(&owner->lock);
    block *part = found->first;
    if (found->span.begin > part->address) {
        assert(part->state == BLOCK_HOLE);
        block_push(&owner->holes, heap_split(owner, part, found->span.begin));
    }
    claimed_site claimed = {0};
    do {
        claimed.last = claim_part(owner, part, found->span.end, extra);
        claimed.first = claimed.first ? claimed.first : claimed.last;
        claimed.hole_bytes += claimed.last->state == BLOCK_CLAIMED_HOLE ? claimed.last->size : 0;
        part = claimed.last->above;
    } while (block_end(claimed.last) < found->span.end);
    return claimed;
}

/* The last block's neighbour is not claimed, so without the lock its link may not even be read. */
static block *next_part(const claimed_site *claimed, const block *part)
{
    return part == claimed->last ? NULL : part->above;
}

static void unmap_below(const claimed_site *claimed, const block *failed)
{
    for (const block *part = claimed->first; part != failed; part = part->above) {
        if (part->state == BLOCK_CLAIMED_HOLE) {
            chunks_unmap(part);
        }
    }
}

gpubuf_status site_map(const claimed_site *claimed)
{
    for (const block *part = claimed->first; part; part = next_part(claimed, part)) {
        const gpubuf_status status = part->state == BLOCK_CLAIMED_HOLE ? hole_map(part) : GPUBUF_OK;
        if (status != GPUBUF_OK) {
            unmap_below(claimed, part);
            return status;
        }
    }
    return GPUBUF_OK;
}

block *site_join(heap *owner, const claimed_site *mapped)
{
    assert_locked(&owner->lock);
    const gpubuf_services *services = owner->supply->services;
    block *const whole = mapped->first;
    block_forget_done(services, whole);
    if (whole->state == BLOCK_CLAIMED_HOLE) {
        hole_note_mapped(owner, whole);
    }
    for (block *part = next_part(mapped, whole), *next = NULL; part; part = next) {
        next = next_part(mapped, part);
        if (part->state == BLOCK_CLAIMED_HOLE) {
            hole_note_mapped(owner, part);
        }
        whole->size += part->size;
        block_move_fences(services, whole, part);
        heap_retire(owner, part);
    }
    whole->state = BLOCK_CLAIMED;
    return whole;
}

void site_unclaim(heap *owner, const claimed_site *claimed)
{
    assert_locked(&owner->lock);
    for (block *part = claimed->first, *next = NULL; part; part = next) {
        next = next_part(claimed, part);
        if (part->state == BLOCK_CLAIMED_HOLE) {
            hole_insert(owner, part);
        } else {
            heap_insert(owner, part);
        }
    }
}
