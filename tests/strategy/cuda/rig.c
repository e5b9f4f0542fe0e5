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
static char warnings[4096];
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

__attribute__((format(printf, 3, 4))) static void
keep_warning(const gpubuf_services *services, gpubuf_log_level level, const char *format, ...)
{
    (void)services;
    if (level <= GPUBUF_LOG_WARNING) {
        const size_t used = strlen(warnings);
        va_list arguments;
        va_start(arguments, format);
        (void)vsnprintf(warnings + used, sizeof(warnings) - used, format, arguments);
        va_end(arguments);
    }
}

const char *rig_warnings(void)
{
    return warnings;
}

static int default_device(const gpubuf_services *services)
{
    (void)services;
    return chosen.default_device;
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
    } else if (strcmp(key, "batch_copies") == 0) {
        value.number = !chosen.no_batches;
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
    static const gpubuf_services services = {.size = sizeof(services),
                                             .fail = fail,
                                             .option = option,
                                             .limit = limit,
                                             .log = keep_warning,
                                             .default_device = default_device};
    char path[4096];
    (void)snprintf(path, sizeof(path), "%s/strategy-%s.so", in_build("core/.libs/gpubuf"),
                   settings.plugin ? settings.plugin : "pinned");
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    REQUIRE(library, "cannot load %s", path);
    const gpubuf_strategy *(*entry)(void) = NULL;
    *(void **)&entry = dlsym(library, "gpubuf_strategy_entry");
    chosen = settings;
    warnings[0] = '\0';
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
    if (settings.plugin && strcmp(settings.plugin, "unified") == 0) {
        need_managed_memory();
    }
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
    return rig_stat_at(GPUBUF_HOST, name);
}

uint64_t rig_stat_at(int place, const char *name)
{
    wanted_stat wanted = {name, UINT64_MAX};
    rig.ops->plugin.stats(rig.self, place, keep_if_wanted, &wanted);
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

static int device_count(void)
{
    int count = 0;
    REQUIRE(DRIVER_CALL(cuInit, (unsigned), 0) == 0 &&
                DRIVER_CALL(cuDeviceGetCount, (int *), &count) == 0,
            "cannot count the devices");
    return count;
}

int device_attribute(int device, CUdevice_attribute attribute)
{
    int value = 0;
    REQUIRE(device < device_count() &&
                DRIVER_CALL(cuDeviceGetAttribute, (int *, CUdevice_attribute, CUdevice), &value,
                            attribute, device) == 0,
            "cannot read attribute %d", (int)attribute);
    return value;
}

unsigned active_contexts(void)
{
    unsigned devices = 0;
    for (int device = device_count() - 1; device >= 0; device--) {
        unsigned flags = 0;
        int active = 0;
        REQUIRE(DRIVER_CALL(cuDevicePrimaryCtxGetState, (CUdevice, unsigned *, int *), device,
                            &flags, &active) == 0,
                "cannot read the state of device %d", device);
        devices = devices << 1 | (active != 0);
    }
    /* The stand-in also remembers those that came and went. */
    return devices | (standin() ? standin()->devices_with_contexts() : 0);
}

CUcontext program_uses(int device)
{
    CUcontext context = NULL;
    REQUIRE(device < device_count() &&
                DRIVER_CALL(cuDevicePrimaryCtxRetain, (CUcontext *, CUdevice), &context, device) ==
                    0 &&
                DRIVER_CALL(cuCtxSetCurrent, (CUcontext), context) == 0,
            "cannot use device %d", device);
    return context;
}

void need_devices(int count)
{
    skip_unless(gpu_is_available() && use_devices(count, true), "needs more GPUs");
}

void need_two_peers(void)
{
    need_devices(2);
    int possible = 0;
    REQUIRE(device_count() > 1 && DRIVER_CALL(cuDeviceCanAccessPeer, (int *, CUdevice, CUdevice),
                                              &possible, 0, 1) == 0,
            "cannot ask about peers");
    skip_unless(possible, "needs two GPUs that are peers");
}

void need_managed_memory(void)
{
    skip_unless(gpu_is_available() &&
                    device_attribute(0, CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS),
                "needs concurrent managed access");
}

size_t rig_open_for_mapping(void)
{
    skip_unless(gpu_is_available() &&
                    device_attribute(0, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED),
                "needs virtual memory management");
    rig_open((rig_settings){0});
    gpubuf_place_info info = {.size = sizeof(info)};
    RIG_OK(describe_place, 0, &info);
    return info.granularity;
}
