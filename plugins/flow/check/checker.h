/* The state of the `check` flow, and how it reports what it finds. */
#ifndef PLUGINS_FLOW_CHECK_CHECKER_H
#define PLUGINS_FLOW_CHECK_CHECKER_H

#include "plugins/flow/check/quarantine.h"
#include "plugins/support/ranges/ranges.h"

#include <stdatomic.h>
#include <sys/queue.h>

/* A fixed address that is out. */
typedef struct fixed_address {
    LIST_ENTRY(fixed_address) link;
    void *token; /* the upstream flow's */
    int place;
    gpubuf_mode mode;
    gpubuf_region region;
} fixed_address;

/* What is known of one storage. The checker's lock protects the fields from `link` on. */
typedef struct buffer_record {
    gpubuf_storage *storage;
    uint64_t number;
    atomic_size_t
        maybe_unwritten; /* 1 + the element that the last GPUBUF_WRITE may have left, or 0 */
    TAILQ_ENTRY(buffer_record) link;
    ranges written;     /* the bytes that have a value */
    bool all_written;   /* `written` ran out of memory, so every byte counts as written */
    bool host_is_known; /* the program has peeked at the host side's address */
    LIST_HEAD(, fixed_address) addresses;
    LIST_HEAD(, shadow) shadows;
} buffer_record;

typedef struct checker {
    const gpubuf_services *services;
    bool mirrored; /* each side has bytes of its own */
    bool has_device;
    size_t margin;
    bool checks_unwritten_reads;
    atomic_uint_fast64_t findings, unguarded, actions, buffers, seeds;

    pthread_mutex_t lock; /* protects the next three, and the live_buffers */
    TAILQ_HEAD(, buffer_record) live_buffers;
    TAILQ_HEAD(, action_record) open_actions;
    size_t *shadow_room; /* for each device: the bytes that shadows may still take */

    quarantine quarantine;
} checker;

static inline buffer_record *record_of(const checker *check, const gpubuf_storage *storage)
{
    return storage->state[check->services->layer];
}

static inline name buffer_name(const buffer_record *buffer)
{
    return name_of("buffer", buffer->storage->label, buffer->number);
}

enum {
    FINDING_BYTES = 512
};

/* The first finding of a call. Zero is none. */
typedef struct finding {
    char text[FINDING_BYTES];
} finding;

/* Logs and counts a finding, and keeps it if it is the finding's first. */
__attribute__((format(printf, 3, 4))) void report(checker *check, finding *result,
                                                  const char *format, ...);

/* GPUBUF_ERROR_CHECK with the finding as this thread's error, or GPUBUF_OK if there is none. */
gpubuf_status finding_status(const checker *check, const finding *result);

/* Reports host pointers that were used after their actions ended. */
void report_stale_pointers(checker *check, finding *result, bool thorough);

#endif
