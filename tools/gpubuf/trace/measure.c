/* Plays a trace several times on a new runtime, and tells what that cost. */
#include "tools/gpubuf/trace/measure.h"

#include "common/compiler.h"
#include "tools/gpubuf/trace/player.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

const char *measure_trace_name(const cli_arguments *arguments)
{
    return strcmp(arguments->operand, "-") == 0 ? "standard input" : arguments->operand;
}

bool measure_read_trace(const cli_arguments *arguments, trace *out)
{
    trace_error error;
    if (!trace_read(arguments->operand, out, &error)) {
        cli_fail("%s: %s", measure_trace_name(arguments), error.text);
        return false;
    }
    return true;
}

/* Fills in what the trace alone says of a column, and returns the event after its fullest moment.
 */
static size_t survey(const player *playing, uint64_t *live, struct memory_column *column)
{
    size_t fullest = playing->position;
    column->least_live = *live;
    column->most_live = *live;
    for (size_t i = playing->position; i < column->end; i++) {
        const trace_event *event = &playing->trace->events[i];
        *live = event->is_free ? *live - event->bytes : *live + event->bytes;
        if (*live > column->most_live) {
            column->most_live = *live;
            fullest = i + 1;
        } else if (*live < column->least_live) {
            column->least_live = *live;
        }
    }
    return fullest;
}

static gpubuf_status play_with_history(player *playing, gpubuf_runtime *runtime,
                                       memory_history *history)
{
    const size_t events = playing->trace->event_count;
    const size_t columns = min_size(events, MEASURE_COLUMNS);
    uint64_t live = 0;
    gpubuf_status status = GPUBUF_OK;
    for (history->count = 0; history->count < columns && status == GPUBUF_OK;) {
        struct memory_column *column = &history->columns[history->count];
        column->end = events * (history->count + 1) / columns;
        status = player_advance(playing, survey(playing, &live, column));
        if (status == GPUBUF_OK) {
            (void)gpubuf_stat(runtime, "device_reserved", &column->reserved);
            history->count++;
            status = player_advance(playing, column->end);
        }
    }
    return status;
}

static void word_failure(measurement *result, const player *playing, size_t pass)
{
    const trace_event *event = &playing->trace->events[playing->position];
    result->failed_at_row = true;
    const bool ran_out = result->status == GPUBUF_ERROR_OUT_OF_MEMORY;
    snprintf(result->failure, sizeof result->failure,
             "row %" PRIu32 ": %s %s %" PRIu64 " bytes in pass %zu: %s", event->row,
             ran_out ? "out of memory" : "failed", event->is_free ? "freeing" : "allocating",
             event->bytes, pass + 1, gpubuf_last_error());
}

static int compare_times(const void *left, const void *right)
{
    const double a = *(const double *)left;
    const double b = *(const double *)right;
    return (a > b) - (a < b);
}

static void play_passes(player *playing, gpubuf_runtime *runtime, size_t passes,
                        memory_history *history, measurement *result)
{
    const size_t events = playing->trace->event_count;
    double ns_per_op[MEASURE_MAX_PASSES] = {0};
    for (size_t pass = 0; pass < passes; pass++) {
        result->status = pass == 0 && history ? play_with_history(playing, runtime, history)
                                              : player_advance(playing, events);
        if (result->status != GPUBUF_OK) {
            word_failure(result, playing, pass);
            return;
        }
        ns_per_op[pass] = events ? playing->seconds * 1e9 / (double)events : 0;
        player_rewind(playing);
    }
    qsort(ns_per_op + 1, passes - 1, sizeof *ns_per_op, compare_times);
    result->cold_ns_per_op = ns_per_op[0];
    result->ns_per_op = ns_per_op[passes / 2];
}

measurement measure(const cli_arguments *arguments, const char *const *settings,
                    const trace *played, size_t passes, memory_history *history)
{
    gpubuf_runtime *runtime = NULL;
    player playing;
    measurement result = {.status = cli_open(arguments, settings, &runtime)};
    if (result.status == GPUBUF_OK) {
        result.backend = backend_of(runtime);
        result.status = player_open(&playing, runtime, played);
    }
    if (result.status == GPUBUF_OK) {
        play_passes(&playing, runtime, passes, history, &result);
        (void)gpubuf_stat(runtime, "device_reserved_peak", &result.peak_reserved_bytes);
        player_close(&playing);
    } else {
        const char *cause = gpubuf_last_error();
        snprintf(result.failure, sizeof result.failure, "%s", *cause ? cause : "out of memory");
    }
    if (runtime) {
        (void)gpubuf_close(runtime);
    }
    return result;
}
