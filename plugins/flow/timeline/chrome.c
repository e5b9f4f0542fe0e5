/*
 * Writes each event, with the closing brackets, over those of the event before. Nothing is kept in
 * memory, so a program that crashes or never closes still leaves a whole file.
 */
#include "plugins/flow/timeline/chrome.h"

#include "common/utf8.h"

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
    US_PER_S = 1000000,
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

static void append_member(line *out, const char *key, const char *text)
{
    append(out, "\"%s\":\"", key);
    for (const char *at = text; *at && at - text < MAX_TEXT_BYTES;) {
        const size_t length = text_character_length(at);
        if (length == 0) {
            append(out, TEXT_REPLACEMENT);
        } else if (*at == '"' || *at == '\\' || (unsigned char)*at < ' ') {
            append(out, "\\u%04x", (unsigned)*at);
        } else {
            append(out, "%.*s", (int)length, at);
        }
        at += length ? length : 1;
    }
    append(out, "\"");
}

static void append_arguments(line *out, const chrome_event *event)
{
    append(out, ",\"args\":{");
    const size_t empty = out->length;
    if (event->bytes) {
        append(out, "\"bytes\":%zu", *event->bytes);
    }
    if (event->buffer && *event->buffer) {
        append(out, out->length > empty ? "," : "");
        append_member(out, "buffer", event->buffer);
    }
    if (event->place) {
        append(out, out->length > empty ? "," : "");
        append_member(out, "place", event->place);
    }
    append(out, "}");
}

static void append_event(line *out, const chrome_event *event)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    append(out, ",\n{\"ph\":\"%c\",\"cat\":\"%s\",", event->phase, event->category);
    append_member(out, "name", event->name);
    append(out, ",\"pid\":%d,\"tid\":%d,\"ts\":%jd.%03ld", getpid(), gettid(),
           (intmax_t)now.tv_sec * US_PER_S + now.tv_nsec / NS_PER_US, now.tv_nsec % NS_PER_US);
    if (event->id) {
        append(out, ",\"id2\":{\"local\":\"%#" PRIx64 "\"}", event->id);
    }
    append_arguments(out, event);
    append(out, "}");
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
        append_event(&out, event);
        if (!write_with_tail(file, &out)) {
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
