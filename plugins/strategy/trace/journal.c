/* The file that a `trace` strategy writes its rows to. */
#include "plugins/strategy/trace/journal.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum {
    MAX_NAMES = 1000,
    TAG_BYTES = 48,
};

/* This process's rank among all that a launcher started, or -1. */
static long launcher_rank(void)
{
    static const char *const names[] = {"RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK",
                                        "SLURM_PROCID"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        const char *text = secure_getenv(names[i]);
        if (text && *text && !text[strspn(text, "0123456789")]) {
            return strtol(text, NULL, 10);
        }
    }
    return -1;
}

/* Whether this process was forked and has not run exec since. Its siblings have the same settings.
 */
static bool is_forked_child(void)
{
    enum {
        FLAGS_FIELD = 9,    /* of /proc/self/stat; the second ends with a parenthesis */
        FORKED_NO_EXEC = 64 /* the kernel's PF_FORKNOEXEC */
    };
    char text[256] = "";
    const int status = open("/proc/self/stat", O_RDONLY | O_CLOEXEC);
    if (status < 0) {
        return false;
    }
    const char *field = read(status, text, sizeof text - 1) > 0 ? strrchr(text, ')') : NULL;
    close(status);
    for (int number = 2; field && number < FLAGS_FIELD; number++) {
        field = strchr(field + 1, ' ');
    }
    return field && (strtoul(field, NULL, 10) & FORKED_NO_EXEC);
}

/* Puts the rank, and after the first attempt the process id, before the path's extension. */
static void name_file(const char *path, unsigned attempt, char *out, size_t room)
{
    char tag[TAG_BYTES] = "";
    const long rank = launcher_rank();
    const size_t used = rank < 0 ? 0 : (size_t)snprintf(tag, sizeof tag, ".rank%ld", rank);
    if (attempt) {
        (void)snprintf(tag + used, sizeof tag - used, ".%d-%u", (int)getpid(), attempt);
    }
    const char *slash = strrchr(path, '/');
    const char *dot = strrchr(slash ? slash : path, '.');
    const int stem = (int)(dot ? (size_t)(dot - path) : strlen(path));
    (void)snprintf(out, room, "%.*s%s%s", stem, path, tag, path + stem);
}

static bool is_regular(int descriptor)
{
    struct stat file;
    return fstat(descriptor, &file) == 0 && S_ISREG(file.st_mode);
}

/* Opens a file for this runtime alone, or fails with EWOULDBLOCK if it is another's. */
static int claim(const char *name, int flags)
{
    const mode_t everyone = 0666;
    const int descriptor = open(name, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | flags, everyone);
    if (descriptor < 0) {
        errno = errno == EEXIST ? EWOULDBLOCK : errno;
    } else if (is_regular(descriptor) && flock(descriptor, LOCK_EX | LOCK_NB) != 0 &&
               errno == EWOULDBLOCK) {
        close(descriptor);
        errno = EWOULDBLOCK;
        return -1;
    }
    return descriptor;
}

static bool write_all(int descriptor, const char *text, size_t length)
{
    while (length) {
        const ssize_t written = write(descriptor, text, length);
        if (written < 0 && errno != EINTR) {
            return false;
        }
        text += written > 0 ? written : 0;
        length -= written > 0 ? (size_t)written : 0;
    }
    return true;
}

static bool write_header(journal *self)
{
    static const char header[] = "Thread,Time,Action,Pointer,Size,Stream\n";
    const bool is_empty = !self->holds_old_trace || ftruncate(self->descriptor, 0) == 0;
    self->holds_old_trace = false;
    return is_empty && write_all(self->descriptor, header, sizeof header - 1);
}

gpubuf_status journal_open(journal *self, const gpubuf_services *services, const gpubuf_value *path)
{
    char name[PATH_MAX + TAG_BYTES];
    *self = (journal){.services = services, .lock = PTHREAD_MUTEX_INITIALIZER};
    /* Nobody chose the default name, so a link that lies there is not followed. */
    const int flags = strcmp(path->origin, "default") == 0 ? O_NOFOLLOW : 0;
    unsigned attempt = is_forked_child() ? 1 : 0;
    do {
        name_file(path->text, attempt, name, sizeof name);
        self->descriptor = claim(name, attempt ? O_EXCL : flags);
    } while (self->descriptor < 0 && errno == EWOULDBLOCK && ++attempt < MAX_NAMES);
    self->holds_old_trace = self->descriptor >= 0 && is_regular(self->descriptor) &&
                            lseek(self->descriptor, 0, SEEK_END) > 0;
    if (self->descriptor < 0 || (!self->holds_old_trace && !write_header(self))) {
        const gpubuf_status status =
            services->fail(GPUBUF_ERROR_SYSTEM, "%s: trace.file: cannot write %s: %s", path->origin,
                           name, strerror(errno));
        journal_close(self);
        return status;
    }
    services->log(services, attempt ? GPUBUF_LOG_WARNING : GPUBUF_LOG_INFO,
                  "recording allocations in %s", name);
    return GPUBUF_OK;
}

static size_t format_row(char *row, size_t room, const char *action, const void *pointer,
                         size_t bytes, uint32_t stream)
{
    struct timespec now;
    struct tm clock;
    clock_gettime(CLOCK_REALTIME, &now);
    gmtime_r(&now.tv_sec, &clock);
    return (size_t)snprintf(row, room,
                            "%d,%02d:%02d:%02d.%06ld,%s,0x%" PRIxPTR ",%zu,0x%" PRIx32 "\n",
                            (int)gettid(), clock.tm_hour, clock.tm_min, clock.tm_sec,
                            now.tv_nsec / 1000, action, (uintptr_t)pointer, bytes, stream);
}

void journal_write(journal *self, const char *action, const void *pointer, size_t bytes,
                   uint32_t stream)
{
    char row[128];
    pthread_mutex_lock(&self->lock);
    if (self->descriptor >= 0 &&
        ((self->holds_old_trace && !write_header(self)) ||
         !write_all(self->descriptor, row,
                    format_row(row, sizeof row, action, pointer, bytes, stream)))) {
        self->services->log(self->services, GPUBUF_LOG_ERROR,
                            "the trace stops here: cannot write it: %s", strerror(errno));
        journal_close(self);
    }
    pthread_mutex_unlock(&self->lock);
}

void journal_close(journal *self)
{
    if (self->descriptor >= 0) {
        close(self->descriptor);
    }
    self->descriptor = -1;
}
