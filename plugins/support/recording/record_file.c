/* Claims a recording's file, and writes each record to it whole or not at all. */
#include "plugins/support/recording/record_file.h"

#include "plugins/support/recording/write_signals.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

enum {
    MAX_ATTEMPTS = 1000, /* far more runtimes than one process opens */
    MAX_TAIL_BYTES = 16,
    FILE_MODE = 0666,
};

static bool has_tail(const record_file *self)
{
    return self->format->tail[0] != '\0';
}

/* Returns how many bytes were written; if fewer than all, errno says why. */
static size_t write_at_end(const record_file *self, const char *text, size_t length)
{
    size_t done = 0;
    while (done < length) {
        const ssize_t part = has_tail(self) ? pwrite(self->descriptor, text + done, length - done,
                                                     self->tail_position + (off_t)done)
                                            : write(self->descriptor, text + done, length - done);
        if (part < 0 && errno != EINTR) {
            break;
        }
        done += part > 0 ? (size_t)part : 0;
    }
    return done;
}

/* Takes back the first bytes of a record. It needs no room, since it only overwrites and cuts. */
static bool take_back(const record_file *self, size_t written)
{
    if (!has_tail(self)) {
        return ftruncate(self->descriptor, lseek(self->descriptor, 0, SEEK_CUR) - (off_t)written) ==
               0;
    }
    const size_t tail = strlen(self->format->tail);
    const size_t overwritten = min_size(written, tail);
    return write_at_end(self, self->format->tail, overwritten) == overwritten &&
           ftruncate(self->descriptor, self->tail_position + (off_t)tail) == 0;
}

static void release_descriptor(record_file *self)
{
    assert_locked(&self->lock);
    /* A child may have closed all that it inherited, and then opened a file of its own. */
    struct stat now;
    if (self->descriptor >= 0 && fstat(self->descriptor, &now) == 0 &&
        now.st_dev == self->opened.st_dev && now.st_ino == self->opened.st_ino) {
        /* Children share the flock, and would otherwise keep the name taken. */
        if (self->owner == getpid()) {
            (void)flock(self->descriptor, LOCK_UN);
        }
        close(self->descriptor);
    }
    self->descriptor = -1;
}

static void stop_recording(record_file *self, int cause, bool is_whole)
{
    self->services->log(self->services, self->format->stopped_level, "%s: cannot write it: %s%s",
                        self->format->stopped, strerror(cause),
                        is_whole ? "" : "; its last record is cut");
    release_descriptor(self);
}

/* If this fails, recording has stopped. */
static bool write_record(record_file *self, record_writer *writer, const void *item)
{
    assert_locked(&self->lock);
    assert(self->descriptor >= 0 && self->owner == getpid());
    char text[RECORD_MAX_BYTES + MAX_TAIL_BYTES];
    const size_t length = writer(item, text);
    if (length == 0) {
        stop_recording(self, errno, true);
        return false;
    }
    assert(length < RECORD_MAX_BYTES && strlen(self->format->tail) < MAX_TAIL_BYTES);
    const size_t with_tail = (size_t)(stpcpy(text + length, self->format->tail) - text);
    const size_t written = write_at_end(self, text, with_tail);
    if (written < with_tail) {
        const int cause = errno;
        stop_recording(self, cause, written == 0 || take_back(self, written));
        return false;
    }
    self->tail_position += (off_t)length;
    return true;
}

/* Names such as /dev/stdout and /dev/fd/63. They stand for what the program has open already. */
static bool is_system_name(const char *path)
{
    return strncmp(path, "/dev/", strlen("/dev/")) == 0 &&
           strncmp(path, "/dev/shm/", strlen("/dev/shm/")) != 0;
}

/* Behind /dev/stdout is the program's own output, which the rows are added to. */
static bool has_old_contents(const record_file *self)
{
    return self->opened.st_size > 0 && (has_tail(self) || !is_system_name(self->path->text));
}

static bool write_head(record_file *self)
{
    self->lacks_head = false;
    self->tail_position = 0;
    if (has_old_contents(self) && ftruncate(self->descriptor, 0) != 0) {
        stop_recording(self, errno, true);
        return false;
    }
    return write_record(self, self->format->head, NULL);
}

/* If the program has closed a standard stream, what it still prints must not land in the file. */
static int open_above_standard_streams(const char *name, int flags)
{
    const int first = open(name, flags, FILE_MODE);
    if (first < 0 || first > STDERR_FILENO) {
        return first;
    }
    const int moved = fcntl(first, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(first);
    return moved;
}

/* Returns 0 or an errno: EEXIST if the name is another's, and EINVAL for a wrong kind of file. */
static int claim_name(record_file *self, const char *name, bool must_be_new)
{
    int flags = O_WRONLY | O_CREAT | O_CLOEXEC | (must_be_new ? O_EXCL : 0);
    flags |= has_tail(self) ? O_NOFOLLOW | O_NONBLOCK : O_APPEND;
    /* Nobody chose the default name, so a link that lies there must not aim it at another file. */
    flags |= strcmp(self->path->origin, "default") == 0 ? O_NOFOLLOW : 0;
    const int descriptor = open_above_standard_streams(name, flags);
    if (descriptor < 0) {
        return errno;
    }
    int cause = 0;
    if (fstat(descriptor, &self->opened) != 0) {
        cause = errno;
    } else if (!S_ISREG(self->opened.st_mode)) {
        cause = has_tail(self) ? EINVAL : 0;
    } else if (flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        cause = EEXIST;
    }
    if (cause) {
        close(descriptor);
    } else {
        self->descriptor = descriptor;
    }
    return cause;
}

/* Opens a file for this process alone. Returns 0, or why it cannot write `*name`. */
static int start_recording(record_file *self, bool is_child, record_name *name)
{
    assert_locked(&self->lock);
    assert(self->descriptor < 0);
    const record_format *const format = self->format;
    const char *const path = self->path->text;
    const bool has_pid = name_has_pid(format->naming, path);
    self->owner = getpid();
    if (is_child && is_system_name(path)) {
        self->services->log(self->services, GPUBUF_LOG_WARNING,
                            "%s is the parent's, so this forked process does not record %s", path,
                            format->contents);
        return 0;
    }
    unsigned attempt = is_child && !has_pid ? 1 : 0;
    int cause = 0;
    do {
        *name = name_for_attempt(format->naming, path, attempt);
        cause = claim_name(self, name->text, has_pid || attempt > 0);
    } while (cause == EEXIST && ++attempt < MAX_ATTEMPTS);
    if (cause) {
        return cause;
    }
    if (attempt > 0 && !has_pid) {
        self->services->log(self->services, GPUBUF_LOG_WARNING, "recording %s in %s, since %s",
                            format->contents, name->text,
                            is_child ? "this process was forked"
                                     : "another runtime is writing the usual file");
    } else {
        self->services->log(self->services, GPUBUF_LOG_INFO, "recording %s in %s", format->contents,
                            name->text);
    }
    self->lacks_head = format->keeps_old_file && has_old_contents(self);
    /* A tail without its head would not open. */
    if (!self->lacks_head && !write_head(self) && has_tail(self)) {
        (void)unlink(name->text);
    }
    return 0;
}

gpubuf_status record_file_open(record_file *self, const gpubuf_services *services,
                               const record_format *format, const gpubuf_value *path)
{
    *self = (record_file){.services = services,
                          .format = format,
                          .path = path,
                          .lock = MUTEX_INITIALIZER(RANK_RECORD_FILE),
                          .descriptor = -1};
    record_name name;
    blocked_signals blocked;
    write_signals_block(&blocked);
    mutex_take(&self->lock);
    const int cause = start_recording(self, is_forked_child(), &name);
    const bool is_full = cause == ENOSPC || cause == EDQUOT;
    if (is_full) {
        stop_recording(self, cause, true);
    }
    mutex_drop(&self->lock);
    write_signals_restore(&blocked, true);
    if (!cause || is_full) {
        return GPUBUF_OK;
    }
    const bool is_wrong_kind =
        has_tail(self) && (cause == ELOOP || cause == EINVAL || cause == ENXIO);
    return services->fail(
        GPUBUF_ERROR_SYSTEM, "%s: %s: cannot write %s: %s", path->origin, format->key, name.text,
        is_wrong_kind ? "it must be a regular file, not a link, pipe or device" : strerror(cause));
}

/* A forked child may go on with a runtime that has no device and was not yet used. */
static SLOW_PATH void restart_in_child(record_file *self)
{
    record_name name;
    blocked_signals blocked;
    write_signals_block(&blocked);
    release_descriptor(self);
    const int cause = start_recording(self, true, &name);
    if (cause) {
        stop_recording(self, cause, true);
    }
    write_signals_restore(&blocked, true);
}

void record_file_add(record_file *self, record_writer *writer, const void *item)
{
    if (!self->format) {
        return;
    }
    /* A thread that was cancelled in write() would keep the lock, and stop all the others. */
    int cancel_state = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    mutex_take(&self->lock);
    if (self->owner != getpid()) {
        restart_in_child(self);
    }
    if (self->descriptor >= 0) {
        blocked_signals blocked;
        write_signals_block(&blocked);
        const bool written =
            (!self->lacks_head || write_head(self)) && write_record(self, writer, item);
        write_signals_restore(&blocked, !written);
    }
    mutex_drop(&self->lock);
    pthread_setcancelstate(cancel_state, NULL);
}

void record_file_close(record_file *self)
{
    if (self->format) {
        mutex_take(&self->lock);
        release_descriptor(self);
        mutex_drop(&self->lock);
    }
}
