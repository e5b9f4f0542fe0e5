/* Stands for the core: loads the plugin, and answers the few services that it uses. */
#include "tests/strategy/cuda/rig.h"

#include "common/compiler.h"

#include <stdarg.h>
#include <stdio.h>

enum {
    MOST_KEPT = 64
};

rig_state rig;
static rig_settings chosen;
static _Thread_local char error_text[512];
static gpubuf_block blocks[MOST_KEPT];
static void *heap[MOST_KEPT];
static size_t block_count, heap_count;

__attribute__((format(printf, 2, 3))) static gpubuf_status fail(gpubuf_status status,
                                                                const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(error_text, sizeof(error_text), format, arguments);
    va_end(arguments);
    return status;
}

const char *rig_error(void)
{
    return error_text;
}

static const gpubuf_value *option(const gpubuf_services *services, const char *key)
{
    (void)services;
    static _Thread_local gpubuf_value value;
    value.keyword = -1;
    if (strcmp(key, "copy_threads") == 0) {
        value.number = chosen.copy_threads;
        value.keyword = chosen.copy_threads ? -1 : 0;
    } else if (strcmp(key, "staging_size") == 0) {
        const size_t size = chosen.staging_size ? chosen.staging_size : 32 * MIB;
        value.number = chosen.no_staging ? 0 : size;
    } else {
        value.number = strcmp(key, "zero_copy") == 0 ? chosen.zero_copy : chosen.oversubscribe;
    }
    return &value;
}

static size_t limit(const gpubuf_services *services, int place)
{
    (void)services;
    return place == GPUBUF_HOST && chosen.host_limit ? chosen.host_limit : SIZE_MAX;
}

gpubuf_status rig_try_open(rig_settings settings)
{
    static const gpubuf_services services = {
        .size = sizeof(services), .fail = fail, .option = option, .limit = limit};
    char path[4096];
    (void)snprintf(path, sizeof(path), "%s/strategy-%s.so", in_build("core/.libs/gpubuf"),
                   settings.plugin ? settings.plugin : "pinned");
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    REQUIRE(library, "cannot load %s", path);
    const gpubuf_strategy *(*entry)(void) = NULL;
    *(void **)&entry = dlsym(library, "gpubuf_strategy_entry");
    chosen = settings;
    rig = (rig_state){.ops = entry()};
    return rig.ops->plugin.init(&services, &rig.self);
}

gpubuf_queue rig_stream(int device)
{
    gpubuf_queue queue = {.device = device};
    RIG_OK(stream_create, device, &queue.stream);
    return queue;
}

void rig_open(rig_settings settings)
{
    skip_unless(gpu_is_available(), "needs a GPU or the stand-in driver");
    REQUIRE(rig_try_open(settings) == GPUBUF_OK, "init: %s", rig_error());
    rig.queue = rig_stream(0);
}

void rig_close(void)
{
    if (rig.queue.stream) {
        RIG_OK(stream_synchronize, rig.queue);
        RIG(stream_destroy, rig.queue);
    }
    while (block_count) {
        RIG(free, &blocks[--block_count], 0, NULL, 0);
    }
    while (heap_count) {
        free(heap[--heap_count]);
    }
    rig.ops->plugin.fini(rig.self);
    require_driver_holds_nothing();
}

typedef struct wanted_stat {
    const char *name;
    uint64_t value;
} wanted_stat;

static void keep_if_wanted(void *user, const char *name, uint64_t value)
{
    wanted_stat *wanted = user;
    if (strcmp(name, wanted->name) == 0) {
        wanted->value = value;
    }
}

uint64_t rig_stat(const char *name)
{
    wanted_stat wanted = {name, UINT64_MAX};
    rig.ops->plugin.stats(rig.self, GPUBUF_HOST, keep_if_wanted, &wanted);
    REQUIRE(wanted.value != UINT64_MAX, "no counter %s", name);
    return wanted.value;
}

gpubuf_status rig_try_alloc(int place, size_t bytes, gpubuf_block *out)
{
    gpubuf_fence_set pending = {0};
    return RIG(alloc, &(gpubuf_request){.bytes = bytes, .place = place}, out, &pending);
}

unsigned char *rig_alloc(int place, size_t bytes)
{
    REQUIRE(block_count < COUNT_OF(blocks), "too many blocks");
    REQUIRE(rig_try_alloc(place, bytes, &blocks[block_count]) == GPUBUF_OK, "%s", rig_error());
    return blocks[block_count++].pointer;
}

unsigned char *rig_noise(size_t bytes, uint64_t seed)
{
    const size_t words = bytes / sizeof(uint64_t) + 1;
    uint64_t *noise = malloc(words * sizeof(*noise));
    REQUIRE(noise && heap_count < COUNT_OF(heap), "no room for noise");
    for (size_t i = 0; i < words; i++) {
        noise[i] = random_next(&seed);
    }
    heap[heap_count++] = noise;
    return (unsigned char *)noise;
}

void rig_put(void *to, const void *from, size_t bytes)
{
    const gpubuf_move move = one_row(to, from, bytes);
    RIG_OK(set_data, rig.queue, &move, 1, GPUBUF_MOVE_PAGEABLE);
}

void rig_require_equal(const void *device, const void *expected, size_t bytes)
{
    void *found = malloc(bytes);
    REQUIRE(found, "no room to read back");
    const gpubuf_move move = one_row(found, device, bytes);
    RIG_OK(copy_to_host, rig.queue, &move, 1, GPUBUF_MOVE_PAGEABLE);
    REQUIRE(memcmp(found, expected, bytes) == 0, "the device holds other bytes");
    free(found);
}
