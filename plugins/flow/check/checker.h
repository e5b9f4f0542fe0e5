/*
 * The `check` flow catches programs that break their declarations. Around each action it copies the
 * operands to the host, and compares what they hold afterwards with what the declarations allow.
 * docs/debugging.md lists what it finds.
 *
 *   checker ─┬─ buffer_record   one for each buffer: the bytes that have a value, its raw addresses
 *            ├─ action_record   one for each open action, with a checked_operand for each operand
 *            └─ quarantines     shadows whose actions have ended: the host's, and the devices'
 *   context ─── watch           one for each buffer that the context's open actions use
 *                 ├─ shadow, and two images: `expected` and `found`
 *                 └─ declaration   one for each of those actions: what it said it would do there
 *
 *   a shadow   | margin |   guard [ operand ] guard          guard [ operand ] guard | margin |
 *                       ^ the buffer's first byte
 *
 * shadow    A private copy of one side of a buffer, which an action gets in place of the real one.
 *           Only declared writes are copied back. An action that can have none works "in place".
 * image     Host memory laid out as a shadow. Offsets in both count from the start of the margin.
 * poison    Random bytes. They fill a GPUBUF_WRITE operand, to show what was left unwritten.
 * guard     NaNs on both sides of each declared row, to show stray writes and reads. More NaNs lie
 *           beyond the guards, and are not compared.
 * mark      The random payload of some NaNs, by which they are known again in a kernel's results.
 * pause     Stops the context's stream during an action, to show work on other streams.
 * finding   One broken rule, worded for the user.
 *
 * The ABI calls a context a lane, an action a task, an operand an access and a buffer a storage.
 */
#ifndef PLUGINS_FLOW_CHECK_CHECKER_H
#define PLUGINS_FLOW_CHECK_CHECKER_H

#include "common/lock.h"
#include "plugins/flow/check/names.h"
#include "plugins/support/ranges/ranges.h"

#include <sys/queue.h>

/* The order of locks. Neither is held with the other, or across a call of the upstream flow. */
enum {
    RANK_CHECKER = 0,
    RANK_QUARANTINE = 0,
};

/* An address that is out: fixed, or acquired and not yet ended. */
typedef struct fixed_address {
    LIST_ENTRY(fixed_address) link;
    void *token; /* the upstream flow's */
    int place;
    gpubuf_mode mode;
    gpubuf_region region;
} fixed_address;

/* A sign of a bug that chance explains too well. It becomes a finding if it comes twice running. */
typedef struct suspicion {
    bool is_raised;
    uint64_t seed; /* of the watch; nested actions share one, and so see the same chance twice */
    size_t offset; /* in bytes, from the start of the margin */
} suspicion;

/* What is known of one buffer. The checker's lock protects the fields from `link` on. */
typedef struct buffer_record {
    gpubuf_storage *storage;
    uint64_t number;               /* names it if it has no label */
    struct wrapped_range *wrapped; /* NULL unless it wraps memory */

    TAILQ_ENTRY(buffer_record) link;
    ranges written;      /* the bytes that have a value */
    uint64_t written_at; /* by the checker's `writes_noted` */
    bool all_written; /* malloc failed while `written` changed, so every byte counts as written */
    suspicion unwritten; /* its last GPUBUF_WRITE left one word of poison */
    suspicion overread;  /* its last reader's results had half of its guards' mark */
    bool host_is_known;  /* the program has peeked at the host side's address */
    LIST_HEAD(, shadow) shadows;
    size_t kept_shadows;
    TAILQ_HEAD(, unsaved) unsaved; /* oldest first */
    LIST_HEAD(, fixed_address) addresses;
    /* How many of `addresses` may be used outside actions, and how many may be written there. */
    size_t raw_addresses, writable_addresses;
    size_t addresses_at[]; /* how many are on the host, and on each device */
} buffer_record;

typedef struct checker {
    const gpubuf_services *services;
    size_t device_count;
    bool mirrored; /* each side has bytes of its own */
    bool has_device;
    size_t margin; /* the length of a guard */
    bool checks_unwritten_reads;
    bool shadows_wrapped; /* the program does not use its own pointers to wrapped memory */
    uint64_t pause_ms;
    atomic_uint_fast64_t first_pause_ns, pause_timeouts;
    atomic_uint_fast64_t findings, unguarded;        /* counters */
    atomic_uint_fast64_t actions_made, buffers_made; /* to number them */
    atomic_uint_fast64_t next_seed;                  /* of poison and marks */
    atomic_size_t unsaved_count;                     /* of all buffers; nearly always zero */
    struct quarantine *quarantine;

    mutex lock; /* protects the rest, and the buffers' records */
    TAILQ_HEAD(, buffer_record) live_buffers;
    TAILQ_HEAD(, action_record) open_actions;
    uint64_t unsaved_made;
    size_t *shadow_room; /* for each device: the bytes that shadows may still take */
    TAILQ_HEAD(retired_shadows, retired_shadow) retired_shadows; /* of devices; oldest first */
    size_t retired_count;
    uint64_t look_rounds; /* counts the times that they were gone through */
    uint64_t retired_frees_begun;
    atomic_uint_fast64_t retired_frees_ended; /* also read without the lock */
    pthread_cond_t retired_freed;
    uint64_t writes_noted; /* a clock, which ticks whenever a buffer is marked as written */
    LIST_HEAD(, wrapped_range) wrapped;
    ranges ever_wrapped; /* the addresses in `wrapped`, and some that have left it */
} checker;

static inline uint64_t next_seed(checker *check)
{
    /* Far enough apart that no two seeds share a word of poison. */
    return atomic_fetch_add(&check->next_seed, 0x9E3779B97F4A7C15U);
}

/* The least row around those offsets that begins and ends at multiples of GPUBUF_ALIGNMENT. */
static inline gpubuf_region aligned_span(size_t start, size_t end)
{
    return region_between(start / GPUBUF_ALIGNMENT * GPUBUF_ALIGNMENT,
                          (end + GPUBUF_ALIGNMENT - 1) / GPUBUF_ALIGNMENT * GPUBUF_ALIGNMENT);
}

static inline buffer_record *record_of(const checker *check, const gpubuf_storage *storage)
{
    return storage->state[check->services->layer];
}

static inline name buffer_name(const buffer_record *buffer)
{
    return name_of("buffer", buffer->storage->label, buffer->number);
}

static inline gpubuf_status first_failure(gpubuf_status earlier, gpubuf_status later)
{
    return earlier != GPUBUF_OK ? earlier : later;
}

static inline gpubuf_status fail_malloc_for(const checker *check, const buffer_record *buffer)
{
    return check->services->fail(GPUBUF_ERROR_SYSTEM, "no host memory to check %s",
                                 buffer_name(buffer).text);
}

/* Blocks until all that is queued on the context's stream is done. */
static inline gpubuf_status wait_for_context(const checker *check, const gpubuf_lane *lane)
{
    assert_no_locks_held();
    return check->services->fence_wait(check->services->timeline_advance(lane->timeline));
}

#endif
