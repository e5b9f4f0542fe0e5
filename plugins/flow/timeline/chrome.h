/* A Chrome trace file, for Perfetto, that is valid JSON after every event. */
#ifndef FLOW_TIMELINE_CHROME_H
#define FLOW_TIMELINE_CHROME_H

#include <gpubuf/plugin.h>
#include <pthread.h>
#include <sys/types.h>

/* Fields that are zero or NULL are left out. */
typedef struct chrome_event {
    char phase; /* the format's "ph" */
    const char *category;
    const char *name;
    uint64_t id; /* pairs a 'b' with its 'e' */
    const char *buffer;
    const char *place;
    const size_t *bytes;
} chrome_event;

typedef struct chrome_file {
    const gpubuf_services *services;
    pthread_mutex_t lock; /* protects the rest */
    int descriptor;       /* -1 when nothing is written */
    off_t tail;           /* where the closing brackets start */
} chrome_file;

/* `%p` in the path stands for the process id. A NULL path writes nothing. */
gpubuf_status chrome_open(chrome_file *file, const gpubuf_services *services, const char *path);

/* Stamps it with the time and the thread. If the disk is full, it warns and writes no more. */
void chrome_write(chrome_file *file, const chrome_event *event);

void chrome_close(chrome_file *file);

#endif
