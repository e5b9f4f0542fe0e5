/* Host shadows whose actions have ended, kept for a while to see whether anything touches them. */
#ifndef PLUGINS_FLOW_CHECK_QUARANTINE_H
#define PLUGINS_FLOW_CHECK_QUARANTINE_H

#include "plugins/flow/check/names.h"

#include <pthread.h>

enum {
    QUARANTINE_SLOTS = 1024
};

typedef struct retired_pages {
    unsigned char *start; /* NULL in an empty slot */
    size_t bytes;
    pointer_owner user; /* the last one */
} retired_pages;

typedef struct quarantine {
    pthread_mutex_t lock; /* protects all the rest */
    size_t admitted;      /* ever; the latest are in `slots`, by that count */
    size_t oldest;        /* the count of the first that may still be there */
    size_t bytes;         /* in all the slots */
    size_t cursor;        /* goes round the slots, one for each look */
    bool has_finding;
    pointer_owner finding;
    retired_pages slots[QUARANTINE_SLOTS];
} quarantine;

/* Takes over whole pages of a private anonymous mapping, and empties them. */
void quarantine_admit(quarantine *self, void *start, size_t bytes, const pointer_owner *user);

/* True, once for each, if it finds pages that were touched. Looks at a few, unless `thorough`. */
bool quarantine_find(quarantine *self, bool thorough, pointer_owner *out);

/* Unmaps everything. */
void quarantine_clear(quarantine *self);

#endif
