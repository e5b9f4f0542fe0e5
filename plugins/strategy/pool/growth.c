/* Finds a block in one heap, growing it if need be: where, and by how much. */
#include "plugins/strategy/pool/growth.h"

#include "plugins/strategy/pool/deferred.h"
#include "plugins/strategy/pool/release.h"
#include "plugins/strategy/pool/slabs.h"

enum {
    SEARCH_PATIENCE = 16,
    /* A heap grows by at least this part of its size, so that driver calls stay few. */
    RANGE_STEP_DIVISOR = 128,
    SLAB_STEP_DIVISOR = 16,
};

#define LEAST_IDLE_SLAB_ALLOWANCE (64 * MIB)

/* A mapping that fails takes all that the device has left first, from other programs too. */
static bool is_bound_to_fail(const supply *from, size_t cost)
{
    return atomic_load(&from->taken) + cost > atomic_load(&from->trusted) &&
           cost > supply_upstream_room(from);
}

static gpubuf_status grow_in_place(heap *owner, size_t size, size_t allowed, block **out)
{
    site planned = reservations_find_site(owner, size);
    if (!planned.hole && round_up(size, owner->supply->granule) <= allowed) {
        const gpubuf_status status = reservations_add(owner, size);
        if (status != GPUBUF_OK) {
            return status;
        }
        planned = reservations_find_site(owner, size);
    }
    if (!planned.hole || planned.cost > allowed || is_bound_to_fail(owner->supply, planned.cost)) {
        return GPUBUF_ERROR_OUT_OF_MEMORY;
    }
    const size_t step = min_size(heap_backed(owner) / RANGE_STEP_DIVISOR, owner->supply->chunk);
    const size_t bytes = min_size(max_size(planned.cost, step), allowed);
    const gpubuf_status status = reservations_fill(owner, &planned, bytes - planned.cost, out);
    if (status == GPUBUF_ERROR_OUT_OF_MEMORY) {
        atomic_store(&owner->supply->trusted, 0);
    }
    return status;
}

/* Slabs cannot merge, so ever larger requests would leave a trail of slabs too small for them. */
static void drop_surplus_slabs(heap *owner, size_t size)
{
    const size_t used = heap_backed(owner) - owner->free_bytes + size;
    owner->peak_used = max_size(owner->peak_used, used);
    const size_t allowance = max_size(LEAST_IDLE_SLAB_ALLOWANCE, 2 * owner->peak_used);
    const size_t grown = heap_backed(owner) + size;
    if (grown > allowance) {
        release_from(owner, &(release_job){.mode = RELEASE_IDLE, .wanted = grown - allowance});
    }
}

static gpubuf_status grow_by_slab(heap *owner, size_t size, size_t allowed, block **out)
{
    if (size > allowed) {
        return GPUBUF_ERROR_OUT_OF_MEMORY;
    }
    drop_surplus_slabs(owner, size);
    const size_t step = min_size(heap_backed(owner) / SLAB_STEP_DIVISOR, MAX_SLAB_STEP);
    const size_t bytes = round_up(max_size(size, step), owner->supply->slab_unit);
    return slabs_add(owner, min_size(bytes, round_down(allowed, GPUBUF_ALIGNMENT)), out);
}

gpubuf_status growth_obtain(heap *owner, size_t size, size_t allowed, block **out)
{
    if (!heap_stock_records(owner)) {
        return supply_malloc_failed(owner->supply);
    }
    *out = heap_search(owner, size, SEARCH_PATIENCE);
    if (!*out || heap_is_too_wide(owner, *out, size)) {
        *out = deferred_find(owner, size);
    }
    if (*out && !heap_is_too_wide(owner, *out, size)) {
        return GPUBUF_OK;
    }
    allowed = min_size(allowed, supply_room(owner->supply));
    return owner->supply->granule ? grow_in_place(owner, size, allowed, out)
                                  : grow_by_slab(owner, size, allowed, out);
}
