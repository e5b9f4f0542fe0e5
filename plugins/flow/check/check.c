/* The `check` flow's table, options and lifetime: it catches programs that break declarations. */
#include "plugins/flow/check/actions.h"
#include "plugins/flow/check/buffers.h"
#include "plugins/flow/check/device_quarantine.h"
#include "plugins/flow/check/gpu_rules.h"
#include "plugins/flow/check/quarantine.h"
#include "plugins/flow/check/upstream.h"

#include <stdlib.h>
#include <sys/random.h>
#include <time.h>

enum {
    MAX_MARGIN = 1 << 30,    /* keeps the sizes of shadows far from overflowing */
    MAX_PAUSE_MS = 60000,    /* any more would look like a hang */
    AUTO_SHADOW_DIVISOR = 4, /* most of the device is left to the program */
};

/* Under a limit as tight as this, every byte is left to the program. */
static const size_t AUTO_SHADOW_RESERVE = (size_t)1 << 30U;

static const gpubuf_option options[] = {
    {.key = "margin",
     .type = GPUBUF_OPTION_BYTES,
     .default_value = "4KiB",
     .help = "How far from each declared row a stray write is still caught."},
    {.key = "shadow_limit",
     .type = GPUBUF_OPTION_BYTES,
     .default_value = "auto",
     .keywords = "auto",
     .help = "Memory of each GPU for guarded copies; auto is a quarter of device_limit past 1GiB."},
    {.key = "unwritten_reads",
     .type = GPUBUF_OPTION_BOOL,
     .default_value = "true",
     .help = "Refuse an action that reads bytes which were never written."},
    {.key = "shadow_wrapped",
     .type = GPUBUF_OPTION_BOOL,
     .default_value = "false",
     .help = "Guard wrapped memory on its own side too; actions must then use operands' pointers."},
    {.key = "pause_ms",
     .type = GPUBUF_OPTION_COUNT,
     .default_value = "20",
     .help = "How long a stream is paused in an action, to catch launches on others; 0 is never."},
    {0},
};

static gpubuf_status read_shadow_limit(const gpubuf_services *services, int device, size_t *out)
{
    const gpubuf_value *value = services->option(services, "shadow_limit");
    if (value->keyword < 0) {
        *out = value->number;
        return GPUBUF_OK;
    }
    gpubuf_place_info info = {.size = sizeof info};
    const gpubuf_status status =
        GPUBUF_STRATEGY_CALL(services->strategy, describe_place, device, &info);
    const size_t limit = min_size(services->limit(services, device), info.total_bytes);
    *out = (limit - min_size(limit, AUTO_SHADOW_RESERVE)) / AUTO_SHADOW_DIVISOR;
    return status;
}

static gpubuf_status set_up(checker *check)
{
    const gpubuf_services *services = check->services;
    gpubuf_strategy_info info = {.size = sizeof info};
    gpubuf_status status = GPUBUF_STRATEGY_CALL(services->strategy, describe, &info);
    if (status != GPUBUF_OK) {
        return status;
    }
    check->mirrored = info.kind == GPUBUF_MEMORY_MIRRORED;
    check->has_device = info.kind != GPUBUF_MEMORY_HOST;
    check->device_count = (size_t)info.device_count;
    check->quarantine = quarantine_create();
    check->shadow_room = calloc(check->device_count, sizeof *check->shadow_room);
    if (!check->quarantine || !check->shadow_room) {
        return services->fail(GPUBUF_ERROR_SYSTEM, "no host memory for the check flow");
    }
    for (int device = 0; device < info.device_count && status == GPUBUF_OK; device++) {
        status = read_shadow_limit(services, device, &check->shadow_room[device]);
    }
    return status;
}

/* Poison differs from run to run, so that it cannot be the program's own random data. */
static uint64_t fresh_seed(void)
{
    uint64_t seed = 0;
    return getrandom(&seed, sizeof seed, GRND_NONBLOCK) == sizeof seed ? seed
                                                                       : (uint64_t)time(NULL);
}

static void fini(void *self)
{
    checker *check = self;
    if (check->quarantine) {
        finding only_logged = {0};
        report_stale_pointers(check, &only_logged, true);
    }
    (void)device_quarantine_free_all(check, ANY_DEVICE);
    quarantine_destroy(check->quarantine);
    ranges_clear(&check->ever_wrapped);
    free(check->shadow_room);
    free(check);
}

static gpubuf_status init(const gpubuf_services *services, void **self)
{
    const gpubuf_value *margin = services->option(services, "margin");
    if (margin->number > MAX_MARGIN) {
        return services->fail(GPUBUF_ERROR_CONFIG, "%s: check.margin is %s; the most is 1GiB",
                              margin->origin, margin->text);
    }
    const gpubuf_value *pause = services->option(services, "pause_ms");
    if (pause->number > MAX_PAUSE_MS) {
        return services->fail(GPUBUF_ERROR_CONFIG, "%s: check.pause_ms is %s; the most is %d",
                              pause->origin, pause->text, MAX_PAUSE_MS);
    }
    checker *check = calloc(1, sizeof *check);
    if (!check) {
        return services->fail(GPUBUF_ERROR_SYSTEM, "no host memory for the check flow");
    }
    check->services = services;
    /* Rounded up, so that a shadow is aligned as the real copy is. */
    check->margin = (margin->number + GPUBUF_ALIGNMENT - 1) / GPUBUF_ALIGNMENT * GPUBUF_ALIGNMENT;
    check->checks_unwritten_reads = services->option(services, "unwritten_reads")->number != 0;
    check->shadows_wrapped = services->option(services, "shadow_wrapped")->number != 0;
    check->pause_ms = pause->number;
    check->next_seed = fresh_seed();
    check->lock = (mutex)MUTEX_INITIALIZER(RANK_CHECKER);
    check->retired_freed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    TAILQ_INIT(&check->live_buffers);
    TAILQ_INIT(&check->open_actions);
    TAILQ_INIT(&check->retired_shadows);
    const gpubuf_status status = set_up(check);
    if (status != GPUBUF_OK) {
        fini(check);
        return status;
    }
    *self = check;
    return GPUBUF_OK;
}

static void stats(void *self, int place, gpubuf_stat_visitor *visit, void *user)
{
    checker *check = self;
    if (place == GPUBUF_HOST) {
        visit(user, "check_findings", atomic_load(&check->findings));
        visit(user, "check_unguarded", atomic_load(&check->unguarded));
    }
}

static gpubuf_status make_room(void *self, gpubuf_lane *lane, size_t bytes)
{
    checker *check = self;
    return device_quarantine_free_all(check, lane->place)
               ? GPUBUF_OK
               : GPUBUF_FLOW_CALL(check->services->flow, make_room, lane, bytes);
}

static bool trim(void *self, int place)
{
    checker *check = self;
    const gpubuf_flow_stack *upstream = check->services->flow;
    const bool freed = device_quarantine_free_all(check, place);
    return (upstream->ops.trim && GPUBUF_FLOW_CALL(upstream, trim, place)) || freed;
}

static gpubuf_status closing(void *self, const gpubuf_leftovers *live)
{
    checker *check = self;
    const gpubuf_flow_stack *upstream = check->services->flow;
    const gpubuf_status status =
        upstream->ops.closing ? GPUBUF_FLOW_CALL(upstream, closing, live) : GPUBUF_OK;
    finding first = {0};
    report_open_actions(check, &first);
    report_stale_pointers(check, &first, true);
    device_quarantine_check_all(check, &first);
    report_leaked_buffers(check, &first);
    if (live->blocks) {
        report(check, &first,
               "blocks of gpubuf_malloc() were leaked: %zu not freed at gpubuf_close()",
               live->blocks);
    }
    if (live->contexts) {
        report(check, &first, "contexts were leaked: %zu not released at gpubuf_close()",
               live->contexts);
    }
    return status == GPUBUF_OK ? finding_status(check, &first) : status;
}

const gpubuf_flow *gpubuf_flow_entry(void)
{
    static const gpubuf_flow table = {
        .plugin = {.abi_major = GPUBUF_ABI_MAJOR,
                   .size = sizeof(gpubuf_flow),
                   .flags = GPUBUF_FLOW_KEEPS_RELEASED_HANDLES,
                   .name = "check",
                   .help = "Catches programs that break their declarations.",
                   .upstream = "async",
                   .options = options,
                   .init = init,
                   .fini = fini,
                   .stats = stats},
        .attach_buffer = buffer_attach,
        .detach_buffer = buffer_detach,
        .prepare_action = action_prepare,
        .register_action = action_register,
        .cancel_action = action_cancel,
        .wait_till_ready = action_wait_till_ready,
        .synchronize_to_host = upstream_synchronize_to_host,
        .synchronize_to_device = upstream_synchronize_to_device,
        .discard = buffer_discard,
        .fix = buffer_fix,
        .unfix = buffer_unfix,
        .free_device = gpu_rules_free_device,
        .peek_host = buffer_peek_host,
        .replace_host = buffer_replace_host,
        .make_room = make_room,
        .closing = closing,
        .resize = buffer_resize,
        .trim = trim,
    };
    return &table;
}
