/*
 * The async flow decides when bytes move between the host and the devices, which stream waits for
 * which, and what is spilled when a device is full.
 *
 *     buffer --+-- copy on the host         each copy has: its stale bytes
 *              +-- copy on device 0                        its hazards
 *              +-- windows                                 a place in its device's LRU queue
 *              +-- holds of open actions, each of which points to the copy that it uses
 *              +-- fixes, likewise
 *
 *     copy      memory at one place (the host or a device) for a buffer's bytes
 *     window    a copy of only one range or tile, for when the whole buffer does not fit
 *     current   a byte of a copy that has the buffer's latest value; otherwise it is stale
 *     hold      an open action's claim on a region, from prepare to register
 *     hazard    queued work that may still be reading or writing a region of a copy
 *     fix       a raw address that the program has been given, whose uses the flow cannot see
 *     publish   to make a finished write the buffer's contents, and other copies stale
 *     spill     to free a device copy, after saving to the host the bytes that only it has
 *
 * The plugin ABI says task for an action, access for an operand, lane for a context and storage
 * for a buffer's bytes.
 *
 * Start at action.c, which follows an action from prepare to register. victim.c chooses what is
 * spilled.
 */
#ifndef PLUGINS_FLOW_ASYNC_ASYNC_H
#define PLUGINS_FLOW_ASYNC_ASYNC_H

#include "common/lock.h"
#include "common/try.h"
#include "plugins/support/ranges/ranges.h"

#include <gpubuf/flow.h>
#include <pthread.h>

/* The order of locks: a thread waits for one only while all that it holds are listed above it. */
enum lock_rank {
    RANK_PLACING = 3, /* device.placing */
    RANK_BUFFER = 2,  /* buffer.lock; one at a time. Under lru_lock it may only be tried. */
    RANK_LAST = 1,    /* device.lru_lock, device.streams_lock, flow.ended_lock, flow.unfreed_lock */
};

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
    const gpubuf_timeline *no_wait_timeline;
    gpubuf_mode no_wait_modes; /* none, GPUBUF_READ or GPUBUF_READ_WRITE */
};

enum copy_origin {
    FROM_STRATEGY,
    FROM_MALLOC,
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
    struct buffer *buffer;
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
    struct hold *sibling; /* of the same task, or among a context's spare holds */
    struct buffer *buffer;
    struct copy *copy; /* once set, that copy stays where it is */
    const gpubuf_task *task;
    gpubuf_access *access;
    gpubuf_region region;
    gpubuf_mode mode;
    bool started;         /* its pointer is out, so the bytes may be changing */
    bool nested;          /* within another hold of its context, whose copy it uses */
    bool record_at_once;  /* bytes were moved for it, so others are likely to wait for it too */
    gpubuf_region window; /* while placement: what one copy must contain, for operands to alias */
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

/* Enough for a pipeline of a few stages. Forgetting one only makes its next record late. */
enum {
    MOST_AWAITED_STREAMS = 4
};

/* A buffer's storage. */
struct buffer {
    word_lock lock;      /* protects the rest, with its copies, holds and fixes */
    bool slow_path_only; /* it has windows, fixes or unpublished writes: not for the fast path */
    bool shared;         /* every place addresses its one copy */
    bool abandoned;
    bool awaited; /* a prepare waits for one of its holds to end */
    bool prefers_windows;
    uint8_t awaited_stream_count;
    struct hold *holds;
    const gpubuf_task *only_holder; /* unless NULL, every hold is this task's */
    struct copy *copies;
    const struct copy *only_current_copy; /* NULL, or the last write was to all of this copy */
    ranges written;                       /* the only bytes worth moving */
    ranges *migrated; /* for managed memory, by place: the pages that were last brought there */
    struct hold *unpublished; /* ended writes that could not be published, since malloc failed */
    struct fix *fixes;
    gpubuf_fence_set
        work_on_freed_copies[2]; /* the reads, and the writes, left pending on spilled copies */
    size_t window_count;
    uint32_t last_context_index; /* the index of the context that last made a copy, whose cache gets
                                    it back */
    gpubuf_storage *storage;
    gpubuf_timeline *awaited_streams[MOST_AWAITED_STREAMS]; /* whose last work on it another stream
                                                               had to wait for */
    struct copy *whole[];                                   /* by place */
};

/* A small read must not queue behind a large prefetch, so downloads have two streams. */
enum route {
    UPLOAD,
    DOWNLOAD_NOW,
    DOWNLOAD_IN_BACKGROUND,
    ROUTES
};

/* A context. */
struct context {
    gpubuf_lane *lane;
    struct hold *spare_holds;
    uint64_t now;                 /* its clock for last_use */
    gpubuf_fence_set waits;       /* what the task being prepared must follow */
    uint64_t seen_memory_changes; /* see spill_one */
    unsigned fruitless_rounds;    /* likewise */
    /* By device, then route: the stream that it last used, unless another context has taken that.
     */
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
    atomic_uint in_transit;               /* blocks being allocated or freed, and so not in `lru` */
    atomic_uint_least64_t memory_changes; /* copies made and freed */
    atomic_uint_least64_t searches;       /* for a victim */
    mutex placing;     /* one task spills at a time, or two could undo each other */
    mutex lru_lock;    /* protects the rest */
    struct copy **lru; /* a priority queue, least lru_key first */
    size_t lru_count, lru_capacity;

    mutex streams_lock; /* protects the ring, and every context's slots for the device */
    struct transfer_stream *streams; /* a ring */
};

struct flow {
    const gpubuf_services *services;
    const gpubuf_strategy_stack *strategy;
    uint32_t layer;
    gpubuf_strategy_info info;
    const gpubuf_value *headroom_setting;
    struct device *devices;
    atomic_uint_least64_t
        epoch;        /* keeps the contexts' clocks in step; moves only off the fast path */
    mutex ended_lock; /* protects `ended_count` */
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

static inline struct buffer *buffer_of(const struct flow *flow, const gpubuf_storage *storage)
{
    return storage->state[flow->layer];
}

static inline struct context *context_of(const struct flow *flow, const gpubuf_task *task)
{
    return task->lane->state[flow->layer];
}

/* A task's holds, last access first. */
static inline struct hold *holds_of(const struct flow *flow, const gpubuf_task *task)
{
    return task->state[flow->layer];
}

static inline gpubuf_region all_of(const struct buffer *buffer)
{
    return region_between(0, buffer->storage->bytes);
}

static inline void choose_path(struct buffer *buffer)
{
    buffer->slow_path_only = buffer->window_count || buffer->fixes || buffer->unpublished;
}

static inline void count_up(struct flow *flow, int device, enum counter counter, uint64_t amount)
{
    atomic_fetch_add_explicit(&flow->devices[device].counters[counter], amount,
                              memory_order_relaxed);
}

static inline void send_note(const struct flow *flow, gpubuf_note note)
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

static inline gpubuf_status fail_malloc(const struct flow *flow)
{
    (void)flow->services->fail(GPUBUF_ERROR_SYSTEM, "out of host memory for a buffer's state");
    return GPUBUF_ERROR_SYSTEM;
}

#endif
