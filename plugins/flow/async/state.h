/*
 * What the async flow knows.
 *
 * Locks, in the order they are taken: a device's `placing`, one buffer's lock, then a device's
 * `lru_lock` or the flow's `ended_lock`. Under `lru_lock`, buffers are only try-locked.
 */
#ifndef ASYNC_STATE_H
#define ASYNC_STATE_H

#include "common/lock.h"
#include "common/try.h"
#include "plugins/support/ranges/ranges.h"

#include <gpubuf/flow.h>
#include <pthread.h>

/* Work that may still be reading or writing part of a copy. */
struct hazard {
    gpubuf_region region;
    gpubuf_fence fence;
    bool writes;
    bool is_transfer;
};

struct hazards {
    struct hazard *items; /* oldest first */
    uint32_t count, capacity;
    gpubuf_fence_set unlisted; /* work that `items` had no room for; it counts as writing all */
    /* One timeline that is known to need no wait, anywhere in the copy, for these modes. */
    const gpubuf_timeline *calm_timeline;
    gpubuf_mode calm_modes; /* none, GPUBUF_READ or GPUBUF_READ_WRITE */
};

enum copy_origin {
    FROM_STRATEGY,
    FROM_HEAP,
    FROM_CALLER
};

/* A buffer's bytes, or a window on them, in one place. Protected by its buffer's lock. */
struct copy {
    char *base;           /* where the extent's first byte is; the extent's rows are packed */
    gpubuf_region extent; /* which of the buffer's bytes it has room for */
    ranges stale;         /* all that is not known to be current here, outside the extent too */
    struct hazards hazards;
    atomic_uint_least64_t last_use;
    struct copy *next;
    struct tracked *buffer;
    int place;
    bool pageable;
    enum copy_origin origin;
    gpubuf_block block;

    /* Protected by its device's lru_lock. */
    size_t lru_index;
    uint64_t lru_key; /* last_use when it was last looked at */
    struct copy *next_passed_over;

    uint64_t captured_at; /* its device's `searches` when a graph capture last kept it there */
};

/* One access of an open task. */
struct hold {
    struct hold *next;    /* on the same buffer */
    struct hold *sibling; /* of the same task, or among a lane's spare holds */
    struct tracked *buffer;
    struct copy *copy; /* once set, that copy stays where it is */
    const gpubuf_task *task;
    gpubuf_access *access;
    gpubuf_region region;
    gpubuf_mode mode;
    bool started;         /* its pointer is out, so the bytes may be changing */
    bool nested;          /* within another hold of its lane, whose copy it uses */
    bool record_at_once;  /* bytes were moved for it, so others are likely to wait for it too */
    gpubuf_region window; /* while placing: what one copy must contain, for operands to alias */
};

/* An address that is out. */
struct fix {
    struct fix *next;
    struct copy *copy;
    gpubuf_region region;
    gpubuf_mode mode;
    gpubuf_timeline *timeline; /* where the address is used */
    bool undone;               /* kept only until its last writes are published */
};

enum {
    HANDOFFS = 4
};

/* A buffer's storage. */
struct tracked {
    word_lock lock; /* protects the rest, with its copies, holds and fixes */
    bool irregular; /* it has windows, fixes or unpublished writes: not for the fast path */
    bool shared;    /* every place addresses its one copy */
    bool abandoned;
    bool awaited; /* a prepare waits for one of its holds to end */
    bool prefers_windows;
    uint8_t handoff_count;
    struct hold *holds;
    const gpubuf_task *only_holder; /* unless NULL, every hold is this task's */
    struct copy *copies;
    const struct copy *sole; /* NULL, or wrote every byte, and no other has been current since */
    ranges written;          /* the only bytes worth moving */
    ranges *migrated; /* for managed memory, by place: the pages that were last brought there */
    struct hold *unpublished; /* ended writes that the heap had no room to publish */
    struct fix *fixes;
    gpubuf_fence_set departed[2]; /* the reads, and the writes, left pending on spilled copies */
    size_t window_count;
    uint32_t last_lane; /* the index of the lane that last made a copy, whose cache gets it back */
    gpubuf_storage *storage;
    gpubuf_timeline *handoffs[HANDOFFS]; /* whose last work on it another stream had to wait for */
    struct copy *whole[];                /* by place */
};

/* A small read must not queue behind a large prefetch, so downloads have two streams. */
enum route {
    UPLOAD,
    DOWNLOAD_NOW,
    DOWNLOAD_AHEAD,
    ROUTES
};

/* A context. */
struct lane {
    gpubuf_lane *shown;
    struct hold *spare_holds;
    uint64_t now;              /* its clock for last_use */
    gpubuf_fence_set waits;    /* what the task being prepared must follow */
    uint64_t seen_turnover;    /* see spill_one */
    unsigned fruitless_rounds; /* likewise */
    /* By device, then route: the stream that it last used, unless another lane has taken that. */
    struct transfer_stream *streams[];
};

enum counter {
    BYTES_TO_DEVICE,
    BYTES_TO_HOST,
    BYTES_BETWEEN_DEVICES,
    BYTES_PREFETCHED,
    SPILLS,
    BYTES_SPILLED,
    COUNTERS
};

/* See headroom.h. Threads may race on these, which at worst costs a spill or a driver call. */
struct headroom {
    atomic_size_t wanted;              /* bytes to leave free; zero until measured */
    atomic_size_t measure_above;       /* resident bytes past which `wanted` may be out of date */
    atomic_size_t resident_when_taken; /* after a copy was made without headroom; or zero */
};

struct device {
    struct headroom headroom;
    atomic_uint_least64_t counters[COUNTERS];
    atomic_size_t capacity; /* the lesser of its limit and its size; zero until needed */
    atomic_size_t resident;
    atomic_uint in_transit;         /* blocks being allocated or freed, which the heap lacks */
    atomic_uint_least64_t turnover; /* copies made and freed */
    atomic_uint_least64_t searches; /* for a victim */
    pthread_mutex_t placing;        /* one task spills at a time, or two could undo each other */
    pthread_mutex_t lru_lock;       /* protects the rest */
    struct copy **lru;              /* a heap, least lru_key first */
    size_t lru_count, lru_capacity;

    mutex streams_lock;              /* protects the ring, and every lane's slots for the device */
    struct transfer_stream *streams; /* a ring */
};

struct flow {
    const gpubuf_services *services;
    const gpubuf_strategy_stack *strategy;
    uint32_t layer;
    gpubuf_strategy_info info;
    const gpubuf_value *headroom_setting;
    struct device *devices;
    atomic_uint_least64_t epoch; /* keeps the lanes' clocks in step; moves only off the fast path */
    pthread_mutex_t ended_lock;  /* protects `ended_count` */
    pthread_cond_t ended;
    uint64_t ended_count; /* of holds that ended on awaited buffers */
    mutex unfreed_lock;
    struct copy *unfreed; /* see unfreed.h */
};

static inline size_t place_index(int place)
{
    return (size_t)(place - GPUBUF_HOST);
}

static inline size_t place_count(const struct flow *flow)
{
    return place_index(flow->info.device_count);
}

static inline struct tracked *tracked_of(const struct flow *flow, const gpubuf_storage *storage)
{
    return storage->state[flow->layer];
}

static inline struct lane *lane_of(const struct flow *flow, const gpubuf_task *task)
{
    return task->lane->state[flow->layer];
}

/* A task's holds, last access first. */
static inline struct hold *holds_of(const struct flow *flow, const gpubuf_task *task)
{
    return task->state[flow->layer];
}

static inline gpubuf_region all_of(const struct tracked *buffer)
{
    return region_between(0, buffer->storage->bytes);
}

static inline void refresh_irregular(struct tracked *buffer)
{
    buffer->irregular = buffer->window_count || buffer->fixes || buffer->unpublished;
}

static inline void count_up(struct flow *flow, int device, enum counter counter, uint64_t amount)
{
    atomic_fetch_add_explicit(&flow->devices[device].counters[counter], amount,
                              memory_order_relaxed);
}

static inline void tell(const struct flow *flow, gpubuf_note note)
{
    flow->services->note(flow->services, &note);
}

static inline void fences_add_all(const struct flow *flow, gpubuf_fence_set *set,
                                  const gpubuf_fence_set *added)
{
    for (uint32_t i = 0; i < added->count; i++) {
        flow->services->fences_add(set, gpubuf_fences(added)[i]);
    }
}

static inline gpubuf_status fail_heap(const struct flow *flow)
{
    (void)flow->services->fail(GPUBUF_ERROR_SYSTEM, "out of heap memory for a buffer's state");
    return GPUBUF_ERROR_SYSTEM;
}

#endif
