/*
 * A file that a plugin adds a record to for each thing that happens, such as a row of CSV.
 *
 *     | head | record | record | tail |        the next record is written over the tail
 *
 * Each record is written at once, in one system call with a new tail, so the file is whole however
 * the process ends, short of a kill within that call. Recording never harms the program:
 *
 *   - If the disk fills or a pipe closes, the file ends after its last whole record, one message
 *     is logged, and the program runs on. It gets neither SIGPIPE nor SIGXFSZ.
 *   - A file has one writer. A forked child, or a runtime that finds the file in use, takes
 *     another name.
 */
#ifndef PLUGINS_SUPPORT_RECORDING_RECORD_FILE_H
#define PLUGINS_SUPPORT_RECORDING_RECORD_FILE_H

#include "common/lock.h"
#include "plugins/support/recording/names.h"

#include <gpubuf/plugin.h>
#include <sys/stat.h>

enum {
    RECORD_MAX_BYTES = 8192
};

/* The only lock of a plugin that records. No other plugin is called while it is held. */
enum recording_lock_rank {
    RANK_RECORD_FILE = 1
};

/* Puts `item` into `out` as text, and returns its length; or 0, with errno. */
typedef size_t record_writer(const void *item, char out[RECORD_MAX_BYTES]);

typedef struct record_format {
    const char *key;      /* the setting that names the file: "trace.file" */
    const char *contents; /* for "recording ... in" */
    const char *stopped;  /* starts the message about a failure */
    gpubuf_log_level stopped_level;
    record_naming naming;
    bool
        keeps_old_file; /* until the first record, so that a run that does nothing erases nothing */
    record_writer *head; /* gets NULL */
    const char *tail;    /* with "", the file may also be a pipe or a device */
} record_format;

/* All zero is a file that records nothing. */
typedef struct record_file {
    const gpubuf_services *services;
    const record_format *format;
    const gpubuf_value *path;
    mutex lock;          /* guards the rest, and keeps records in the order of their times */
    pid_t owner;         /* the process that opened it */
    int descriptor;      /* -1 once recording has stopped */
    struct stat opened;  /* what the descriptor stood for then */
    bool lacks_head;     /* the old file is still there */
    off_t tail_position; /* if the format has a tail */
} record_file;

/* Fails only if the name is no good. A disk that is already full is logged, like a later one. */
gpubuf_status record_file_open(record_file *self, const gpubuf_services *services,
                               const record_format *format, const gpubuf_value *path);

/* `writer` is called with the lock held, and only while the file is being written. */
void record_file_add(record_file *self, record_writer *writer, const void *item);

void record_file_close(record_file *self);

#endif
