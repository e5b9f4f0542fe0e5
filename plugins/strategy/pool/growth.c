/* Where a heap grows and by how much, while memory is not short. */
#include "plugins/strategy/pool/growth.h"

#include "common/try.h"
#include "plugins/strategy/pool/deferred.h"
#include "plugins/strategy/pool/release.h"
#include "plugins/strategy/pool/reservations.h"
#include "plugins/strategy/pool/reuse.h"
#include "plugins/strategy/pool/slabs.h"

enum {
    /* A heap grows by at least this part of its size, so that driver calls stay few. The step is
       larger for slabs, since a block cannot span two. */
    MAPPING_STEP_DIVISOR = 128,
    SLAB_STEP_DIVISOR = 16,
    /* Slabs beyond this multiple of the peak use are taken to be too small for today's requests. */
    MOST_SLABS_PER_PEAK = 2,
    /* A doubled slab is at most this part of the capacity, since its spare half may go unused. */
    DOUBLED_SLABS_IN_CAPACITY = 16,
    /* Page-locked memory is taken from the whole system, which suffers long before it is full. */
    PAGE_LOCKED_DIVISOR = 4,
};

/* Less than this is not worth a call to the upstream. */
#define LEAST_SLAB_ALLOWANCE (64 * MIB)

void growth_begin(growth *self)
{
    assert_locked(&self->owner->lock);
    const claimed_site *claimed = &self->site;
    self->in_transit =
        claimed->first ? (size_t)(block_end(claimed->last) - claimed->first->address) : self->bytes;
    supply_begin_transit(self->owner->supply, self->in_transit);
}

static void end_transit_and_unlock(const growth *self)
{
    supply_end_transit(self->owner->supply, self->in_transit);
    word_lock_drop(&self->owner->lock);
    supply_wake(self->owner->supply);
}

void growth_abandon(growth *self)
{
    word_lock_take(&self->owner->lock);
    site_unclaim(self->owner, &self->site);
    atomic_fetch_sub(&self->owner->supply->committed, self->committed);
    end_transit_and_unlock(self);
}

/* Returns with the heap's lock if it succeeds. */
static gpubuf_status map_site_and_lock(const growth *self, block **out)
{
    TRY(site_map(&self->site));
    word_lock_take(&self->owner->lock);
    *out = site_join(self->owner, &self->site);
    return GPUBUF_OK;
}

/* Likewise. */
static gpubuf_status add_slab_and_lock(const growth *self, block **out)
{
    heap *const owner = self->owner;
    loose_slab slab;
    TRY(slab_allocate(owner->supply, self->bytes, &slab));
    word_lock_take(&owner->lock);
    if (!heap_stock_records(owner)) {
        word_lock_drop(&owner->lock);
        slab_discard(owner->supply, &slab);
        return fail_malloc(owner->supply->services);
    }
    *out = slab_add(owner, &slab);
    return GPUBUF_OK;
}

gpubuf_status growth_perform(growth *self, allocation *wanted, block_filter filter)
{
    assert_no_locks_held();
    assert(self->committed == self->bytes);
    heap *const owner = self->owner;
    block *added = NULL;
    const gpubuf_status status =
        self->site.first ? map_site_and_lock(self, &added) : add_slab_and_lock(self, &added);
    if (status != GPUBUF_OK) {
        if (status == GPUBUF_ERROR_OUT_OF_MEMORY && self->site.first) {
            atomic_store(&owner->supply->trusted, 0);
        }
        growth_abandon(self);
        return status;
    }
    if (self->bytes) {
        heap_count_growth(owner, self->bytes);
        owner->optional_bytes += self->is_optional ? self->bytes : 0;
    }
    block *const found = deferred_merge_accepted(owner, added, filter);
    const bool has_records = heap_stock_records(owner);
    if (has_records) {
        reuse_take(found, wanted);
    }
    end_transit_and_unlock(self);
    return has_records ? GPUBUF_OK : fail_malloc(owner->supply->services);
}

/* A mapping that fails first takes all that the device has left, from other programs too. */
static bool is_bound_to_fail(const supply *from, size_t cost)
{
    return atomic_load(&from->taken) + cost > atomic_load(&from->trusted) &&
           cost > supply_upstream_room(from);
}

/* Commits the bytes and begins, or puts the site back. Either way it drops the lock. */
static bool begin_and_unlock(growth *self)
{
    const bool fits = supply_commit(self->owner->supply, self->bytes);
    if (fits) {
        self->committed = self->bytes;
        growth_begin(self);
    } else {
        site_unclaim(self->owner, &self->site);
    }
    word_lock_drop(&self->owner->lock);
    return fits;
}

static gpubuf_status unlock_and_grow_in_place(heap *owner, allocation *wanted, size_t allowed,
                                              bool is_optional)
{
    supply *const from = owner->supply;
    const block_filter filter = filter_without_wait(wanted);
    site found = site_find(owner, filter, wanted->size);
    while (!found.first && round_up(wanted->size, from->granule) <= allowed) {
        word_lock_drop(&owner->lock);
        TRY(reservations_add(owner, wanted->size));
        word_lock_take(&owner->lock);
        found = site_find(owner, filter, wanted->size);
    }
    const bool fits = found.first && found.cost <= allowed;
    if (!fits || !heap_stock_records(owner)) {
        word_lock_drop(&owner->lock);
        return fits ? fail_malloc(from->services) : GPUBUF_ERROR_OUT_OF_MEMORY;
    }
    const size_t step = min_size(heap_backed(owner) / MAPPING_STEP_DIVISOR, from->largest_step);
    const size_t extra = excess_over(min_size(step, allowed), found.cost);
    growth grown = {
        .owner = owner, .site = site_claim(owner, &found, extra), .is_optional = is_optional};
    grown.bytes = grown.site.hole_bytes;
    if (!begin_and_unlock(&grown)) {
        return GPUBUF_ERROR_OUT_OF_MEMORY;
    }
    if (is_optional ? !supply_is_ample(from, grown.bytes) : is_bound_to_fail(from, grown.bytes)) {
        growth_abandon(&grown);
        return GPUBUF_ERROR_OUT_OF_MEMORY;
    }
    return growth_perform(&grown, wanted, filter);
}

/*
 * Slabs cannot merge, so ever larger requests leave a trail of slabs that are too small for them.
 * Freeing one of those would wait for the whole GPU. Doubling keeps the trail short instead.
 */
static size_t slab_size(const heap *owner, size_t size)
{
    const supply *from = owner->supply;
    const bool doubles = from->free_waits_for_gpu && size > owner->largest_slab &&
                         size <= heap_unused(owner) &&
                         2 * size <= from->capacity / DOUBLED_SLABS_IN_CAPACITY;
    const size_t step = min_size(heap_backed(owner) / SLAB_STEP_DIVISOR, MAX_SLAB_STEP);
    return round_up(max_size(doubles ? 2 * size : size, step), from->slab_unit);
}

/* Whether idle slabs should be freed before `bytes` more are taken. */
static bool is_worth_freeing(const supply *from, size_t bytes)
{
    if (!from->free_waits_for_gpu) {
        return true;
    }
    return from->is_system_memory
               ? atomic_load(&from->taken) + bytes > from->total_bytes / PAGE_LOCKED_DIVISOR
               : !supply_is_ample(from, bytes);
}

static void free_idle_slabs(heap *owner, driver_answers *answers, size_t bytes)
{
    release idle = {0};
    word_lock_take(&owner->lock);
    release_claim(&idle, owner, (block_filter){.answers = answers}, bytes);
    release_begin(&idle, owner->supply);
    word_lock_drop(&owner->lock);
    release_perform(&idle, answers, 0);
}

static gpubuf_status unlock_and_grow_by_slab(heap *owner, allocation *wanted, size_t allowed,
                                             bool is_optional)
{
    if (wanted->size > allowed) {
        word_lock_drop(&owner->lock);
        return GPUBUF_ERROR_OUT_OF_MEMORY;
    }
    const size_t allowance = max_size(LEAST_SLAB_ALLOWANCE, MOST_SLABS_PER_PEAK * owner->peak_used);
    const size_t surplus = excess_over(heap_backed(owner) + wanted->size, allowance);
    growth grown = {
        .owner = owner,
        .is_optional = is_optional,
        .bytes = min_size(slab_size(owner, wanted->size), round_down(allowed, GPUBUF_ALIGNMENT)),
    };
    if (!begin_and_unlock(&grown)) {
        return GPUBUF_ERROR_OUT_OF_MEMORY;
    }
    if (is_optional && !supply_is_ample(owner->supply, grown.bytes)) {
        growth_abandon(&grown);
        return GPUBUF_ERROR_OUT_OF_MEMORY;
    }
    const bool may_wait = !(wanted->flags & GPUBUF_REQUEST_NO_WAIT);
    if (surplus && may_wait && is_worth_freeing(owner->supply, grown.bytes)) {
        free_idle_slabs(owner, &wanted->answers, surplus);
    }
    return growth_perform(&grown, wanted, filter_without_wait(wanted));
}

gpubuf_status growth_unlock_and_serve(heap *owner, allocation *wanted, size_t allowed,
                                      bool is_optional)
{
    assert_locked(&owner->lock);
    allowed = min_size(allowed, supply_room(owner->supply));
    return owner->supply->granule ? unlock_and_grow_in_place(owner, wanted, allowed, is_optional)
                                  : unlock_and_grow_by_slab(owner, wanted, allowed, is_optional);
}

/* The bytes just above it become a block of their own, which it then takes in. */
gpubuf_status growth_extend(block *used, allocation *wanted)
{
    heap *const owner = used->heap;
    const block_filter filter = filter_with_wait(wanted);
    word_lock_take(&owner->lock);
    if (used->above->state == BLOCK_DEFERRED) {
        deferred_flush(owner, filter);
    }
    const site found = site_starting_at(owner, filter, used->above, wanted->size);
    if (!found.first || !heap_stock_records(owner)) {
        word_lock_drop(&owner->lock);
        return GPUBUF_ERROR_OUT_OF_MEMORY;
    }
    growth grown = {.owner = owner, .site = site_claim(owner, &found, 0)};
    grown.bytes = grown.site.hole_bytes;
    if (!begin_and_unlock(&grown)) {
        return GPUBUF_ERROR_OUT_OF_MEMORY;
    }
    if (grown.bytes && is_bound_to_fail(owner->supply, grown.bytes)) {
        growth_abandon(&grown);
        return GPUBUF_ERROR_OUT_OF_MEMORY;
    }
    TRY(growth_perform(&grown, wanted, filter));
    word_lock_take(&owner->lock);
    assert(used->above == wanted->result);
    used->size += wanted->result->size;
    heap_retire(owner, wanted->result);
    word_lock_drop(&owner->lock);
    return GPUBUF_OK;
}
