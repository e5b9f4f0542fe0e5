/* Plays each device's events for some passes, and gathers the times and the memory reserved. */
#include "tools/gpubuf/trace/measure.h"

#include "common/compiler.h"
#include "common/try.h"
#include "tools/gpubuf/text.h"
#include "tools/gpubuf/trace/player.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>

typedef struct measuring {
    const measure_request *request;
    gpubuf_runtime *runtime;
    bool has_all_devices; /* so one runtime serves them all */
    double seconds[MEASURE_MAX_PASSES];
    size_t failed_pass; /* these two place the failure in `result` */
    uint32_t failed_row;
    measurement result;
} measuring;

/* A counter for the device being played. Only a shared runtime has others to leave out. */
static uint64_t read_counter(const measuring *self, const device_trace *part, const char *name)
{
    char of_device[64];
    (void)snprintf(of_device, sizeof of_device, "%s.%d", name, part->device);
    const bool is_shared = self->has_all_devices && self->request->input->device_count > 1;
    uint64_t value = 0;
    (void)gpubuf_stat(self->runtime, is_shared ? of_device : name, &value);
    return value;
}

/*
 * Fills in the live bytes of a column that starts at event `first`, and carries `*live` to its end.
 * Returns the event after its fullest moment.
 */
static size_t find_extremes(const trace *played, size_t first, uint64_t *live,
                            struct memory_column *column)
{
    size_t fullest = first;
    column->least_live = *live;
    column->most_live = *live;
    for (size_t i = first; i < column->end; i++) {
        *live = trace_live_after(&played->events[i], *live);
        if (*live > column->most_live) {
            column->most_live = *live;
            fullest = i + 1;
        } else if (*live < column->least_live) {
            column->least_live = *live;
        }
    }
    return fullest;
}

static void note_failure(measuring *self, const device_trace *part, const player *playing,
                         size_t pass, device_measurement *out)
{
    out->failed_pass = pass;
    out->failed_event = playing->position;
    const trace_event *event = &part->trace.events[playing->position];
    measurement *const result = &self->result;
    const bool is_first = result->status == GPUBUF_OK || pass < self->failed_pass ||
                          (pass == self->failed_pass && event->row < self->failed_row);
    if (!is_first) {
        return;
    }
    self->failed_pass = pass;
    self->failed_row = event->row;
    result->status = out->status;
    result->failed_at_row = true;
    char whose[64] = "";
    if (self->request->input->device_count > 1) {
        (void)snprintf(whose, sizeof whose, " for device %d%s", part->device,
                       self->has_all_devices ? "" : " (played on the default device)");
    }
    (void)snprintf(result->failure, sizeof result->failure,
                   "row %" PRIu32 ": %s %s %s%s in pass %zu: %s", event->row,
                   out->status == GPUBUF_ERROR_OUT_OF_MEMORY ? "out of memory" : "failed",
                   event->is_free ? "freeing" : "allocating", text_of_size(event->bytes).text,
                   whose, pass + 1, gpubuf_last_error());
}

/* Plays the events before `end`. False if one fails. */
static bool advance(measuring *self, const device_trace *part, player *playing, size_t pass,
                    size_t end, device_measurement *out)
{
    out->status = player_advance(playing, end);
    if (out->status != GPUBUF_OK) {
        note_failure(self, part, playing, pass, out);
    }
    return out->status == GPUBUF_OK;
}

/* The first pass, pausing at the fullest moment of each column. A failure ends the last column. */
static bool play_with_history(measuring *self, const device_trace *part, player *playing,
                              device_measurement *out)
{
    const size_t events = part->trace.event_count;
    const size_t columns = min_size(events, MEASURE_COLUMNS);
    uint64_t live = 0;
    for (memory_history *history = &out->history; history->count < columns;) {
        struct memory_column *column = &history->columns[history->count++];
        const size_t first = playing->position;
        uint64_t live_at_first = live;
        column->end = events * history->count / columns;
        const size_t fullest = find_extremes(&part->trace, first, &live, column);
        const bool reached_fullest = advance(self, part, playing, 0, fullest, out);
        column->reserved = read_counter(self, part, "device_reserved");
        if (!reached_fullest || !advance(self, part, playing, 0, column->end, out)) {
            column->end = playing->position;
            (void)find_extremes(&part->trace, first, &live_at_first, column);
            return false;
        }
    }
    return true;
}

static void play_passes(measuring *self, const device_trace *part, player *playing,
                        device_measurement *out)
{
    for (size_t pass = 0; pass < self->request->passes; pass++) {
        const bool completed =
            pass == 0 && self->request->keeps_history
                ? play_with_history(self, part, playing, out)
                : advance(self, part, playing, pass, part->trace.event_count, out);
        if (!completed) {
            return;
        }
        self->seconds[pass] += playing->seconds;
        player_rewind(playing);
    }
}

static void describe_device(gpubuf_runtime *runtime, int device, device_measurement *out)
{
    const gpubuf_runtime_info *info = NULL;
    gpubuf_place_info place = {.size = sizeof place};
    (void)gpubuf_describe(runtime, &info);
    device = device == GPUBUF_DEFAULT_DEVICE ? info->default_device : device;
    (void)GPUBUF_STRATEGY_CALL(info->services->strategy, describe_place, device, &place);
    out->total_bytes = place.total_bytes;
    out->limit = info->services->limit(info->services, device);
}

static gpubuf_status open_runtime(measuring *self, bool is_first)
{
    const trace_input *const input = self->request->input;
    const char *settings[MEASURE_MAX_SETTINGS + 2] = {0};
    size_t count = 0;
    for (const char *const *given = self->request->settings; given && *given; given++) {
        assert(count < MEASURE_MAX_SETTINGS);
        settings[count++] = *given;
    }
    /* A later runtime would only repeat the warnings of the first. */
    settings[count] = is_first ? NULL : "log_level=error";
    TRY(cli_open(self->request->arguments, settings, &self->runtime));
    self->result.backend = backend_of(self->runtime);
    self->has_all_devices =
        input->devices[input->device_count - 1].device < gpubuf_device_count(self->runtime);
    return GPUBUF_OK;
}

static void close_runtime(measuring *self)
{
    if (self->runtime) {
        (void)gpubuf_close(self->runtime);
    }
    self->runtime = NULL;
}

/* Fails only if it cannot start. */
static gpubuf_status measure_device(measuring *self, const device_trace *part,
                                    device_measurement *out)
{
    if (!self->runtime || !self->has_all_devices) {
        close_runtime(self);
        TRY(open_runtime(self, part == self->request->input->devices));
    }
    const int device = self->has_all_devices ? part->device : GPUBUF_DEFAULT_DEVICE;
    player playing;
    TRY(player_open(&playing, self->runtime, device, &part->trace));
    describe_device(self->runtime, device, out);
    play_passes(self, part, &playing, out);
    out->peak_in_use_bytes = read_counter(self, part, "device_in_use_peak");
    out->peak_reserved_bytes = read_counter(self, part, "device_reserved_peak");
    player_close(&playing);

    measurement *const result = &self->result;
    result->peak_in_use_bytes += out->peak_in_use_bytes;
    result->peak_reserved_bytes += out->peak_reserved_bytes;
    result->highest_reserved_peak =
        max_size(result->highest_reserved_peak, out->peak_reserved_bytes);
    return GPUBUF_OK;
}

static int compare_times(const void *left, const void *right)
{
    const double a = *(const double *)left;
    const double b = *(const double *)right;
    return (a > b) - (a < b);
}

static void summarize_times(measuring *self)
{
    const size_t passes = self->request->passes;
    const size_t events = self->request->input->totals.event_count;
    const double to_ns_per_op = events ? 1e9 / (double)events : 0;
    qsort(self->seconds + 1, passes - 1, sizeof *self->seconds, compare_times);
    self->result.cold_ns_per_op = self->seconds[0] * to_ns_per_op;
    self->result.ns_per_op = self->seconds[passes / 2] * to_ns_per_op;
}

measurement measure(const measure_request *request)
{
    assert(request->passes >= 2 && request->passes <= MEASURE_MAX_PASSES);
    assert(request->devices || !request->keeps_history);
    measuring self = {.request = request};
    for (size_t i = 0; i < request->input->device_count; i++) {
        device_measurement unwanted = {0};
        const gpubuf_status status =
            measure_device(&self, &request->input->devices[i],
                           request->devices ? &request->devices[i] : &unwanted);
        if (status != GPUBUF_OK) {
            self.result = (measurement){.status = status};
            (void)snprintf(self.result.failure, sizeof self.result.failure, "%s",
                           gpubuf_last_error());
            break;
        }
    }
    close_runtime(&self);
    summarize_times(&self);
    return self.result;
}

const char *measure_timing_note(const measurement *self)
{
    static const char *const notes[] = {[BACKEND_NONE] = "in host memory with no GPU",
                                        [BACKEND_CUDA] = "",
                                        [BACKEND_OPENCL] = "on OpenCL"};
    return notes[self->backend];
}

double measure_overhead(const measurement *self, const trace_input *input)
{
    double live = 0;
    for (size_t i = 0; i < input->device_count; i++) {
        live += (double)input->devices[i].trace.peak_live_bytes;
    }
    return live > 0 ? (double)self->peak_reserved_bytes / live : 1;
}
