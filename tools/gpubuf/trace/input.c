/* Reads a command's trace, warns of what was left out, and divides the events among the devices. */
#include "tools/gpubuf/trace/input.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Copies the `count` events of one device, numbering its streams anew. False if malloc fails. */
static bool copy_events(const trace *whole, size_t count, device_trace *out)
{
    trace *const part = &out->trace;
    *part = (trace){.events = calloc(count, sizeof *part->events), .slot_count = whole->slot_count};
    uint16_t stream_plus_one[TRACE_MAX_STREAMS] = {0};
    uint64_t live = 0;
    for (size_t i = 0; part->events && i < whole->event_count; i++) {
        trace_event event = whole->events[i];
        if (event.device != out->device) {
            continue;
        }
        if (!stream_plus_one[event.stream]) {
            stream_plus_one[event.stream] = (uint16_t)++part->stream_count;
        }
        event.stream = stream_plus_one[event.stream] - 1;
        live = trace_live_after(&event, live);
        part->peak_live_bytes = live > part->peak_live_bytes ? live : part->peak_live_bytes;
        part->events[part->event_count++] = event;
    }
    assert(!part->events || part->event_count == count);
    return part->events != NULL;
}

static bool divide_among_devices(trace_input *self)
{
    trace *const whole = &self->totals;
    size_t event_counts[TRACE_MAX_DEVICES] = {0};
    size_t devices = 0;
    for (size_t i = 0; i < whole->event_count; i++) {
        devices += event_counts[whole->events[i].device]++ == 0;
    }
    self->devices = calloc(devices ? devices : 1, sizeof *self->devices);
    if (!self->devices) {
        return false;
    }
    if (devices <= 1) {
        const int device = whole->names_devices ? whole->events[0].device : GPUBUF_DEFAULT_DEVICE;
        self->devices[self->device_count++] = (device_trace){device, *whole};
        whole->events = NULL;
        return true;
    }
    for (int device = 0; device < TRACE_MAX_DEVICES; device++) {
        if (event_counts[device]) {
            device_trace *const part = &self->devices[self->device_count++];
            part->device = device;
            if (!copy_events(whole, event_counts[device], part)) {
                return false;
            }
        }
    }
    free(whole->events);
    whole->events = NULL;
    return true;
}

static void note_chosen_device(void *is_chosen, const gpubuf_setting *setting)
{
    if (strcmp(setting->section, "gpubuf") == 0 && strcmp(setting->option->key, "device") == 0) {
        *(bool *)is_chosen = strcmp(setting->value->origin, "default") != 0;
    }
}

/* A trace of one device can be moved to another, such as an idle one, by the key `device`. */
static void obey_chosen_device(const cli_arguments *arguments, trace_input *self)
{
    if (self->device_count == 1 && self->devices[0].device != GPUBUF_DEFAULT_DEVICE) {
        bool is_chosen = false;
        (void)cli_setting_each(arguments, NULL, note_chosen_device, &is_chosen);
        self->devices[0].device = is_chosen ? GPUBUF_DEFAULT_DEVICE : self->devices[0].device;
    }
}

static void warn_of_oddities(const trace_input *self)
{
    if (self->totals.cut_row) {
        cli_warn("%s: row %" PRIu32 ", the last, is cut short and is left out", self->name,
                 self->totals.cut_row);
    }
    if (self->totals.first_odd_device_row) {
        cli_warn("%s: row %" PRIu32 ": the Device is not a number below %d; such rows count as "
                 "if it were blank",
                 self->name, self->totals.first_odd_device_row, TRACE_MAX_DEVICES);
    }
}

bool input_read(const cli_arguments *arguments, const char *path, trace_input *out)
{
    trace_input self = {.name = strcmp(path, "-") == 0 ? "standard input" : path};
    trace_error error;
    if (!trace_read(path, &self.totals, &error)) {
        (void)cli_fail("%s: %s", self.name, error.text);
        return false;
    }
    if (!divide_among_devices(&self)) {
        (void)cli_fail("%s: out of memory", self.name);
        input_free(&self);
        return false;
    }
    obey_chosen_device(arguments, &self);
    warn_of_oddities(&self);
    *out = self;
    return true;
}

void input_free(trace_input *self)
{
    for (size_t i = 0; i < self->device_count; i++) {
        trace_free(&self->devices[i].trace);
    }
    free(self->devices);
    trace_free(&self->totals);
}

uint64_t input_highest_peak(const trace_input *self)
{
    uint64_t highest = 0;
    for (size_t i = 0; i < self->device_count; i++) {
        const uint64_t peak = self->devices[i].trace.peak_live_bytes;
        highest = peak > highest ? peak : highest;
    }
    return highest;
}
