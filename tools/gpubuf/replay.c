/* gpubuf replay: plays an allocation log, and reports its footprint and speed. */
#include "tools/gpubuf/commands.h"
#include "tools/gpubuf/json.h"
#include "tools/gpubuf/text.h"
#include "tools/gpubuf/trace/plot.h"

#include <errno.h>
#include <gpubuf/inspect.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum {
    DEFAULT_PASSES = 4
};

static int print_json(const char *name, const trace *played, size_t passes,
                      const measurement *result)
{
    return json_print(
        JSON_OBJECT_OF({"trace", json_of_text(name)},
                       {"has_device", json_boolean(result->backend != BACKEND_NONE)},
                       {"driver", json_string(backend_name(result->backend))},
                       {"events", json_of_count(played->event_count)},
                       {"streams", json_of_count(played->stream_count)},
                       {"peak_live_bytes", json_of_count(played->peak_live_bytes)},
                       {"peak_reserved_bytes", json_of_count(result->peak_reserved_bytes)},
                       {"ns_per_op", json_of_number(result->ns_per_op)},
                       {"cold_ns_per_op", json_of_number(result->cold_ns_per_op)},
                       {"passes", json_of_count(passes)},
                       {"failed_allocations", json_of_count(played->failed_allocations)},
                       {"unknown_frees", json_of_count(played->unknown_frees)},
                       {"missing_frees", json_of_count(played->missing_frees)}));
}

static void print_oddity(const char *name, size_t count, const char *meaning)
{
    if (count) {
        printf("%-20s %14zu  %s\n", name, count, meaning);
    }
}

static void print_text(const trace *played, const measurement *result)
{
    printf("%-20s %14zu  on %zu stream%s\n", "events", played->event_count, played->stream_count,
           played->stream_count == 1 ? "" : "s");
    printf("%-20s %14" PRIu64 "  %s\n", "peak_live_bytes", played->peak_live_bytes,
           text_of_size(played->peak_live_bytes).text);
    printf("%-20s %14" PRIu64 "  %s, %.3f x live\n", "peak_reserved_bytes",
           result->peak_reserved_bytes, text_of_size(result->peak_reserved_bytes).text,
           measure_overhead(result, played));
    const char *note = measure_timing_note(result);
    printf("%-20s %14.1f  warm%s%s\n", "ns_per_op", result->ns_per_op, *note ? ", " : "", note);
    printf("%-20s %14.1f  the first pass\n", "cold_ns_per_op", result->cold_ns_per_op);
    print_oddity("failed_allocations", played->failed_allocations, "left out");
    print_oddity("unknown_frees", played->unknown_frees, "left out");
    print_oddity("missing_frees", played->missing_frees, "added where a live pointer came again");
}

/* Zero if the text is no good. */
static size_t parse_passes(const char *text)
{
    if (!text) {
        return DEFAULT_PASSES;
    }
    const unsigned long passes = text[strspn(text, "0123456789")] ? 0 : strtoul(text, NULL, 10);
    return passes >= 2 && passes <= MEASURE_MAX_PASSES ? passes : 0;
}

static bool is_same_file(const char *one, const char *other)
{
    struct stat a;
    struct stat b;
    return stat(one, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

typedef struct overwrite_check {
    const char *trace;
    bool is_hit;
} overwrite_check;

static void check_output(void *user, const gpubuf_setting *setting)
{
    overwrite_check *const check = user;
    check->is_hit |= setting->option->type == GPUBUF_OPTION_OUTPUT &&
                     is_same_file(setting->value->text, check->trace);
}

/* The settings that recorded a trace may well still be in force. */
static bool settings_overwrite_trace(const cli_arguments *arguments)
{
    overwrite_check check = {.trace = arguments->operand};
    (void)cli_setting_each(arguments, NULL, check_output, &check);
    return check.is_hit;
}

static int replay(const cli_arguments *arguments, const trace *played, size_t passes,
                  const char *plot)
{
    const char *name = measure_trace_name(arguments);
    memory_history history = {0};
    const measurement result = measure(arguments, NULL, played, passes, plot ? &history : NULL);
    int status = EXIT_SUCCESS;
    if (result.status != GPUBUF_OK) {
        status = result.failed_at_row ? cli_fail("%s: %s", name, result.failure)
                                      : cli_fail("%s", result.failure);
    } else if (arguments->json) {
        status = print_json(name, played, passes, &result);
    } else {
        print_text(played, &result);
    }
    const bool has_picture = plot && (result.status == GPUBUF_OK || history.count);
    if (has_picture && !plot_memory(plot, name, played, &result, &history)) {
        status = cli_fail("cannot write %s: %s", plot, strerror(errno));
    }
    return status;
}

static int run(const cli_arguments *arguments)
{
    const char *plot = cli_value(arguments, "plot");
    const size_t passes = parse_passes(cli_value(arguments, "passes"));
    if (!passes) {
        return cli_misuse(arguments->command, "--passes takes a number from 2 to %d",
                          MEASURE_MAX_PASSES);
    }
    if (plot && is_same_file(plot, arguments->operand)) {
        return cli_misuse(arguments->command, "--plot would overwrite the trace");
    }
    if (settings_overwrite_trace(arguments)) {
        return cli_fail("%s: these settings would record over it; add --set gpubuf.strategy=pool",
                        arguments->operand);
    }
    trace played;
    if (!measure_read_trace(arguments, &played)) {
        return EXIT_FAILURE;
    }
    const int status = replay(arguments, &played, passes, plot);
    trace_free(&played);
    return status;
}

const cli_command replay_command = {
    .name = "replay",
    .operand = "TRACE",
    .summary = "Play an allocation log, and report its footprint and speed",
    .details = "TRACE is CSV with the columns Action, Pointer, Size and Stream, as RMM and the\n"
               "trace strategy write it: plain, gzip, or - for standard input. With no GPU the\n"
               "same pool runs over untouched host memory. If memory runs out, the row is named.\n",
    .takes_config = true,
    .takes_json = true,
    .flags = {{"plot", "FILE.svg", "draw live and reserved memory over time"},
              {"passes", "N", "play it N times, the first cold; 4 by default"}},
    .run = run,
};
