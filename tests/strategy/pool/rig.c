/* The pool alone, over a model of an upstream that holds it to the ABI's rules. */
#include "tests/strategy/pool/model_core.h"
#include "tests/strategy/pool/walker.h"
#include "tests/support/require.h"

#include <string.h>

#define GRANULE (2 * MIB)
#define DEFAULT_DEVICE_BYTES (16384 * MIB)

enum {
    MAX_CHUNKS = 1 << 15
};

rig_counts rig;

static rig_settings chosen;
static size_t others_bytes;
static size_t reserved_addresses;
static uintptr_t next_address;
static gpubuf_block chunks[MAX_CHUNKS]; /* mapped chunks and slabs, by address */
static size_t chunk_count;
static gpubuf_services services;
static pool *instance;
static void (*interruptions[RIG_HOST_WAIT + 1])(void);
static bool refuses_records;

/* The linker's --wrap sends the pool's calls here. ASan's library must be able to see it too. */
void *real_aligned_alloc(size_t alignment, size_t bytes) __asm__("__real_aligned_alloc");
__attribute__((visibility("default"))) void *
refusing_aligned_alloc(size_t alignment, size_t bytes) __asm__("__wrap_aligned_alloc");

void *refusing_aligned_alloc(size_t alignment, size_t bytes)
{
    return refuses_records ? NULL : real_aligned_alloc(alignment, bytes);
}

void rig_refuse_records(bool on)
{
    refuses_records = on;
}

void rig_during(rig_call call, void (*other_thread)(void))
{
    interruptions[call] = other_thread;
}

void rig_interrupt(rig_call call)
{
    static bool is_inside;
    assert_no_locks_held();
    if (interruptions[call] && !is_inside) {
        is_inside = true;
        interruptions[call]();
        is_inside = false;
    }
}

static gpubuf_block new_addresses(size_t bytes)
{
    const gpubuf_block result = {
        .pointer = (void *)next_address, /* NOLINT(performance-no-int-to-ptr): never touched */
        .bytes = bytes,
        .access = GPUBUF_BLOCK_DEVICE,
    };
    next_address += round_up(bytes, GRANULE); /* adjacent, so that merging across two would show */
    return result;
}

/* The first chunk that ends after `address`. */
static size_t chunk_from(const char *address)
{
    size_t low = 0;
    for (size_t high = chunk_count; low < high;) {
        const size_t middle = (low + high) / 2;
        if ((char *)chunks[middle].pointer + chunks[middle].bytes > address) {
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    return low;
}

static gpubuf_status add_chunks(char *address, size_t bytes, size_t chunk_bytes)
{
    rig_interrupt(RIG_GROWTH);
    REQUIRE(!chosen.limit || rig.taken + bytes <= chosen.limit,
            "the pool asked for more than its limit");
    if (rig.taken + others_bytes + chosen.headroom + bytes > chosen.device_bytes) {
        rig.refusals++;
        return GPUBUF_ERROR_OUT_OF_MEMORY;
    }
    const size_t at = chunk_from(address);
    const size_t added = bytes / chunk_bytes;
    REQUIRE(at == chunk_count || (char *)chunks[at].pointer >= address + bytes, "mapped twice");
    REQUIRE(chunk_count + added <= MAX_CHUNKS, "the model has no room for more chunks");
    memmove(&chunks[at + added], &chunks[at], (chunk_count - at) * sizeof *chunks);
    for (size_t i = 0; i < added; i++) {
        chunks[at + i] = (gpubuf_block){.pointer = address + i * chunk_bytes, .bytes = chunk_bytes};
    }
    chunk_count += added;
    rig.grows++;
    rig.taken += bytes;
    rig.peak = max_size(rig.peak, rig.taken);
    return GPUBUF_OK;
}

/* Requires that chunks cover the bytes with no gap, and returns the one after the last. */
static size_t require_backed(const char *address, size_t bytes)
{
    size_t at = chunk_from(address);
    for (const char *covered = address; covered < address + bytes; at++) {
        REQUIRE(at < chunk_count && (char *)chunks[at].pointer <= covered, "%p has no memory",
                (const void *)covered);
        covered = (char *)chunks[at].pointer + chunks[at].bytes;
    }
    return at;
}

static void upstream_unmap(void *self, int place, void *address, size_t bytes)
{
    (void)self, (void)place;
    rig_interrupt(RIG_RELEASE);
    const size_t first = chunk_from(address);
    const size_t end = require_backed(address, bytes);
    REQUIRE(chunks[first].pointer == address &&
                (char *)chunks[end - 1].pointer + chunks[end - 1].bytes == (char *)address + bytes,
            "part of a chunk was given back");
    model_require_ordered(address, bytes, NULL);
    memmove(&chunks[first], &chunks[end], (chunk_count - end) * sizeof *chunks);
    chunk_count -= end - first;
    rig.releases++;
    rig.taken -= bytes;
}

static gpubuf_status upstream_map(void *self, int place, void *address, size_t bytes,
                                  size_t chunk_bytes)
{
    (void)self, (void)place;
    REQUIRE((uintptr_t)address % GRANULE == 0 && chunk_bytes % GRANULE == 0 && bytes &&
                bytes % chunk_bytes == 0,
            "a mapping is not in whole granules");
    return add_chunks(address, bytes, chunk_bytes);
}

static gpubuf_status upstream_alloc(void *self, const gpubuf_request *request, gpubuf_block *out,
                                    gpubuf_fence_set *pending)
{
    (void)self;
    *out = new_addresses(request->bytes);
    const gpubuf_status status = add_chunks(out->pointer, out->bytes, out->bytes);
    if (status == GPUBUF_OK && chosen.busy_slabs) {
        const gpubuf_fence fence = rig_work(C);
        model_note_use(out->pointer, out->bytes, fence);
        services.fences_add(pending, fence);
    }
    return status;
}

static void upstream_free(void *self, const gpubuf_block *slab, uint32_t lane,
                          const gpubuf_fence *fences, size_t count)
{
    (void)lane;
    for (size_t i = 0; i < count; i++) {
        services.fence_wait(fences[i]);
    }
    upstream_unmap(self, slab->place, slab->pointer, slab->bytes);
}

static gpubuf_status upstream_reserve(void *self, int place, size_t bytes, gpubuf_block *out)
{
    (void)self, (void)place;
    if (chosen.address_bytes && reserved_addresses + bytes > chosen.address_bytes) {
        return GPUBUF_ERROR_OUT_OF_MEMORY;
    }
    reserved_addresses += bytes;
    rig.reserves++;
    *out = new_addresses(bytes);
    return GPUBUF_OK;
}

static void upstream_unreserve(void *self, const gpubuf_block *reservation)
{
    (void)self;
    const size_t at = chunk_from(reservation->pointer);
    REQUIRE(at == chunk_count ||
                (char *)chunks[at].pointer >= (char *)reservation->pointer + reservation->bytes,
            "addresses were given back while mapped");
    reserved_addresses -= reservation->bytes;
}

static gpubuf_status upstream_describe(void *self, gpubuf_strategy_info *info)
{
    (void)self;
    info->kind = chosen.no_gpu ? GPUBUF_MEMORY_HOST : GPUBUF_MEMORY_MIRRORED;
    info->device_count = 1;
    return GPUBUF_OK;
}

static gpubuf_status upstream_describe_place(void *self, int place, gpubuf_place_info *info)
{
    (void)self, (void)place;
    info->total_bytes = chosen.device_bytes;
    info->free_bytes = chosen.no_gpu ? 0
                                     : chosen.device_bytes -
                                           min_size(chosen.device_bytes, rig.taken + others_bytes);
    info->granularity = chosen.slabs ? 0 : GRANULE;
    return GPUBUF_OK;
}

static gpubuf_status fail_quietly(gpubuf_status status, const char *format, ...)
{
    (void)format;
    return status;
}

static const char *no_error(void)
{
    return "";
}

static const gpubuf_value *chosen_option(const gpubuf_services *asking, const char *key)
{
    static const gpubuf_value on = {.number = 1, .keyword = -1};
    static gpubuf_value chunk;
    static gpubuf_value cache;
    (void)asking;
    if (strcmp(key, "vmm") == 0) {
        return &on;
    }
    chunk = (gpubuf_value){.number = chosen.chunk, .keyword = chosen.chunk ? -1 : 0};
    cache = (gpubuf_value){.number = chosen.one_heap ? 0 : 64 * MIB, .keyword = -1};
    return strcmp(key, "chunk") == 0 ? &chunk : &cache;
}

static size_t limit_of(const gpubuf_services *asking, int place)
{
    (void)asking, (void)place;
    return chosen.limit ? chosen.limit : SIZE_MAX;
}

static size_t headroom_of(const gpubuf_services *asking, int place)
{
    (void)asking, (void)place;
    return chosen.headroom;
}

void rig_open(rig_settings settings)
{
    static void *const owners[sizeof(gpubuf_strategy) / sizeof(void *)];
    static const gpubuf_strategy_stack upstream = {
        .owners = owners,
        .ops = {.alloc = upstream_alloc,
                .free = upstream_free,
                .describe = upstream_describe,
                .describe_place = upstream_describe_place,
                .reserve = upstream_reserve,
                .unreserve = upstream_unreserve,
                .map = upstream_map,
                .unmap = upstream_unmap},
    };
    chosen = settings;
    chosen.device_bytes = settings.device_bytes ? settings.device_bytes : DEFAULT_DEVICE_BYTES;
    rig = (rig_counts){0};
    others_bytes = 0;
    next_address = GRANULE;
    services = (gpubuf_services){.strategy = &upstream,
                                 .fail = fail_quietly,
                                 .last_error = no_error,
                                 .option = chosen_option,
                                 .limit = limit_of,
                                 .headroom = headroom_of};
    model_core_reset(&services);
    void *made = NULL;
    REQUIRE(gpubuf_strategy_entry()->plugin.init(&services, &made) == GPUBUF_OK, "init failed");
    instance = made;
}

void rig_close(void)
{
    memset(interruptions, 0, sizeof interruptions);
    rig_walk();
    for (int stream = 0; stream < RIG_STREAMS; stream++) {
        rig_set_trouble(stream, RIG_HEALTHY);
        services.fence_wait(rig_work(stream));
    }
    gpubuf_strategy_entry()->plugin.fini(instance);
    instance = NULL;
    REQUIRE(!chunk_count && !reserved_addresses, "the pool kept memory or addresses");
}

gpubuf_status rig_try_alloc(int stream, size_t bytes, gpubuf_block *out)
{
    return rig_try_alloc_with(stream, bytes, 0, out);
}

gpubuf_status rig_try_alloc_with(int stream, size_t bytes, uint64_t flags, gpubuf_block *out)
{
    const gpubuf_request request = {.bytes = bytes,
                                    .lane = (uint32_t)stream,
                                    .timeline = model_timeline(stream),
                                    .flags = flags};
    gpubuf_fence_set pending = {0};
    const gpubuf_status status = gpubuf_strategy_entry()->alloc(instance, &request, out, &pending);
    REQUIRE(status == GPUBUF_OK || !pending.count, "a failure left fences");
    for (uint32_t i = 0; i < pending.count; i++) {
        services.timeline_wait(request.timeline, gpubuf_fences(&pending)[i]);
    }
    services.fences_clear(&pending);
    if (status == GPUBUF_OK) {
        REQUIRE((uintptr_t)out->pointer % GPUBUF_ALIGNMENT == 0 && out->bytes == bytes &&
                    out->access == GPUBUF_BLOCK_DEVICE,
                "the block is not what was asked for");
        require_backed(out->pointer, bytes);
        model_require_ordered(out->pointer, bytes, request.timeline);
    }
    return status;
}

gpubuf_block rig_alloc(int stream, size_t bytes)
{
    gpubuf_block result = {0};
    REQUIRE(rig_try_alloc(stream, bytes, &result) == GPUBUF_OK, "%zu bytes were refused", bytes);
    return result;
}

gpubuf_fence rig_work(int stream)
{
    return services.timeline_advance(model_timeline(stream));
}

void rig_free_behind(gpubuf_block freed, const gpubuf_fence *fences, size_t count)
{
    require_backed(freed.pointer, freed.bytes);
    for (size_t i = 0; i < count; i++) {
        model_note_use(freed.pointer, freed.bytes, fences[i]);
    }
    gpubuf_strategy_entry()->free(instance, &freed, 0, count ? fences : NULL, count);
}

void rig_free(gpubuf_block freed, unsigned streams)
{
    gpubuf_fence fences[RIG_STREAMS];
    size_t count = 0;
    for (int stream = 0; stream < RIG_STREAMS; stream++) {
        if (streams >> stream & 1U) {
            fences[count++] = rig_work(stream);
        }
    }
    rig_free_behind(freed, fences, count);
}

void rig_trim(void)
{
    gpubuf_strategy_entry()->trim(instance, 0);
}

size_t rig_unused_bytes(void)
{
    arena *const counted = atomic_load(pool_slot(instance, 0));
    arena_lock_all(counted);
    const size_t bytes = arena_unused_bytes(counted);
    arena_unlock_all(counted);
    return bytes;
}

size_t rig_room(void)
{
    return supply_room(&atomic_load(pool_slot(instance, 0))->supply);
}

void rig_take_memory(size_t bytes)
{
    others_bytes = bytes;
}

void rig_walk(void)
{
    const arena *walked = atomic_load(pool_slot(instance, 0));
    walk_arena(walked);
    REQUIRE(atomic_load(&walked->supply.taken) == rig.taken, "the pool miscounts what it took");
}
