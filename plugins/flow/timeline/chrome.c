/*
 * Words events in Chrome's trace format. Only the brackets around the list are written by hand,
 * since each event replaces the closing ones.
 */
#include "plugins/flow/timeline/chrome.h"

#include "plugins/support/recording/json_text.h"

#include <errno.h>
#include <inttypes.h>
#include <time.h>
#include <unistd.h>

enum {
    MAX_TEXT_BYTES = 256, /* of each string, so that an event always fits, escapes and all */
    NS_PER_US = 1000,
    NS_PER_S = 1000000000,
    TIME_DIGITS = 16, /* nanoseconds, for the first hundred days after boot */
};

static double microseconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)((int64_t)now.tv_sec * NS_PER_S + now.tv_nsec) / NS_PER_US;
}

/* Takes over `value`. False if malloc failed, here or for either argument. */
static bool set(json_t *object, const char *key, json_t *value)
{
    return json_object_set_new(object, key, value) == 0;
}

static json_t *arguments_as_json(const chrome_event *event)
{
    json_t *const arguments = json_object();
    if ((event->bytes && !set(arguments, "bytes", json_integer((json_int_t)*event->bytes))) ||
        (event->buffer && *event->buffer &&
         !set(arguments, "buffer", json_of_text_prefix(event->buffer, MAX_TEXT_BYTES))) ||
        (event->place && !set(arguments, "place", json_string(event->place)))) {
        json_decref(arguments);
        return NULL;
    }
    return arguments;
}

/* Writes `lead` and then `event`, which it frees. A NULL event means that malloc failed. */
static size_t write_json(const char *lead, json_t *event, char out[RECORD_MAX_BYTES])
{
    const size_t used = (size_t)(stpcpy(out, lead) - out);
    const size_t length = json_dumpb(event, out + used, RECORD_MAX_BYTES - used,
                                     JSON_COMPACT | JSON_REAL_PRECISION(TIME_DIGITS));
    json_decref(event);
    if (length == 0) {
        errno = ENOMEM;
        return 0;
    }
    return used + length;
}

static size_t write_event(const void *item, char out[RECORD_MAX_BYTES])
{
    const chrome_event *const event = item;
    char id[sizeof "0x" + 2 * sizeof event->id];
    (void)snprintf(id, sizeof id, "%#" PRIx64, event->id);
    json_t *object = json_object();
    const bool is_made = set(object, "ph", json_stringn(&event->phase, 1)) &&
                         set(object, "cat", json_string(event->category)) &&
                         set(object, "name", json_of_text_prefix(event->name, MAX_TEXT_BYTES)) &&
                         set(object, "pid", json_integer(getpid())) &&
                         set(object, "tid", json_integer(gettid())) &&
                         set(object, "ts", json_real(microseconds_now())) &&
                         (!event->id || set(object, "id2", json_pack("{ss}", "local", id))) &&
                         set(object, "args", arguments_as_json(event));
    if (!is_made) {
        json_decref(object);
        object = NULL;
    }
    return write_json(",\n", object, out);
}

static size_t write_head(const void *nothing, char out[RECORD_MAX_BYTES])
{
    (void)nothing;
    json_t *const title = json_pack("{ss ss si s{ss}}", "ph", "M", "name", "process_name", "pid",
                                    (int)getpid(), "args", "name", "gpubuf (host times)");
    return write_json("{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n", title, out);
}

const record_format chrome_format = {
    .key = "timeline.file",
    .contents = "the timeline",
    .stopped = "the timeline ends here",
    .stopped_level = GPUBUF_LOG_WARNING,
    .naming = NAMING_EXPANDS_PID,
    .head = write_head,
    .tail = "\n]}\n",
};

void chrome_write(record_file *file, const chrome_event *event)
{
    record_file_add(file, write_event, event);
}
