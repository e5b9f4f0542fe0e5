/* gpubuf replay: plays an allocation log, and reports its footprint and speed. */
#include "tools/gpubuf/commands.h"
#include "tools/gpubuf/files.h"
#include "tools/gpubuf/json.h"
#include "tools/gpubuf/text.h"
#include "tools/gpubuf/trace/plot.h"

#include <errno.h>
#include <gpubuf/inspect.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    DEFAULT_PASSES = 4
};

static json_t *devices_as_json(const measure_request *request)
{
    json_t *devices = json_array();
    for (size_t i = 0; i < request->input->device_count; i++) {
        const device_trace *const part = &request->input->devices[i];
        const bool is_named = part->device != GPUBUF_DEFAULT_DEVICE;
        json_append(
            &devices,
            JSON_OBJECT_OF(
                {"number", is_named ? json_integer(part->device) : json_null()},
                {"events", json_of_count(part->trace.event_count)},
                {"peak_live_bytes", json_of_count(part->trace.peak_live_bytes)},
                {"peak_in_use_bytes", json_of_count(request->devices[i].peak_in_use_bytes)},
                {"peak_reserved_bytes", json_of_count(request->devices[i].peak_reserved_bytes)}));
    }
    return devices;
}

static size_t stream_count(const trace_input *input)
{
    size_t count = 0;
    for (size_t i = 0; i < input->device_count; i++) {
        count += input->devices[i].trace.stream_count;
    }
    return count;
}

static int print_json(const measure_request *request, const measurement *result)
{
    const trace *const totals = &request->input->totals;
    return json_print(
        JSON_OBJECT_OF({"trace", json_of_text(request->input->name)},
                       {"has_device", json_boolean(result->backend != BACKEND_NONE)},
                       {"driver", json_string(backend_name(result->backend))},
                       {"events", json_of_count(totals->event_count)},
                       {"streams", json_of_count(stream_count(request->input))},
                       {"peak_live_bytes", json_of_count(totals->peak_live_bytes)},
                       {"peak_in_use_bytes", json_of_count(result->peak_in_use_bytes)},
                       {"peak_reserved_bytes", json_of_count(result->peak_reserved_bytes)},
                       {"ns_per_op", json_of_number(result->ns_per_op)},
                       {"cold_ns_per_op", json_of_number(result->cold_ns_per_op)},
                       {"passes", json_of_count(request->passes)},
                       {"failed_allocations", json_of_count(totals->failed_allocations)},
                       {"unknown_frees", json_of_count(totals->unknown_frees)},
                       {"missing_frees", json_of_count(totals->missing_frees)},
                       {"cut_row", totals->cut_row ? json_integer(totals->cut_row) : json_null()},
                       {"devices", devices_as_json(request)}));
}

static void print_oddity(const char *name, size_t count, const char *meaning)
{
    if (count) {
        printf("%-20s %14zu  %s\n", name, count, meaning);
    }
}

static void print_devices(const measure_request *request)
{
    for (size_t i = 0; i < request->input->device_count; i++) {
        const device_trace *const part = &request->input->devices[i];
        printf("device %-13d %14zu  events, peak live %s, peak reserved %s\n", part->device,
               part->trace.event_count, text_of_size(part->trace.peak_live_bytes).text,
               text_of_size(request->devices[i].peak_reserved_bytes).text);
    }
}

static void print_text(const measure_request *request, const measurement *result)
{
    const trace *const totals = &request->input->totals;
    const size_t streams = stream_count(request->input);
    printf("%-20s %14zu  on %zu stream%s\n", "events", totals->event_count, streams,
           streams == 1 ? "" : "s");
    printf("%-20s %14" PRIu64 "  %s\n", "peak_live_bytes", totals->peak_live_bytes,
           text_of_size(totals->peak_live_bytes).text);
    printf("%-20s %14" PRIu64 "  %s\n", "peak_in_use_bytes", result->peak_in_use_bytes,
           text_of_size(result->peak_in_use_bytes).text);
    printf("%-20s %14" PRIu64 "  %s, %.3f x live\n", "peak_reserved_bytes",
           result->peak_reserved_bytes, text_of_size(result->peak_reserved_bytes).text,
           measure_overhead(result, request->input));
    const char *note = measure_timing_note(result);
    printf("%-20s %14.1f  warm%s%s\n", "ns_per_op", result->ns_per_op, *note ? ", " : "", note);
    printf("%-20s %14.1f  the first pass\n", "cold_ns_per_op", result->cold_ns_per_op);
    print_oddity("failed_allocations", totals->failed_allocations, "left out");
    print_oddity("unknown_frees", totals->unknown_frees, "left out");
    print_oddity("missing_frees", totals->missing_frees, "added where a live pointer came again");
    if (request->input->device_count > 1) {
        print_devices(request);
    }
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

static int replay(const cli_arguments *arguments, const trace_input *input, size_t passes,
                  const char *plot)
{
    const measure_request request = {.arguments = arguments,
                                     .input = input,
                                     .passes = passes,
                                     .keeps_history = plot != NULL,
                                     .devices =
                                         calloc(input->device_count, sizeof *request.devices)};
    if (!request.devices) {
        return cli_fail("out of memory");
    }
    const measurement result = measure(&request);
    int status = EXIT_SUCCESS;
    if (result.status != GPUBUF_OK) {
        status = result.failed_at_row ? cli_fail("%s: %s", input->name, result.failure)
                                      : cli_fail("%s", result.failure);
    } else if (arguments->json) {
        status = print_json(&request, &result);
    } else {
        print_text(&request, &result);
    }
    const bool has_picture = plot && (result.status == GPUBUF_OK || result.failed_at_row);
    if (has_picture && !plot_memory(plot, input, request.devices)) {
        status = cli_fail("cannot write %s: %s", plot, strerror(errno));
    }
    free(request.devices);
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
    trace_input input;
    if (!input_read(arguments, arguments->operand, &input)) {
        return EXIT_FAILURE;
    }
    const int status = replay(arguments, &input, passes, plot);
    input_free(&input);
    return status;
}

const cli_command replay_command = {
    .name = "replay",
    .operand = "TRACE",
    .summary = "Play an allocation log, and report its footprint and speed",
    .details =
        "TRACE is CSV with the columns Action, Pointer, Size, Stream and Device, as RMM and\n"
        "the trace strategy write it: plain, gzip, or - for standard input. With no GPU the\n"
        "same pool runs over untouched host memory. If memory runs out, the row is named.\n",
    .takes_config = true,
    .takes_json = true,
    .flags = {{"plot", "FILE.svg", "draw live and reserved memory over time"},
              {"passes", "N", "play it N times, the first cold; 4 by default"}},
    .run = run,
};
