/* The file that a `trace` strategy writes its rows to. */
#ifndef TRACE_JOURNAL_H
#define TRACE_JOURNAL_H

#include <gpubuf/plugin.h>
#include <pthread.h>

typedef struct journal {
    const gpubuf_services *services;
    pthread_mutex_t lock; /* guards the rest */
    int descriptor;       /* -1 after a failure */
    bool holds_old_trace; /* kept until the first row, so that `gpubuf info` does not erase it */
} journal;

/*
 * Starts the file. Under a launcher its name gains the rank, and in a forked child, or if
 * another runtime is writing it, the process id.
 */
gpubuf_status journal_open(journal *self, const gpubuf_services *services,
                           const gpubuf_value *path);

/* Writes one row at once, so that it survives however the process ends. Failure is logged once. */
void journal_write(journal *self, const char *action, const void *pointer, size_t bytes,
                   uint32_t stream);

void journal_close(journal *self);

#endif
