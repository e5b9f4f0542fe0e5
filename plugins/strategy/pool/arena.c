/* Makes an arena's heaps as lanes need them, and takes a request from heap to heap. */
#include "plugins/strategy/pool/arena.h"

#include "plugins/strategy/pool/deferred.h"
#include "plugins/strategy/pool/growth.h"
#include "plugins/strategy/pool/pressure.h"
#include "plugins/strategy/pool/reservations.h"
#include "plugins/strategy/pool/reuse.h"
#include "plugins/strategy/pool/slabs.h"

#include <stdlib.h>
#include <string.h>

enum {
    /* A lane's own heap is at most this part of the capacity, so all of one class take half. */
    LANE_HEAPS_IN_CAPACITY = 2 * LANES,
    /* Lanes' own heaps of large blocks may together reach this part of the shared heap, since side
       streams of a large program use large blocks too. */
    LARGE_LANES_DIVISOR = 16,
    /* A lane that overflows so often does the program's main work, and its large blocks fit better
       all in the shared heap than divided between two. */
    MAX_LARGE_OVERFLOWS = 64,
    /* Spare addresses let a block grow at the frontier when no hole fits it. */
    ADDRESSES_PER_BYTE = 4,
};

/* Half a granule: blocks above it mostly have their granules to themselves. */
#define SMALL_BYTES MIB
/*
 * At a limit the whole granules of a gap between large blocks are unmapped, but the partly used one
 * at each end is wasted. Blocks of middling size can fill those, so they go in the large heaps.
 */
#define SMALL_BYTES_UNDER_LIMIT (MIB / 16)
/* A process has 128 TiB of addresses, and the main heap of each of its devices takes some. */
#define MAX_RESERVATION_BYTES (MIB << 20U)
/* For every other heap. They are many, and seldom grow so far. */
#define SIDE_RESERVATION_BYTES (1024 * MIB)

gpubuf_status arena_create(const gpubuf_services *services, int place,
                           const pool_settings *settings, arena **out)
{
    arena *const self = aligned_alloc(UNSHARED_ALIGNMENT, sizeof *self);
    if (!self) {
        return fail_malloc(services);
    }
    memset(self, 0, sizeof *self);
    const gpubuf_status status = supply_init(&self->supply, services, place, settings);
    if (status != GPUBUF_OK) {
        free(self);
        return status;
    }
    self->lock = (word_lock)WORD_LOCK_INITIALIZER(RANK_ARENA);
    if (!self->supply.is_tight) {
        const bool unmaps_at_limit = self->supply.granule && self->supply.limit != SIZE_MAX;
        self->small_bytes = unmaps_at_limit ? SMALL_BYTES_UNDER_LIMIT : SMALL_BYTES;
        self->lane_bytes =
            min_size(settings->lane_bytes, self->supply.capacity / LANE_HEAPS_IN_CAPACITY);
    }
    *out = self;
    return GPUBUF_OK;
}

void arena_destroy(arena *self)
{
    assert(atomic_load(&self->supply.in_transit) == 0);
    for (size_t i = 0; i < self->heap_count; i++) {
        reservations_destroy(self->heaps[i]);
        slabs_destroy(self->heaps[i]);
        heap_destroy(self->heaps[i]);
    }
    free(self);
}

void arena_lock_all(arena *self)
{
    word_lock_take(&self->lock);
    for (size_t i = 0; i < self->heap_count; i++) {
        word_lock_take_among_equals(&self->heaps[i]->lock); /* the arena's lock admits one thread */
    }
}

void arena_unlock_all(arena *self)
{
    for (size_t i = self->heap_count; i-- > 0;) {
        word_lock_drop(&self->heaps[i]->lock);
    }
    word_lock_drop(&self->lock);
}

size_t arena_unused_bytes(const arena *self)
{
    assert_locked(&self->lock);
    size_t bytes = 0;
    for (size_t i = 0; i < self->heap_count; i++) {
        bytes += heap_unused(self->heaps[i]);
    }
    return bytes;
}

/* NULL if malloc fails. */
static heap *heap_for_new_lane(arena *self, size_t lane, size_t class)
{
    assert_locked(&self->lock);
    heap *const shared = atomic_load(&self->shared[class]);
    if (shared && !self->lane_bytes) {
        return shared;
    }
    const size_t widest = ADDRESSES_PER_BYTE * min_size(self->supply.capacity,
                                                        MAX_RESERVATION_BYTES / ADDRESSES_PER_BYTE);
    const bool is_main = !shared && (class & CLASS_LARGE);
    heap *const made =
        heap_create(&self->supply, is_main ? widest : min_size(widest, SIDE_RESERVATION_BYTES),
                    class & CLASS_FOR_CPU);
    if (made) {
        assert(self->heap_count < MAX_HEAPS);
        self->heaps[self->heap_count++] = made;
        atomic_store(shared ? &self->own[lane][class] : &self->shared[class], made);
    }
    return made;
}

static heap *first_heap_of(arena *self, size_t lane, size_t class)
{
    _Atomic(heap *) *const first = &self->first_heap[lane][class];
    if (!atomic_load(first)) {
        word_lock_take(&self->lock);
        if (!atomic_load(first)) {
            atomic_store(first, heap_for_new_lane(self, lane, class));
        }
        word_lock_drop(&self->lock);
    }
    return atomic_load(first);
}

/* How much a lane's own heap may still grow. */
static size_t lane_allowance(const arena *self, const heap *own, size_t class)
{
    const size_t alone = excess_over(self->lane_bytes, heap_backed(own));
    if (!(class & CLASS_LARGE)) {
        return alone;
    }
    size_t together = heap_backed(atomic_load(&self->shared[class])) / LARGE_LANES_DIVISOR;
    for (size_t lane = 0; lane < LANES; lane++) {
        const heap *other = atomic_load(&self->own[lane][class]);
        together = excess_over(together, other ? heap_backed(other) : 0);
    }
    return max_size(alone, together);
}

static gpubuf_status take_and_unlock(block *found, allocation *wanted)
{
    heap *const owner = found->heap;
    const bool has_records = heap_stock_records(owner);
    if (has_records) {
        reuse_take(found, wanted);
    }
    word_lock_drop(&owner->lock);
    return has_records ? GPUBUF_OK : fail_malloc(owner->supply->services);
}

/* Whether the heap would grow only to spare the request a wait. */
static bool waiting_might_serve(const heap *owner, const allocation *wanted, reuse_result search)
{
    return search.passed_over || owner->deferred_bytes >= wanted->size;
}

/* A lane's own heap never makes a request wait: the shared heap may well not have to. */
static gpubuf_status alloc_from_own(arena *self, heap *own, size_t class, allocation *wanted)
{
    word_lock_take(&own->lock);
    deferred_note_stream(own, wanted->stream);
    const reuse_result search = reuse_without_wait(own, wanted);
    if (search.found) {
        return take_and_unlock(search.found, wanted);
    }
    return growth_unlock_and_serve(own, wanted, lane_allowance(self, own, class),
                                   waiting_might_serve(own, wanted, search));
}

static gpubuf_status alloc_from_shared(heap *shared, allocation *wanted)
{
    word_lock_take(&shared->lock);
    deferred_note_stream(shared, wanted->stream);
    const bool fit_comes_first = wanted->stream && shared->supply->is_tight;
    const reuse_result search =
        fit_comes_first ? reuse_best_fit(shared, wanted) : reuse_without_wait(shared, wanted);
    block *found = search.found;
    found = found ? found : reuse_if_much_is_pending(shared, wanted, search.pending_bytes);
    if (found) {
        return take_and_unlock(found, wanted);
    }
    const bool is_optional = waiting_might_serve(shared, wanted, search);
    const gpubuf_status status = growth_unlock_and_serve(shared, wanted, SIZE_MAX, is_optional);
    if (status != GPUBUF_ERROR_OUT_OF_MEMORY || !is_optional) {
        return status;
    }
    word_lock_take(&shared->lock);
    found = reuse_with_wait(shared, wanted);
    if (found) {
        return take_and_unlock(found, wanted);
    }
    word_lock_drop(&shared->lock);
    return GPUBUF_ERROR_OUT_OF_MEMORY;
}

gpubuf_status arena_alloc(arena *self, uint32_t lane, allocation *wanted)
{
    assert_no_locks_held();
    lane %= LANES;
    const size_t class = arena_class(self, wanted->stream, wanted->size);
    heap *const first = first_heap_of(self, lane, class);
    if (!first) {
        return fail_malloc(self->supply.services);
    }
    heap *const shared = atomic_load(&self->shared[class]);
    if (first != shared) {
        const gpubuf_status status = alloc_from_own(self, first, class, wanted);
        if (status != GPUBUF_ERROR_OUT_OF_MEMORY) {
            return status;
        }
        if ((class & CLASS_LARGE) &&
            atomic_fetch_add(&self->overflows[lane][class], 1) == MAX_LARGE_OVERFLOWS) {
            atomic_store(&self->first_heap[lane][class], shared);
        }
    }
    const gpubuf_status status = alloc_from_shared(shared, wanted);
    return status == GPUBUF_ERROR_OUT_OF_MEMORY ? pressure_alloc(self, shared, wanted) : status;
}
