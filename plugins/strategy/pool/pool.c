/* The `pool` strategy: its table, and the fast paths of alloc and free. */
#include "plugins/strategy/pool/pool.h"

#include "plugins/strategy/pool/deferred.h"
#include "plugins/strategy/pool/pressure.h"

#include <stdlib.h>

static FAST_PATH size_t aligned_size(size_t bytes)
{
    return (bytes + GPUBUF_ALIGNMENT - 1) & ~(size_t)(GPUBUF_ALIGNMENT - 1);
}

static FAST_PATH void describe_block(block *used, const gpubuf_request *request, gpubuf_block *out)
{
    out->pointer = used->address;
    out->bytes = request->bytes;
    out->cookie = used;
    out->place = request->place;
    out->access = used->access;
}

static gpubuf_status arena_for(pool *self, int place, arena **out)
{
    _Atomic(arena *) *const slot = pool_slot(self, place);
    gpubuf_status status = GPUBUF_OK;
    *out = atomic_load(slot);
    if (!*out) {
        word_lock_take(&self->lock);
        *out = atomic_load(slot);
        if (!*out) {
            status = arena_create(self->services, place, &self->settings, out);
            atomic_store(slot, *out);
        }
        word_lock_drop(&self->lock);
    }
    return status;
}

static NOT_INLINED gpubuf_status alloc_in_general(pool *self, const gpubuf_request *request,
                                                  gpubuf_block *out, gpubuf_fence_set *pending)
{
    if (request->bytes > MAX_BLOCK_BYTES) {
        return self->services->fail(GPUBUF_ERROR_OUT_OF_MEMORY,
                                    "%zu bytes is more than any one block can hold",
                                    request->bytes);
    }
    arena *place = NULL;
    block *used = NULL;
    gpubuf_status status = arena_for(self, request->place, &place);
    if (status == GPUBUF_OK) {
        const size_t size = aligned_size(max_size(request->bytes, 1));
        status = arena_alloc(place, request, size, &used, pending);
    }
    if (status == GPUBUF_OK) {
        describe_block(used, request, out);
    }
    return status;
}

/* The fast paths make no call but in their last step, and so need hardly any stack frame. */
static gpubuf_status pool_alloc(void *self, const gpubuf_request *request, gpubuf_block *out,
                                gpubuf_fence_set *pending)
{
    const arena *place =
        atomic_load_explicit(pool_slot(self, request->place), memory_order_acquire);
    if (UNLIKELY(!place || request->bytes - 1 >= MAX_BLOCK_BYTES)) {
        return alloc_in_general(self, request, out, pending);
    }
    const size_t size = aligned_size(request->bytes);
    heap *const first = atomic_load_explicit(
        &place->routes[request->lane % LANES][arena_class(place, request, size)],
        memory_order_acquire);
    if (UNLIKELY(!first || !word_lock_try(&first->lock))) {
        return alloc_in_general(self, request, out, pending);
    }
    block *const found = heap_find(first, size);
    if (UNLIKELY(!found || found->other_fences.count || !first->spare ||
                 heap_is_too_wide(first, found, size))) {
        word_lock_drop(&first->lock);
        return alloc_in_general(self, request, out, pending);
    }
    if (found->fence.timeline) {
        pending->one = found->fence;
        pending->count = 1;
    }
    describe_block(heap_carve(first, found, size), request, out);
    word_lock_drop(&first->lock);
    return GPUBUF_OK;
}

static NOT_INLINED void free_in_general(block *freed, const gpubuf_fence *fences, size_t count)
{
    heap *const owner = freed->heap;
    const gpubuf_services *services = owner->supply->services;
    word_lock_take(&owner->lock);
    freed->fence = (gpubuf_fence){0};
    block_add_fences(services, freed, fences, count);
    block_simplify_fences(services, freed, NULL);
    if (owner->defers && freed->fence.timeline) {
        deferred_add(owner, freed);
    } else {
        heap_insert(owner, freed);
    }
    word_lock_drop(&owner->lock);
}

static void pool_free(void *self, const gpubuf_block *given, uint32_t lane,
                      const gpubuf_fence *fences, size_t count)
{
    (void)self, (void)lane;
    block *const freed = given->cookie;
    heap *const owner = freed->heap;
    if (UNLIKELY(count + owner->defers > 1 || !word_lock_try(&owner->lock))) {
        free_in_general(freed, fences, count);
        return;
    }
    freed->fence = count ? fences[0] : (gpubuf_fence){0};
    if (UNLIKELY(heap_mixes_streams(freed->below, freed->fence.timeline) ||
                 heap_mixes_streams(freed->above, freed->fence.timeline))) {
        word_lock_drop(&owner->lock);
        free_in_general(freed, fences, count);
        return;
    }
    heap_give(owner, freed);
    word_lock_drop(&owner->lock);
}

static void pool_trim(void *instance, int place)
{
    pool *const self = instance;
    arena *const trimmed = atomic_load(pool_slot(self, place));
    if (trimmed) {
        pressure_trim(trimmed);
    }
    if (self->services->strategy->ops.trim) {
        GPUBUF_STRATEGY_CALL(self->services->strategy, trim, place);
    }
}

static void pool_stats(void *self, int place, gpubuf_stat_visitor *visit, void *user)
{
    static const supply unused;
    arena *const counted = atomic_load(pool_slot(self, place));
    const supply *from = counted ? &counted->supply : &unused;
    size_t free_bytes = 0;
    size_t taken = 0;
    if (counted) {
        arena_lock_all(counted);
        free_bytes = arena_free_bytes(counted);
        taken = atomic_load(&from->taken);
        arena_unlock_all(counted);
    }
    const bool host = place == GPUBUF_HOST;
    visit(user, host ? "pool_host_used" : "pool_device_used", taken - free_bytes);
    visit(user, host ? "pool_host_free" : "pool_device_free", free_bytes);
    visit(user, "pool_grows", atomic_load(&from->grows));
    visit(user, "pool_releases", atomic_load(&from->releases));
    visit(user, "pool_pressure_requests", atomic_load(&from->pressures));
    visit(user, "pool_host_waits", atomic_load(&from->waits));
}

static gpubuf_status pool_init(const gpubuf_services *services, void **out)
{
    gpubuf_strategy_info info = {.size = sizeof info};
    const gpubuf_status status = GPUBUF_STRATEGY_CALL(services->strategy, describe, &info);
    if (status != GPUBUF_OK) {
        return status;
    }
    const size_t place_count = (size_t)info.device_count + 1;
    pool *const self = calloc(1, sizeof *self + place_count * sizeof self->arenas[0]);
    if (!self) {
        return supply_malloc_failed(&(supply){.services = services});
    }
    const gpubuf_value *chunk = services->option(services, "chunk");
    self->services = services;
    self->place_count = place_count;
    self->settings = (arena_settings){
        .vmm = services->option(services, "vmm")->number,
        .has_gpu = info.kind != GPUBUF_MEMORY_HOST,
        .chunk = chunk->keyword < 0 ? max_size(chunk->number, 1) : 0,
        .lane_bytes = services->option(services, "context_cache")->number,
    };
    *out = self;
    return GPUBUF_OK;
}

static void pool_fini(void *instance)
{
    pool *const self = instance;
    for (size_t i = 0; i < self->place_count; i++) {
        arena *const ended = atomic_load(&self->arenas[i]);
        if (ended) {
            arena_destroy(ended);
        }
    }
    free(self);
}

static const gpubuf_option options[] = {
    {
        .key = "vmm",
        .type = GPUBUF_OPTION_BOOL,
        .default_value = "true",
        .help = "Grow in place by virtual memory; false gives plain slabs, which CUDA IPC needs.",
    },
    {
        .key = "chunk",
        .type = GPUBUF_OPTION_BYTES,
        .default_value = "auto",
        .keywords = "auto",
        .help = "The largest piece to map: larger grows faster, smaller fits a tighter limit.",
    },
    {
        .key = "context_cache",
        .type = GPUBUF_OPTION_BYTES,
        .default_value = "64MiB",
        .help = "What a context may keep to itself until memory is short; 0 shares everything.",
    },
    {0},
};

const gpubuf_strategy *gpubuf_strategy_entry(void)
{
    static const gpubuf_strategy table = {
        .plugin =
            {
                .abi_major = GPUBUF_ABI_MAJOR,
                .size = sizeof table,
                .flags = GPUBUF_STRATEGY_RELAYS,
                .name = "pool",
                .help = "Keeps and reuses the memory of its upstream, safely across streams.",
                .upstream = "pinned",
                .options = options,
                .init = pool_init,
                .fini = pool_fini,
                .stats = pool_stats,
            },
        .alloc = pool_alloc,
        .free = pool_free,
        .trim = pool_trim,
    };
    return &table;
}
