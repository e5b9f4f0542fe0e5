/*
 * Prints driver calls on the stand-in as JSON, for figures.py. The "operations" that it prints
 * are those made inside `counted`, which callgrind is told to watch.
 *
 *     counts workloads | counts action | counts TRACE | counts TRACE LIMIT
 *
 * With a LIMIT, in multiples of the trace's peak, it prints what a warm pass pays for that limit.
 * That needs the stand-in's clock.
 */
#include "common/compiler.h"
#include "common/simulated_clock.h"
#include "tests/bench/workloads.h"
#include "tests/support/driver.h"
#include "tests/support/require.h"
#include "tests/support/stacks.h"
#include "tools/gpubuf/json.h"
#include "tools/gpubuf/trace/least_limit.h"
#include "tools/gpubuf/trace/player.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    ACTIONS = 10000,
    PASSES = 3
};

static void play_all(player *replay)
{
    REQUIRE_OK(player_advance(replay, replay->trace->event_count));
}

/* Not static, so that the compiler keeps its name. */
void counted(player *replay, current_action *action);
NOT_INLINED void counted(player *replay, current_action *action)
{
    if (replay) {
        play_all(replay);
    } else {
        current_action_repeat(action, ACTIONS);
    }
}

static json_t *count_action(void)
{
    current_action action;
    current_action_open(&action);
    counted(NULL, &action);
    const uint64_t calls = cost_so_far().calls;
    current_action_close(&action);
    return JSON_OBJECT_OF({"operations", json_of_count(ACTIONS)}, {"calls", json_of_count(calls)});
}

static json_t *count_trace(const char *path)
{
    trace played;
    trace_error error;
    REQUIRE(trace_read(path, &played, &error), "%s: %s", path, error.text);
    const test_stack stack = stack_of(STACK_pool, FLOW_async);
    gpubuf_runtime *runtime = open_stack(&stack, NULL);
    player replay;
    REQUIRE_OK(player_open(&replay, runtime, GPUBUF_DEFAULT_DEVICE, &played));
    standin()->reset_counters();
    play_all(&replay);
    const uint64_t cold_calls = cost_so_far().calls;
    player_rewind(&replay);
    play_all(&replay);
    player_rewind(&replay);
    standin()->reset_counters();
    counted(&replay, NULL);
    json_t *const counts = JSON_OBJECT_OF({"cold_calls", json_of_count(cold_calls)},
                                          {"operations", json_of_count(played.event_count)},
                                          {"calls", json_of_count(cost_so_far().calls)});
    player_close(&replay);
    close_without_leaks(runtime);
    trace_free(&played);
    return counts;
}

static json_t *count_under_limit(const char *path, double multiple)
{
    trace played;
    trace_error error;
    REQUIRE(trace_read(path, &played, &error), "%s: %s", path, error.text);
    char limit[64];
    snprintf(limit, sizeof limit, "gpubuf.device_limit=%" PRIu64 "B",
             limit_in_bytes(played.peak_live_bytes, multiple));
    const test_stack stack = stack_of(STACK_pool, FLOW_async);
    gpubuf_runtime *runtime = open_stack(&stack, SETTINGS(limit));
    const simulated_clock *const clock = simulated_clock_find();
    REQUIRE(clock, "set GPUBUF_STANDIN_CLOCK=1");
    player replay;
    REQUIRE_OK(player_open(&replay, runtime, GPUBUF_DEFAULT_DEVICE, &played));
    double start = 0;
    for (int pass = 0; pass < PASSES; pass++) {
        player_rewind(&replay);
        standin()->reset_counters();
        start = clock->seconds();
        play_all(&replay);
    }
    json_t *const counts =
        JSON_OBJECT_OF({"operations", json_of_count(played.event_count)},
                       {"remapped", json_of_count(standin()->calls("cuMemMap"))},
                       {"created", json_of_count(standin()->calls("cuMemCreate"))},
                       {"host_waits", json_of_count(cost_so_far().host_waits)},
                       {"simulated_seconds", json_of_number(clock->seconds() - start)});
    player_close(&replay);
    close_without_leaks(runtime);
    trace_free(&played);
    return counts;
}

static json_t *cost_as_json(driver_cost cost)
{
    return JSON_OBJECT_OF(
        {"calls", json_of_count(cost.calls)}, {"records", json_of_count(cost.records)},
        {"waits", json_of_count(cost.waits)}, {"copies", json_of_count(cost.copies)},
        {"prefetches", json_of_count(cost.prefetches)},
        {"host_waits", json_of_count(cost.host_waits)});
}

static json_t *count_workloads(void)
{
    json_t *costs = json_object();
    JSON_ADD(&costs, {"dependencies", cost_as_json(cost_of_dependencies())});
    JSON_ADD(&costs, {"upload", cost_as_json(cost_of_upload())});
    JSON_ADD(&costs, {"download", cost_as_json(cost_of_download())});
    JSON_ADD(&costs, {"tile", cost_as_json(cost_of_tile())});
    JSON_ADD(&costs, {"column", cost_as_json(cost_of_column())});
    JSON_ADD(&costs, {"ranges", cost_as_json(cost_of_ranges())});
    JSON_ADD(&costs, {"pipeline", cost_as_json(cost_of_pipeline())});
    JSON_ADD(&costs, {"unified", cost_as_json(cost_of_unified())});
    return costs;
}

int main(int argc, char **argv)
{
    REQUIRE(argc == 2 || argc == 3, "usage: counts workloads | action | TRACE [LIMIT]");
    REQUIRE(standin(), "put the stand-in driver in LD_LIBRARY_PATH");
    if (argc == 3) {
        return json_print(count_under_limit(argv[1], strtod(argv[2], NULL)));
    }
    if (strcmp(argv[1], "workloads") == 0) {
        return json_print(count_workloads());
    }
    return json_print(strcmp(argv[1], "action") == 0 ? count_action() : count_trace(argv[1]));
}
