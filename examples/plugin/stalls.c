/* A flow that warns of every action that kept its thread waiting, and counts them. */
#define _DEFAULT_SOURCE 1 /* NOLINT: the C library's switch for clock_gettime */
#include <gpubuf/flow.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

struct stalls {
    const gpubuf_services *services;
    uint64_t threshold_us;
    _Atomic uint64_t count;
};

static gpubuf_status stalls_init(const gpubuf_services *services, void **self)
{
    struct stalls *stalls = calloc(1, sizeof *stalls);
    if (!stalls) {
        return services->fail(GPUBUF_ERROR_SYSTEM, "out of host memory");
    }
    stalls->services = services;
    stalls->threshold_us = services->option(services, "microseconds")->number;
    *self = stalls;
    return GPUBUF_OK;
}

static void stalls_stats(void *self, int place, gpubuf_stat_visitor *visit, void *user)
{
    struct stalls *stalls = self;
    if (place == GPUBUF_HOST) { /* once, since the core sums over the places */
        visit(user, "stalls", stalls->count);
    }
}

static uint64_t now_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

static gpubuf_status stalls_prepare(void *self, gpubuf_task *task)
{
    struct stalls *stalls = self;
    const gpubuf_services *services = stalls->services;
    const uint64_t start = now_us();
    const gpubuf_status status = GPUBUF_FLOW_CALL(services->flow, prepare_action, task);
    const uint64_t waited = now_us() - start;
    if (waited >= stalls->threshold_us && task->count > 0) {
        stalls->count++;
        services->log(services, GPUBUF_LOG_WARNING, "an action on buffer '%s' waited %llu us",
                      task->accesses[0].storage->label, (unsigned long long)waited);
    }
    return status;
}

const gpubuf_flow *gpubuf_flow_entry(void)
{
    static const gpubuf_option options[] = {
        {"microseconds", GPUBUF_OPTION_COUNT, "1000", .help = "The shortest wait to report."},
        {0},
    };
    static const gpubuf_flow table = {
        .plugin = {GPUBUF_ABI_MAJOR, sizeof table, .name = "stalls", .upstream = "async",
                   .help = "Warns of actions that keep the host waiting.", .options = options,
                   .init = stalls_init, .fini = free, .stats = stalls_stats},
        .prepare_action = stalls_prepare,
    };
    return &table;
}
