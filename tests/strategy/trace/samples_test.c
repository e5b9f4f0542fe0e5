/* The sample traces through the whole library, counting what reaches the driver. */
#include "common/compiler.h"
#include "tests/support/support.h"
#include "tools/gpubuf/trace/player.h"

#include <stdio.h>

static const char *const samples[] = {
    "examples/traces/cupy-science.csv.gz",   "examples/traces/gat-train.csv.gz",
    "examples/traces/gpt2-train.csv.gz",     "examples/traces/llama-generate.csv.gz",
    "examples/traces/resnet50-train.csv.gz",
};

/* Plays two passes, and returns the driver calls of the second. `percent` is of peak live; 0: no
 * limit. */
static uint64_t warm_driver_calls(const test_stack *stack, const char *path, uint64_t percent)
{
    const standin_controls *driver = standin_or_skip();
    standin_settings roomy = driver->settings();
    roomy.device_bytes = 24 * GIB;
    driver->reset(&roomy);
    trace played;
    trace_error error;
    cr_assert(trace_read(in_source(path), &played, &error), "%s", error.text);
    char limit[64];
    snprintf(limit, sizeof limit, "gpubuf.device_limit=%zuB",
             (size_t)(played.peak_live_bytes * percent / 100));
    gpubuf_runtime *runtime = open_stack(stack, percent ? SETTINGS(limit) : NULL);
    player playing;
    ASSERT_OK(player_open(&playing, runtime, GPUBUF_DEFAULT_DEVICE, &played));
    ASSERT_OK(player_advance(&playing, played.event_count));
    player_rewind(&playing);
    driver->reset_counters();
    ASSERT_OK(player_advance(&playing, played.event_count));
    const uint64_t calls = driver->calls(NULL);
    player_close(&playing);
    close_without_leaks(runtime);
    trace_free(&played);
    return calls;
}

TEST_ON(DEFAULT_STACK, samples, a_warm_pass_makes_no_driver_call)
{
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        cr_assert_eq(warm_driver_calls(stack, samples[i], 0), 0, "%s", samples[i]);
    }
}

TEST_ON(DEFAULT_STACK, samples, two_percent_above_peak_live_is_enough)
{
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        (void)warm_driver_calls(stack, samples[i], 102); /* it asserts that both passes complete */
    }
}
