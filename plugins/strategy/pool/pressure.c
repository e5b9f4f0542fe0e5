/* What an arena does when it may not simply grow: it borrows, gives memory back, or fails. */
#include "plugins/strategy/pool/pressure.h"

#include "plugins/strategy/pool/deferred.h"
#include "plugins/strategy/pool/release.h"
#include "plugins/strategy/pool/slabs.h"

#include <stdio.h>

/*
 * Waiting is done without the locks, since the work may depend on another thread's next call. That
 * thread may free more into the awaited blocks, so after this many rounds the locks are kept.
 */
enum {
    POLITE_ROUNDS = 4
};

/* One request under pressure. */
typedef struct demand {
    arena *pool;
    heap *target;
    size_t size;
    gpubuf_fence_set awaited; /* what has to finish before it is worth trying again */
} demand;

/* Returns how much of `job.wanted` was not found. Lanes' heaps, which are newer, go first. */
static size_t release_from_all(const arena *pool, release_job job)
{
    for (size_t i = pool->heap_count; i-- > 0 && job.wanted;) {
        release_from(pool->heaps[i], &job);
    }
    return job.wanted;
}

/* Gives back `wanted` bytes, or notes in `awaited` the work that is in the way. */
static void release(const arena *pool, size_t wanted, span kept, gpubuf_fence_set *awaited)
{
    wanted = release_from_all(pool, (release_job){RELEASE_IDLE, wanted, kept, NULL});
    release_from_all(pool, (release_job){RELEASE_AWAIT, wanted, kept, awaited});
    if (!awaited->count) {
        /* Blocks that were busy a moment ago may since have become idle. */
        release_from_all(pool, (release_job){RELEASE_IDLE, wanted, kept, NULL});
    }
}

static gpubuf_status wait_for(supply *from, gpubuf_fence_set *awaited)
{
    gpubuf_status status = GPUBUF_OK;
    atomic_fetch_add_explicit(&from->waits, 1, memory_order_relaxed);
    for (uint32_t i = 0; i < awaited->count && status == GPUBUF_OK; i++) {
        status = from->services->fence_wait(gpubuf_fences(awaited)[i]);
    }
    from->services->fences_clear(awaited);
    return status;
}

static void flush_deferred(const arena *pool)
{
    for (size_t i = 0; i < pool->heap_count; i++) {
        deferred_flush(pool->heaps[i]);
    }
}

static block *best_of_any_heap(const arena *pool, size_t size)
{
    block *best = NULL;
    for (size_t i = 0; i < pool->heap_count; i++) {
        block *const found = heap_search(pool->heaps[i], size, SIZE_MAX);
        best = found && (!best || found->size < best->size) ? found : best;
    }
    return best;
}

/* Whether there is now room for `cost` new bytes, as far as can be told. */
static bool make_room(demand *asked, size_t cost, span kept)
{
    const supply *from = &asked->pool->supply;
    size_t room = supply_room(from);
    if (cost <= room) {
        room = supply_upstream_room(from);
    }
    if (cost <= room) {
        return true;
    }
    if (release_from_all(asked->pool, (release_job){RELEASE_COUNT, cost - room, kept, NULL})) {
        return false;
    }
    release(asked->pool, cost - room, kept, &asked->awaited);
    return !asked->awaited.count;
}

static gpubuf_status grow(const demand *asked, bool in_place, size_t cost, block **out)
{
    if (!heap_stock_records(asked->target)) {
        return supply_malloc_failed(&asked->pool->supply);
    }
    if (!in_place) {
        return slabs_add(asked->target, cost, out);
    }
    const site planned = reservations_find_site(asked->target, asked->size);
    return planned.hole ? reservations_fill(asked->target, &planned, 0, out)
                        : GPUBUF_ERROR_OUT_OF_MEMORY;
}

static gpubuf_status trade(demand *asked, bool in_place, size_t cost, span kept, block **out)
{
    if (!make_room(asked, cost, kept)) {
        return GPUBUF_ERROR_OUT_OF_MEMORY;
    }
    const gpubuf_status status = grow(asked, in_place, cost, out);
    if (status != GPUBUF_ERROR_OUT_OF_MEMORY) {
        return status;
    }
    /* The upstream had less than it said: nothing is kept back before failing. */
    const size_t before = atomic_load(&asked->pool->supply.taken);
    release(asked->pool, SIZE_MAX, kept, &asked->awaited);
    if (asked->awaited.count || atomic_load(&asked->pool->supply.taken) == before) {
        return status;
    }
    return grow(asked, in_place, cost, out);
}

/* With all locks held. */
static gpubuf_status attempt(demand *asked, block **out)
{
    const supply *from = &asked->pool->supply;
    flush_deferred(asked->pool);
    *out = best_of_any_heap(asked->pool, asked->size);
    if (*out) {
        return heap_stock_records((*out)->heap) ? GPUBUF_OK : supply_malloc_failed(from);
    }
    const size_t room = supply_room(from);
    if (asked->size > room && asked->size - room > arena_free_bytes(asked->pool)) {
        return GPUBUF_ERROR_OUT_OF_MEMORY;
    }
    if (from->granule) {
        site planned = reservations_find_site(asked->target, asked->size);
        if (!planned.hole && heap_stock_records(asked->target) &&
            reservations_add(asked->target, asked->size) == GPUBUF_OK) {
            planned = reservations_find_site(asked->target, asked->size);
        }
        const gpubuf_status status = planned.hole
                                         ? trade(asked, true, planned.cost, planned.span, out)
                                         : GPUBUF_ERROR_OUT_OF_MEMORY;
        if (status != GPUBUF_ERROR_OUT_OF_MEMORY || asked->awaited.count) {
            return status;
        }
    }
    /* A slab needs no addresses of ours. One takes all that is left of a limit's last granule. */
    const size_t rest = room < from->granule ? round_down(room, GPUBUF_ALIGNMENT) : 0;
    return trade(asked, false, max_size(asked->size, rest), (span){0}, out);
}

static gpubuf_status refuse(const arena *pool, size_t bytes)
{
    const supply *from = &pool->supply;
    const size_t taken = atomic_load(&from->taken);
    const size_t free_bytes = arena_free_bytes(pool);
    char place[sizeof "device -2147483648"] = "the host";
    if (from->place != GPUBUF_HOST) {
        (void)snprintf(place, sizeof place, "device %d", from->place);
    }
    if (bytes <= supply_room(from)) {
        return from->services->fail(GPUBUF_ERROR_OUT_OF_MEMORY,
                                    "%s has no room for %zu bytes: the pool has %zu in use and "
                                    "%zu free, and its upstream will give no more",
                                    place, bytes, taken - free_bytes, free_bytes);
    }
    return from->services->fail(GPUBUF_ERROR_OUT_OF_MEMORY,
                                "%s has no room for %zu bytes: the pool has %zu in use and %zu "
                                "free, and %s is %zu; raise it or free something",
                                place, bytes, taken - free_bytes, free_bytes,
                                from->place == GPUBUF_HOST ? "host_limit" : "device_limit",
                                from->limit);
}

gpubuf_status pressure_alloc(arena *pool, heap *target, const gpubuf_request *request, size_t size,
                             block **out, gpubuf_fence_set *pending)
{
    demand asked = {.pool = pool, .target = target, .size = size};
    block *found = NULL;
    atomic_fetch_add_explicit(&pool->supply.pressures, 1, memory_order_relaxed);
    arena_lock_all(pool);
    gpubuf_status status = attempt(&asked, &found);
    for (unsigned round = 0; asked.awaited.count; round++) {
        if (round < POLITE_ROUNDS) {
            arena_unlock_all(pool);
        }
        status = wait_for(&pool->supply, &asked.awaited);
        if (round < POLITE_ROUNDS) {
            arena_lock_all(pool);
        }
        status = status == GPUBUF_OK ? attempt(&asked, &found) : status;
    }
    if (status == GPUBUF_OK) {
        *out = heap_take(found->heap, found, size, request->timeline, pending);
    } else if (status == GPUBUF_ERROR_OUT_OF_MEMORY) {
        refuse(pool, request->bytes);
    }
    arena_unlock_all(pool);
    pool->supply.services->fences_clear(&asked.awaited);
    return status;
}

void pressure_trim(arena *pool)
{
    gpubuf_fence_set awaited = {0};
    for (unsigned round = 0; round < POLITE_ROUNDS; round++) {
        arena_lock_all(pool);
        flush_deferred(pool);
        release(pool, SIZE_MAX, (span){0}, &awaited);
        arena_unlock_all(pool);
        if (!awaited.count || wait_for(&pool->supply, &awaited) != GPUBUF_OK) {
            break;
        }
    }
    pool->supply.services->fences_clear(&awaited);
}
