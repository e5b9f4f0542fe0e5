/* The `pool` strategy: its table, and the fast paths of alloc and free. */
#include "plugins/strategy/pool/pool.h"

#include "common/size_text.h"
#include "common/try.h"
#include "plugins/strategy/pool/deferred.h"
#include "plugins/strategy/pool/growth.h"
#include "plugins/strategy/pool/pressure.h"

#include <stdlib.h>

/* Stands in for the arena of a place that has not been used. Having no heaps, it sends a request
   off the fast path without a test of its own. Nothing ever writes to it. */
static arena no_arena;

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

/* Asking about a place can take long, so threads that race each make an arena, and one is kept. */
static gpubuf_status arena_for(pool *self, int place, arena **out)
{
    _Atomic(arena *) *const slot = pool_slot(self, place);
    arena *kept = atomic_load(slot);
    if (kept == &no_arena) {
        arena *made = NULL;
        TRY(arena_create(self->services, place, &self->settings, &made));
        if (atomic_compare_exchange_strong(slot, &kept, made)) {
            kept = made;
        } else {
            arena_destroy(made);
        }
    }
    *out = kept;
    return GPUBUF_OK;
}

static NOT_INLINED gpubuf_status alloc_slowly(pool *self, const gpubuf_request *request,
                                              gpubuf_block *out, gpubuf_fence_set *pending)
{
    if (request->bytes > MAX_BLOCK_BYTES) {
        return self->services->fail(GPUBUF_ERROR_OUT_OF_MEMORY,
                                    "%s is more than any one block can hold",
                                    size_text(request->bytes).text);
    }
    arena *place = NULL;
    TRY(arena_for(self, request->place, &place));
    allocation wanted = {
        .size = aligned_size(max_size(request->bytes, 1)),
        .stream = request->timeline,
        .flags = request->flags,
        .answers.services = self->services,
        .pending = pending,
    };
    TRY(arena_alloc(place, request->lane, &wanted));
    describe_block(wanted.result, request, out);
    return GPUBUF_OK;
}

/* The fast paths make no call but in their last step, and so need hardly any stack frame. */
static gpubuf_status pool_alloc(void *self, const gpubuf_request *request, gpubuf_block *out,
                                gpubuf_fence_set *pending)
{
    const arena *place =
        atomic_load_explicit(pool_slot(self, request->place), memory_order_acquire);
    if (UNLIKELY(request->bytes == 0 || request->bytes > MAX_BLOCK_BYTES)) {
        return alloc_slowly(self, request, out, pending);
    }
    const size_t size = aligned_size(request->bytes);
    heap *const first = atomic_load_explicit(
        &place->first_heap[request->lane % LANES][arena_class(place, request->timeline, size)],
        memory_order_acquire);
    if (UNLIKELY(!first || !word_lock_try(&first->lock))) {
        return alloc_slowly(self, request, out, pending);
    }
    block *const found = heap_find(first, size);
    if (UNLIKELY(!found || !first->spare || heap_is_too_wide(first, found, size) ||
                 !block_is_only_behind(found, request->timeline))) {
        word_lock_drop(&first->lock);
        return alloc_slowly(self, request, out, pending);
    }
    if (found->fence.timeline) {
        pending->one = found->fence;
        pending->count = 1;
    }
    describe_block(heap_carve(first, found, size), request, out);
    word_lock_drop(&first->lock);
    return GPUBUF_OK;
}

static NOT_INLINED void free_slowly(block *freed, const gpubuf_fence *fences, size_t count)
{
    heap *const owner = freed->heap;
    /* The fences of a used block are its user's alone. Keeping them may block if malloc fails. */
    freed->fence = (gpubuf_fence){0};
    freed->last_freed_bytes = freed->size;
    block_add_fences(owner->supply->services, freed, (fence_list){fences, count});
    word_lock_take(&owner->lock);
    deferred_free_or_defer(owner, freed);
    word_lock_drop(&owner->lock);
}

static void pool_free(void *self, const gpubuf_block *given, uint32_t lane,
                      const gpubuf_fence *fences, size_t count)
{
    (void)self, (void)lane;
    block *const freed = given->cookie;
    heap *const owner = freed->heap;
    if (UNLIKELY(count > owner->most_fast_fences || !word_lock_try(&owner->lock))) {
        free_slowly(freed, fences, count);
        return;
    }
    freed->fence = count ? fences[0] : (gpubuf_fence){0};
    if (UNLIKELY(heap_mixes_streams(freed->below, freed->fence.timeline) ||
                 heap_mixes_streams(freed->above, freed->fence.timeline))) {
        word_lock_drop(&owner->lock);
        free_slowly(freed, fences, count);
        return;
    }
    freed->last_freed_bytes = freed->size;
    heap_give(owner, freed);
    word_lock_drop(&owner->lock);
}

static bool pool_extend(void *instance, gpubuf_block *given, size_t bytes,
                        gpubuf_fence_set *pending)
{
    const pool *const self = instance;
    block *const used = given->cookie;
    if (bytes > MAX_BLOCK_BYTES) {
        return false;
    }
    allocation wanted = {.size = excess_over(aligned_size(bytes), used->size),
                         .answers.services = self->services,
                         .pending = pending};
    if (wanted.size && growth_extend(used, &wanted) != GPUBUF_OK) {
        return false;
    }
    given->bytes = bytes;
    return true;
}

static void pool_trim(void *instance, int place)
{
    pool *const self = instance;
    arena *const trimmed = atomic_load(pool_slot(self, place));
    if (trimmed != &no_arena) {
        pressure_trim(trimmed);
    }
    if (self->services->strategy->ops.trim) {
        GPUBUF_STRATEGY_CALL(self->services->strategy, trim, place);
    }
}

static gpubuf_status pool_describe(void *instance, gpubuf_strategy_info *info)
{
    const pool *self = instance;
    TRY(GPUBUF_STRATEGY_CALL(self->services->strategy, describe, info));
    if (info->size > offsetof(gpubuf_strategy_info, avoids_waits)) {
        info->avoids_waits = true;
    }
    return GPUBUF_OK;
}

static void pool_stats(void *self, int place, gpubuf_stat_visitor *visit, void *user)
{
    arena *const counted = atomic_load(pool_slot(self, place));
    const supply *from = &counted->supply;
    size_t free_bytes = 0;
    size_t taken = 0;
    if (counted != &no_arena) {
        arena_lock_all(counted);
        free_bytes = arena_unused_bytes(counted);
        taken = atomic_load(&from->taken);
        arena_unlock_all(counted);
    }
    const bool host = place == GPUBUF_HOST;
    visit(user, host ? "pool_host_used" : "pool_device_used", taken - free_bytes);
    visit(user, host ? "pool_host_free" : "pool_device_free", free_bytes);
    visit(user, "pool_grows", atomic_load(&from->grows));
    visit(user, "pool_releases", atomic_load(&from->releases));
    visit(user, "pool_pressure_requests", atomic_load(&from->pressure_requests));
    visit(user, "pool_host_waits", atomic_load(&from->host_waits));
}

static gpubuf_status pool_init(const gpubuf_services *services, void **out)
{
    gpubuf_strategy_info info = {.size = sizeof info};
    TRY(GPUBUF_STRATEGY_CALL(services->strategy, describe, &info));
    const size_t place_count = (size_t)info.device_count + 1;
    pool *const self = calloc(1, sizeof *self + place_count * sizeof self->arenas[0]);
    if (!self) {
        return fail_malloc(services);
    }
    const gpubuf_value *chunk = services->option(services, "chunk");
    self->services = services;
    self->place_count = place_count;
    self->settings = (pool_settings){
        .vmm = services->option(services, "vmm")->number,
        .has_gpu = info.kind != GPUBUF_MEMORY_HOST,
        .chunk = chunk->keyword < 0 ? max_size(chunk->number, 1) : 0,
        .lane_bytes = services->option(services, "context_cache")->number,
    };
    for (size_t i = 0; i < place_count; i++) {
        atomic_init(&self->arenas[i], &no_arena);
    }
    *out = self;
    return GPUBUF_OK;
}

static void pool_fini(void *instance)
{
    pool *const self = instance;
    for (size_t i = 0; i < self->place_count; i++) {
        arena *const ended = atomic_load(&self->arenas[i]);
        if (ended != &no_arena) {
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
        .help = "The size of one mapping: larger grows faster, but a live block keeps it whole.",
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
        .extend = pool_extend,
        .describe = pool_describe,
    };
    return &table;
}
