/* The async flow's table, and its state for the runtime. */
#include "plugins/flow/async/action.h"
#include "plugins/flow/async/buffer.h"
#include "plugins/flow/async/context.h"
#include "plugins/flow/async/fixes.h"
#include "plugins/flow/async/guess.h"
#include "plugins/flow/async/holds.h"
#include "plugins/flow/async/host_copies.h"
#include "plugins/flow/async/memory_queue.h"
#include "plugins/flow/async/orphans.h"
#include "plugins/flow/async/readiness.h"
#include "plugins/flow/async/resize.h"
#include "plugins/flow/async/room.h"
#include "plugins/flow/async/spill.h"
#include "plugins/flow/async/streams.h"
#include "plugins/flow/async/unfreed.h"
#include "plugins/flow/async/watch.h"

#include <stdlib.h>

static gpubuf_status init(const gpubuf_services *services, void **self)
{
    gpubuf_strategy_info info = {.size = sizeof info};
    TRY(GPUBUF_STRATEGY_CALL(services->strategy, describe, &info));
    struct flow *const flow = malloc(sizeof *flow);
    struct device *const devices = calloc((size_t)info.device_count, sizeof *devices);
    if (!flow || !devices) {
        free(flow);
        free(devices);
        return services->fail(GPUBUF_ERROR_SYSTEM, "out of host memory for the async flow");
    }
    *flow = (struct flow){.services = services,
                          .strategy = services->strategy,
                          .layer = services->layer,
                          .info = info,
                          .headroom_setting = services->option(services, "headroom"),
                          .learns_loops = services->option(services, "learn_loops")->number &&
                                          info.kind == GPUBUF_MEMORY_MIRRORED,
                          .devices = devices,
                          .host_lock = MUTEX_INITIALIZER(RANK_LAST),
                          .hold_sleepers_lock = MUTEX_INITIALIZER(RANK_LAST)};
    TAILQ_INIT(&flow->maybe_stale);
    TAILQ_INIT(&flow->unfreed);
    for (int device = 0; device < info.device_count; device++) {
        devices[device] = (struct device){.lock = MUTEX_INITIALIZER(RANK_LAST),
                                          .streams_lock = MUTEX_INITIALIZER(RANK_LAST)};
    }
    *self = flow;
    return GPUBUF_OK;
}

static void fini(void *self)
{
    struct flow *const flow = self;
    for (int device = 0; device < flow->info.device_count; device++) {
        watch_destroy(flow, device);
    }
    unfreed_destroy(flow);
    for (int device = 0; device < flow->info.device_count; device++) {
        streams_destroy(flow, &flow->devices[device]);
        free(flow->devices[device].lru);
    }
    free(flow->devices);
    free(flow);
}

static void stats(void *self, int place, gpubuf_stat_visitor *visit, void *user)
{
    static const char *const names[COUNTERS] = {
        [BYTES_TO_DEVICE] = "bytes_to_device",
        [BYTES_TO_HOST] = "bytes_to_host",
        [BYTES_BETWEEN_DEVICES] = "bytes_between_devices",
        [BYTES_PREFETCHED] = "bytes_prefetched",
        [SPILLS] = "spills",
        [BYTES_SPILLED] = "bytes_spilled",
        [BYTES_FETCHED_AHEAD] = "bytes_fetched_ahead",
        [BYTES_FETCHED_AHEAD_USED] = "bytes_fetched_ahead_used",
        [BYTES_FETCHED_AHEAD_WASTED] = "bytes_fetched_ahead_wasted",
    };
    const struct flow *const flow = self;
    if (place == GPUBUF_HOST) {
        return;
    }
    for (enum counter counter = 0; counter < COUNTERS; counter++) {
        visit(user, names[counter], flow->devices[place].counters[counter]);
    }
    visit(user, "device_resident", flow->devices[place].resident);
}

static gpubuf_status commit_transfer(void *self, gpubuf_lane *lane, gpubuf_timeline *transfers)
{
    const gpubuf_services *const services = ((const struct flow *)self)->services;
    return services->timeline_wait(lane->timeline, services->timeline_advance(transfers));
}

static gpubuf_events *events_provider(void *self, gpubuf_events *core_events)
{
    (void)self;
    return core_events;
}

static bool trim(void *self, int place)
{
    if (place != GPUBUF_HOST) {
        guess_pause(self, place); /* or the worker would take the memory that is being given back */
        return false;
    }
    const bool recovered = unfreed_recover(self);
    return host_copies_free_stale(self, NULL, SIZE_MAX) || recovered;
}

static const gpubuf_option options[] = {
    {
        .key = "headroom",
        .type = GPUBUF_OPTION_LIMIT,
        .default_value = "auto",
        .keywords = "auto|none",
        .help = "Device memory to leave free for kernels and libraries, by spilling buffers.",
    },
    {
        .key = "learn_loops",
        .type = GPUBUF_OPTION_BOOL,
        .default_value = "true",
        .help = "When memory is short, learn the program's loop, and spill and fetch ahead by it.",
    },
    {0},
};

const gpubuf_flow *gpubuf_flow_entry(void)
{
    static const gpubuf_flow table = {
        .plugin = {.abi_major = GPUBUF_ABI_MAJOR,
                   .size = sizeof(gpubuf_flow),
                   .name = "async",
                   .help = "Moves only stale bytes, orders streams by events, and spills.",
                   .options = options,
                   .init = init,
                   .fini = fini,
                   .stats = stats},
        .attach_context = async_attach_context,
        .detach_context = async_detach_context,
        .attach_buffer = async_attach_buffer,
        .abandon_buffer = async_abandon_buffer,
        .detach_buffer = async_detach_buffer,
        .prepare_action = async_prepare_action,
        .register_action = async_register_action,
        .cancel_action = async_cancel_action,
        .wait_till_ready = async_wait_till_ready,
        .synchronize_to_host = async_synchronize,
        .synchronize_to_device = async_synchronize,
        .discard = async_discard,
        .wait_till_finished = async_wait_till_finished,
        .wait_till_released = async_wait_till_released,
        .commit_transfer = commit_transfer,
        .events_provider = events_provider,
        .fix = async_fix,
        .unfix = async_unfix,
        .make_room = async_make_room,
        .free_device = async_free_device,
        .peek_host = async_peek_host,
        .replace_host = async_replace_host,
        .trim = trim,
        .lane_orphaned = async_lane_orphaned,
        .resize = async_resize,
        .is_ready = async_is_ready,
        .block_freed = async_block_freed,
    };
    return &table;
}
