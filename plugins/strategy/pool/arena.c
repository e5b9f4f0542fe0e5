/* The pool of one place, and which of its heaps serves whom. */
#include "plugins/strategy/pool/arena.h"

#include "plugins/strategy/pool/growth.h"
#include "plugins/strategy/pool/pressure.h"
#include "plugins/strategy/pool/reservations.h"
#include "plugins/strategy/pool/slabs.h"

#include <stdlib.h>
#include <string.h>

enum {
    /* A live block can hold on to a chunk's worth of free memory, so chunks scale with the limit.
     */
    CHUNKS_IN_LIMIT = 2048,
    CHUNKS_IN_DEVICE = 512, /* with no limit, the speed of growth matters more */
    LEAST_GRANULES_IN_CAPACITY = 8,
    /* The most that one slab unit, or one lane's own heap, is of the capacity. */
    SHARES_IN_CAPACITY = 64,
    /* Lanes' own heaps of large blocks may together reach this part of the shared heap. */
    LARGE_LANES_DIVISOR = 16,
    /* After so many, a lane is no sideline, and its large blocks go straight to the shared heap. */
    MAX_LARGE_OVERFLOWS = 64,
    /* Spare addresses let a block grow at the frontier when no hole fits it. */
    ADDRESSES_PER_BYTE = 4,
};

#define SMALL_BYTES MIB
#define SLAB_UNIT (2 * MIB)
#define MAX_AUTO_CHUNK (64 * MIB)
#define MAX_RESERVATION_BYTES (MIB << 20)
#define SIDE_RESERVATION_BYTES (1024 * MIB)

static void choose_units(supply *from, const gpubuf_place_info *info,
                         const arena_settings *settings)
{
    const size_t share = round_down(from->capacity / SHARES_IN_CAPACITY, GPUBUF_ALIGNMENT);
    from->slab_unit = max_size(GPUBUF_ALIGNMENT, min_size(SLAB_UNIT, share));
    if (settings->vmm && from->services->strategy->ops.reserve && info->granularity &&
        from->capacity / info->granularity >= LEAST_GRANULES_IN_CAPACITY) {
        const size_t chunks = from->limit == SIZE_MAX ? CHUNKS_IN_DEVICE : CHUNKS_IN_LIMIT;
        const size_t chunk =
            settings->chunk ? settings->chunk : min_size(from->capacity / chunks, MAX_AUTO_CHUNK);
        from->granule = info->granularity;
        from->chunk = max_size(from->granule, round_down(chunk, from->granule));
    }
}

gpubuf_status arena_create(const gpubuf_services *services, int place,
                           const arena_settings *settings, arena **out)
{
    gpubuf_place_info info = {.size = sizeof info};
    const gpubuf_status status =
        GPUBUF_STRATEGY_CALL(services->strategy, describe_place, place, &info);
    if (status != GPUBUF_OK) {
        return status;
    }
    arena *const self = aligned_alloc(UNSHARED_ALIGNMENT, sizeof *self);
    if (!self) {
        return supply_malloc_failed(&(supply){.services = services});
    }
    memset(self, 0, sizeof *self);
    self->lock = (word_lock)WORD_LOCK_INITIALIZER(RANK_ARENA);
    supply *const from = &self->supply;
    from->services = services;
    from->place = place;
    from->limit = services->limit(services, place);
    from->capacity = from->limit == SIZE_MAX && info.total_bytes ? info.total_bytes : from->limit;
    from->is_system_memory = place == GPUBUF_HOST || !settings->has_gpu;
    from->trusted = info.total_bytes ? info.total_bytes : SIZE_MAX;
    choose_units(from, &info, settings);
    /* A small budget has no room for partly used heaps: one serves every size and lane. */
    if (from->slab_unit == SLAB_UNIT) {
        self->small_bytes = SMALL_BYTES;
        self->lane_bytes = min_size(settings->lane_bytes, from->capacity / SHARES_IN_CAPACITY);
    }
    *out = self;
    return GPUBUF_OK;
}

void arena_destroy(arena *self)
{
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
    for (size_t i = 0; i < self->heap_count; i++) {
        word_lock_drop(&self->heaps[i]->lock);
    }
    word_lock_drop(&self->lock);
}

size_t arena_free_bytes(const arena *self)
{
    size_t bytes = 0;
    for (size_t i = 0; i < self->heap_count; i++) {
        bytes += self->heaps[i]->free_bytes + self->heaps[i]->deferred_bytes;
    }
    return bytes;
}

/* With the arena's lock held. NULL if the C heap is full. */
static heap *heap_for_new_lane(arena *self, size_t lane, size_t class)
{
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
        self->heaps[self->heap_count++] = made;
        atomic_store(shared ? &self->own[lane][class] : &self->shared[class], made);
    }
    return made;
}

static heap *first_heap(arena *self, size_t lane, size_t class)
{
    _Atomic(heap *) *const route = &self->routes[lane][class];
    if (!atomic_load(route)) {
        word_lock_take(&self->lock);
        if (!atomic_load(route)) {
            atomic_store(route, heap_for_new_lane(self, lane, class));
        }
        word_lock_drop(&self->lock);
    }
    return atomic_load(route);
}

/* How much a lane's own heap may still grow. */
static size_t lane_allowance(const arena *self, const heap *own, size_t class)
{
    const size_t alone = self->lane_bytes - min_size(self->lane_bytes, heap_backed(own));
    if (!(class & CLASS_LARGE)) {
        return alone;
    }
    size_t together = heap_backed(atomic_load(&self->shared[class])) / LARGE_LANES_DIVISOR;
    for (size_t lane = 0; lane < LANES; lane++) {
        const heap *other = atomic_load(&self->own[lane][class]);
        together -= other ? min_size(together, heap_backed(other)) : 0;
    }
    return max_size(alone, together);
}

static gpubuf_status take_from(heap *owner, const gpubuf_request *request, size_t size,
                               size_t allowed, block **out, gpubuf_fence_set *pending)
{
    block *found = NULL;
    word_lock_take(&owner->lock);
    const gpubuf_status status = growth_obtain(owner, size, allowed, &found);
    if (status == GPUBUF_OK) {
        *out = heap_take(owner, found, size, request->timeline, pending);
    }
    word_lock_drop(&owner->lock);
    return status;
}

gpubuf_status arena_alloc(arena *self, const gpubuf_request *request, size_t size, block **out,
                          gpubuf_fence_set *pending)
{
    const size_t lane = request->lane % LANES;
    const size_t class = arena_class(self, request, size);
    heap *const first = first_heap(self, lane, class);
    if (!first) {
        return supply_malloc_failed(&self->supply);
    }
    heap *const shared = atomic_load(&self->shared[class]);
    if (first != shared) {
        const gpubuf_status status =
            take_from(first, request, size, lane_allowance(self, first, class), out, pending);
        if (status != GPUBUF_ERROR_OUT_OF_MEMORY) {
            return status;
        }
        if ((class & CLASS_LARGE) &&
            atomic_fetch_add(&self->overflows[lane][class], 1) == MAX_LARGE_OVERFLOWS) {
            atomic_store(&self->routes[lane][class], shared);
        }
    }
    const gpubuf_status status = take_from(shared, request, size, SIZE_MAX, out, pending);
    if (status != GPUBUF_ERROR_OUT_OF_MEMORY) {
        return status;
    }
    return pressure_alloc(self, shared, request, size, out, pending);
}
