/*
 * Prints driver calls on the stand-in as JSON, for figures.py. The "operations" that it prints
 * are those made inside `counted`, which callgrind is told to watch.
 *
 *     counts workloads | counts action | counts TRACE
 */
#include "common/compiler.h"
#include "tests/bench/workloads.h"
#include "tests/support/driver.h"
#include "tests/support/require.h"
#include "tests/support/stacks.h"
#include "tools/gpubuf/json.h"
#include "tools/gpubuf/trace/player.h"

#include <string.h>

enum {
    ACTIONS = 10000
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

static void count_action(json_writer *json)
{
    current_action action;
    current_action_open(&action);
    counted(NULL, &action);
    json_count(json, "operations", ACTIONS);
    json_count(json, "calls", cost_so_far().calls);
    current_action_close(&action);
}

static void count_trace(json_writer *json, const char *path)
{
    trace played;
    trace_error error;
    REQUIRE(trace_read(path, &played, &error), "%s: %s", path, error.text);
    const test_stack stack = stack_of(STACK_pool, FLOW_async);
    gpubuf_runtime *runtime = open_stack(&stack, NULL);
    player replay;
    REQUIRE_OK(player_open(&replay, runtime, &played));
    standin()->reset_counters();
    play_all(&replay);
    json_count(json, "cold_calls", cost_so_far().calls);
    player_rewind(&replay);
    play_all(&replay);
    player_rewind(&replay);
    standin()->reset_counters();
    counted(&replay, NULL);
    json_count(json, "operations", played.event_count);
    json_count(json, "calls", cost_so_far().calls);
    player_close(&replay);
    close_without_leaks(runtime);
    trace_free(&played);
}

static void write_cost(json_writer *json, const char *name, driver_cost cost)
{
    json_begin_object(json, name);
    json_count(json, "calls", cost.calls);
    json_count(json, "records", cost.records);
    json_count(json, "waits", cost.waits);
    json_count(json, "copies", cost.copies);
    json_count(json, "prefetches", cost.prefetches);
    json_count(json, "host_waits", cost.host_waits);
    json_end_object(json);
}

static void count_workloads(json_writer *json)
{
    write_cost(json, "dependencies", cost_of_dependencies());
    write_cost(json, "upload", cost_of_upload());
    write_cost(json, "download", cost_of_download());
    write_cost(json, "tile", cost_of_tile());
    write_cost(json, "column", cost_of_column());
    write_cost(json, "ranges", cost_of_ranges());
    write_cost(json, "pipeline", cost_of_pipeline());
    write_cost(json, "unified", cost_of_unified());
}

int main(int argc, char **argv)
{
    REQUIRE(argc == 2, "usage: counts workloads | action | TRACE");
    REQUIRE(standin(), "put the stand-in driver in LD_LIBRARY_PATH");
    json_writer json = {.file = stdout};
    json_begin_object(&json, NULL);
    if (strcmp(argv[1], "workloads") == 0) {
        count_workloads(&json);
    } else if (strcmp(argv[1], "action") == 0) {
        count_action(&json);
    } else {
        count_trace(&json, argv[1]);
    }
    json_end_object(&json);
    return 0;
}
