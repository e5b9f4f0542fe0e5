/*
 * Writes each event, with the closing brackets, over those of the event before. Nothing is kept in
 * memory, so a program that crashes or never closes still leaves a whole file.
 */
#include "plugins/flow/timeline/chrome.h"

#include "plugins/support/recording/json_text.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

enum {
    LINE_BYTES = 8192,
    MAX_TEXT_BYTES = 256, /* of each string, so that a line always fits, escapes and all */
    NS_PER_US = 1000,
    NS_PER_S = 1000000000,
    TIME_DIGITS = 16, /* nanoseconds, for the first hundred days after boot */
    FILE_MODE = 0666,
};

static const char TAIL[] = "\n]}\n";

typedef struct line {
    size_t length;
    char text[LINE_BYTES];
} line;

__attribute__((format(printf, 2, 3))) static void append(line *out, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const size_t room = sizeof out->text - out->length;
    const size_t wanted = (size_t)vsnprintf(out->text + out->length, room, format, arguments);
    va_end(arguments);
    out->length += wanted < room ? wanted : room - 1;
}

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

/* False if malloc failed. */
static bool append_event(line *out, const chrome_event *event)
{
    char id[sizeof "0x" + 2 * sizeof event->id];
    (void)snprintf(id, sizeof id, "%#" PRIx64, event->id);
    json_t *const object = json_object();
    append(out, ",\n");
    const size_t room = sizeof out->text - out->length;
    const bool is_made = set(object, "ph", json_stringn(&event->phase, 1)) &&
                         set(object, "cat", json_string(event->category)) &&
                         set(object, "name", json_of_text_prefix(event->name, MAX_TEXT_BYTES)) &&
                         set(object, "pid", json_integer(getpid())) &&
                         set(object, "tid", json_integer(gettid())) &&
                         set(object, "ts", json_real(microseconds_now())) &&
                         (!event->id || set(object, "id2", json_pack("{ss}", "local", id))) &&
                         set(object, "args", arguments_as_json(event));
    const size_t length = is_made ? json_dumpb(object, out->text + out->length, room,
                                               JSON_COMPACT | JSON_REAL_PRECISION(TIME_DIGITS))
                                  : 0;
    json_decref(object);
    assert(length < room);
    out->length += length;
    return length > 0;
}

/* Sets errno on failure. */
static bool write_with_tail(chrome_file *file, line *out)
{
    const size_t without_tail = out->length;
    append(out, "%s", TAIL);
    for (size_t done = 0; done < out->length;) {
        const ssize_t part = pwrite(file->descriptor, out->text + done, out->length - done,
                                    file->tail + (off_t)done);
        if (part < 0 && errno != EINTR) {
            return false;
        }
        done += part > 0 ? (size_t)part : 0;
    }
    file->tail += (off_t)without_tail;
    return true;
}

void chrome_write(chrome_file *file, const chrome_event *event)
{
    line out;
    out.length = 0;
    pthread_mutex_lock(&file->lock);
    if (file->descriptor >= 0) {
        if (!append_event(&out, event) || !write_with_tail(file, &out)) {
            const int cause = errno;
            out.length = 0;
            const bool whole =
                ftruncate(file->descriptor, file->tail) == 0 && write_with_tail(file, &out);
            file->services->log(file->services, GPUBUF_LOG_WARNING, "the timeline %s here: %s",
                                whole ? "ends" : "is broken", strerror(cause));
            chrome_close(file);
        }
    }
    pthread_mutex_unlock(&file->lock);
}

static void expand_path(line *out, const char *path, unsigned number)
{
    out->length = 0;
    for (const char *mark = strstr(path, "%p"); mark; mark = strstr(path, "%p")) {
        append(out, "%.*s%d", (int)(mark - path), path, getpid());
        if (number > 1) {
            append(out, "-%u", number);
        }
        path = mark + 2;
    }
    append(out, "%s", path);
}

/* A name with %p is never reused, so each runtime of a process gets a file of its own. */
static int create_file(const char *path, line *name)
{
    /* Following a link would let a directory aim the default name at any file of the user's. */
    const int flags = O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK |
                      (strstr(path, "%p") ? O_EXCL : 0);
    int descriptor = -1;
    unsigned number = 0;
    do {
        expand_path(name, path, ++number);
        descriptor = open(name->text, flags, FILE_MODE);
    } while (descriptor < 0 && errno == EEXIST);
    return descriptor;
}

static bool write_head(chrome_file *file)
{
    line head = {0};
    append(&head,
           "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n{\"ph\":\"M\",\"name\":\"process_name\","
           "\"pid\":%d,\"args\":{\"name\":\"gpubuf (host times)\"}}",
           getpid());
    return ftruncate(file->descriptor, 0) == 0 && write_with_tail(file, &head);
}

gpubuf_status chrome_open(chrome_file *file, const gpubuf_services *services, const char *path)
{
    *file =
        (chrome_file){.services = services, .lock = PTHREAD_MUTEX_INITIALIZER, .descriptor = -1};
    if (!path) {
        return GPUBUF_OK;
    }
    line name = {0};
    file->descriptor = create_file(path, &name);
    const bool taken = file->descriptor >= 0 && flock(file->descriptor, LOCK_EX | LOCK_NB) != 0 &&
                       errno == EWOULDBLOCK;
    if (file->descriptor >= 0 && !taken && write_head(file)) {
        return GPUBUF_OK;
    }
    const char *cause = taken ? "another runtime is writing it; %p in the name gives each its own"
                        : errno == ELOOP || errno == EINVAL || errno == ENXIO
                            ? "it must be a regular file, not a link, pipe or device"
                            : strerror(errno);
    chrome_close(file);
    return services->fail(GPUBUF_ERROR_SYSTEM, "cannot write timeline.file %s: %s", name.text,
                          cause);
}

void chrome_close(chrome_file *file)
{
    if (file->descriptor >= 0) {
        close(file->descriptor);
        file->descriptor = -1;
    }
}
