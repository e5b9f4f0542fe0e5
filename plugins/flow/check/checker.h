/* The state of the `check` flow, and how it reports what it finds. */
#ifndef FLOW_CHECK_CHECKER_H
#define FLOW_CHECK_CHECKER_H

#include "plugins/flow/check/quarantine.h"
#include "plugins/support/ranges/ranges.h"

#include <stdatomic.h>
#include <sys/queue.h>

/* A fixed address that is out. */
typedef struct fixing {
    LIST_ENTRY(fixing) link;
    void *token; /* the upstream flow's */
    int place;
    gpubuf_mode mode;
    gpubuf_region region;
} fixing;

/* What is known of one storage. The checker's lock protects the fields from `link` on. */
typedef struct ledger {
    gpubuf_storage *storage;
    uint64_t number;
    atomic_size_t suspect; /* 1 + the element that the last GPUBUF_WRITE may have left, or 0 */
    TAILQ_ENTRY(ledger) link;
    ranges written;     /* the bytes that have a value */
    bool lost_track;    /* `written` ran out of memory, so every byte counts as written */
    bool host_is_known; /* the program has peeked at the host side's address */
    LIST_HEAD(, fixing) fixings;
    LIST_HEAD(, shadow) shadows;
} ledger;

typedef struct checker {
    const gpubuf_services *services;
    bool mirrored; /* each side has bytes of its own */
    bool has_device;
    size_t margin;
    bool checks_unwritten_reads;
    atomic_uint_fast64_t findings, unguarded, actions, buffers, seeds;

    pthread_mutex_t lock; /* protects the next three, and the ledgers */
    TAILQ_HEAD(, ledger) ledgers;
    TAILQ_HEAD(, audit) audits;
    size_t *shadow_room; /* for each device: the bytes that shadows may still take */

    quarantine ward;
} checker;

static inline ledger *ledger_of(const checker *check, const gpubuf_storage *storage)
{
    return storage->state[check->services->layer];
}

static inline name buffer_name(const ledger *book)
{
    return name_of("buffer", book->storage->label, book->number);
}

enum {
    FINDING_BYTES = 512
};

/* The first finding of a call. Zero is none. */
typedef struct verdict {
    char text[FINDING_BYTES];
} verdict;

/* Logs and counts a finding, and keeps it if it is the verdict's first. */
__attribute__((format(printf, 3, 4))) void report(checker *check, verdict *result,
                                                  const char *format, ...);

/* GPUBUF_ERROR_CHECK with the finding as this thread's error, or GPUBUF_OK if there is none. */
gpubuf_status verdict_status(const checker *check, const verdict *result);

/* Reports host pointers that were used after their actions ended. */
void report_stale_pointers(checker *check, verdict *result, bool thorough);

#endif
