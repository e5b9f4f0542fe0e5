/*
 * The async flow decides when bytes move between the host and the devices, which stream waits for
 * which, and what is spilled when a device is full.
 *
 *     buffer --+-- copy on the host         each copy has: its stale bytes
 *              +-- copy on each device                     its hazards
 *              +-- windows                                 a position in its device's LRU queue
 *              +-- holds of open actions, each of which points to the copy that it uses
 *              +-- fixes, likewise
 *
 *     copy      memory at one place (the host or a device) for a buffer's bytes
 *     window    a copy of only one range, tile or box of a buffer
 *     current   a byte of a copy that has the buffer's latest value; otherwise it is stale
 *     hold      an action's claim on a region, from prepare to register
 *     hazard    queued work that may still be reading or writing a region of a copy
 *     fix       a raw address that the program has been given, whose uses the flow cannot see
 *     publish   to make a finished write the buffer's contents, and other copies stale there
 *     spill     to free a device copy, after saving to the host the bytes that only it has
 *     obstacle  what keeps a copy from being spilled now; such a copy is *set aside* from the queue
 *     guess     a fetch, write-back or spill that no call has asked for yet; see guess.h
 *
 * The plugin ABI says task for an action, access for an operand, lane for a context and storage
 * for a buffer's bytes.
 *
 * Start at action.c, which follows an action from prepare to register. victim.c chooses what is
 * spilled, and watch.h introduces what is done for loops that do not fit.
 */
#ifndef PLUGINS_FLOW_ASYNC_ASYNC_H
#define PLUGINS_FLOW_ASYNC_ASYNC_H

#include "common/lock.h"
#include "common/region_index.h"
#include "common/try.h"
#include "plugins/flow/async/sleeper.h"
#include "plugins/support/ranges/box.h"
#include "plugins/support/ranges/ranges.h"

#include <gpubuf/flow.h>
#include <sys/queue.h>

/*
 * The order of locks: a thread waits for one only while all that it holds are listed above it.
 * None is held while memory is allocated or freed, bytes are moved, or the GPU is waited for. A
 * function whose name ends in `_unlocking` is called with its buffer's lock and returns with it,
 * but may drop it in between.
 */
enum lock_rank {
    RANK_WATCH = 3,  /* watch.lock, one at a time */
    RANK_BUFFER = 2, /* buffer.lock, one at a time. Under a lock below it may only be tried. */
    RANK_LAST = 1,   /* device.lock, device.streams_lock, the flow's locks; one at a time */
};

/* Work that may still be reading or writing part of a copy. */
struct hazard {
    gpubuf_region region; /* of a box, the first plane: see hazard_box */
    gpubuf_fence fence;
    bool writes;
    bool is_transfer; /* or other work that is no action, and whose event is recorded already */
    uint32_t more_planes;
    size_t plane_stride;
};

static inline struct box hazard_box(const struct hazard *hazard)
{
    return (struct box){hazard->region, (size_t)hazard->more_planes + 1, hazard->plane_stride};
}

static inline struct hazard hazard_of(const struct box *box, gpubuf_fence fence, bool writes,
                                      bool is_transfer)
{
    return (struct hazard){box->plane, fence, writes, is_transfer, (uint32_t)(box->planes - 1),
                           box->stride};
}

/* A copy's hazards. They are added to `items`, which is emptied into `indexed` when it is full. */
struct hazards {
    struct hazard *items; /* oldest first */
    uint32_t count, capacity;
    /* A cache: this timeline needs no wait, anywhere in the copy, for these modes. */
    const gpubuf_timeline *no_wait_timeline;
    gpubuf_mode no_wait_modes; /* none, GPUBUF_READ or GPUBUF_READ_WRITE */
    /*
     * A cache, indexed by `writes`: NULL, or the item that stands for that timeline's next read or
     * write of the same region once it has a new ticket. Renewing it also sets `count`:
     *
     *     after a read     ..., write, read
     *     after a write    ..., write          the read stays in `items`, just past `count`
     *
     * So whatever adds or moves an item, or changes `no_wait_timeline`, must clear this.
     */
    struct hazard *renewable[2];
    uint32_t count_when_renewed[2];
    struct use_index indexed;  /* the owner of each is its timeline */
    gpubuf_fence_set unlisted; /* work that malloc gave no room to list; it counts as writing all */
};

enum copy_origin {
    FROM_STRATEGY,
    FROM_MALLOC,
    FROM_CALLER
};

/* Why a device copy cannot be spilled at present. */
enum obstacle {
    OBSTACLE_NONE,
    OBSTACLE_FIX,      /* its address is out */
    OBSTACLE_ACTION,   /* an action holds it, or the host bytes that it would be saved to */
    OBSTACLE_TRANSFER, /* another thread is moving its bytes, and will soon have finished */
    OBSTACLES
};

/* A buffer's bytes, or a window on them, in one place. Protected by its buffer's lock. */
struct copy {
    char *base;           /* where the extent's first byte is; the extent's rows are packed */
    gpubuf_region extent; /* which of the buffer's bytes it has room for */
    ranges stale;         /* all that is not known to be current here, outside the extent too */
    /* Two caches, each zero or a box that is all so: see copy_has_box in publish.h. */
    struct box known_current, known_stale;
    atomic_uint_least64_t last_use;
    size_t hold_count, fix_count, transfer_count; /* it is not freed while any is above zero */
    struct hazards hazards;
    struct buffer *buffer;
    int place;
    bool is_whole; /* its extent is all of the buffer, whatever size that takes */
    bool pageable;
    bool address_given_out; /* at any time, by a fix or by peek_host */
    enum copy_origin origin;
    struct box box;     /* zero; or all that a window has room for, with `extent` as its bounds */
    gpubuf_block block; /* of malloc's memory, only `bytes` is set */
    uint32_t last_context_index; /* its buffer's, once it is out of that */
    uint64_t captured_at; /* its device's `searches` when a graph capture last kept it there */
    atomic_uint_least64_t watched_at; /* zero, or 1 + its watch's time when last used or fetched */
    atomic_size_t guessed_bytes;      /* fetched ahead into it, and not yet used */

    struct region_node among_windows;
    uint8_t times_outgrown; /* how many windows its operand had before it; see growing.h */
    /*
     * A device window: among its buffer's idle ones. A host copy: in the flow's `maybe_stale`.
     * Once out of its buffer: in any list.
     */
    TAILQ_ENTRY(copy) link;
    bool is_linked;

    /* Changed under its device's lock. */
    size_t lru_index;
    uint64_t lru_key;            /* last_use when it was last looked at */
    enum obstacle set_aside_for; /* what took it out of the queue; needs the buffer's lock too */
    struct copy *next_skipped;
    LIST_ENTRY(copy) among_kept;        /* while it is set aside for an action */
    struct region_node among_addresses; /* see neighbours.h */
    bool is_ordered_by_address;
};

TAILQ_HEAD(copy_list, copy);

enum hold_state {
    HOLD_LISTED,  /* held, in its buffer's short list */
    HOLD_INDEXED, /* held, in its buffer's index */
    HOLD_QUEUED,  /* its prepare is waiting, and later ones that conflict wait behind it */
    HOLD_ABSENT   /* its buffer does not know of it */
};

/* One operand of an action. Protected by its buffer's lock while the buffer knows of it. */
struct hold {
    struct hold *next;    /* in the buffer's short list, or among its unpublished writes */
    struct hold *sibling; /* of the same task, or among a context's spare holds */
    struct buffer *buffer;
    struct copy *copy; /* once set, that copy stays where it is */
    const gpubuf_task *task;
    gpubuf_region region; /* of a box, the bounds: see hold_box */
    gpubuf_mode mode;
    uint8_t state;            /* an enum hold_state */
    bool started;             /* its pointer is out, so the bytes may be changing */
    bool nested;              /* within another hold of its context, whose copy it uses */
    bool record_at_once;      /* bytes were moved for it, so others are likely to wait for it too */
    struct sleeper *sleepers; /* prepares that wait for it */

    bool is_box; /* false in every spare hold, so that the fast path need not set it */

    /* The fast path leaves the rest unset. */
    struct box box; /* if it is one */
    struct use use; /* in the buffer's index or queue; its owner is the lane */
    gpubuf_access *access;
    struct copy *outer_copy; /* if it is nested */
    bool is_skipped;         /* by a prefetch, since another action is writing there */
    bool is_first_on_buffer; /* of its task's holds there, which the next field links */
    struct hold *next_on_buffer;
    struct hold *group; /* see windows.h: the first of its group, or NULL before grouping */
    struct hold *next_in_group, *last_in_group;
    struct box window;          /* of the first of a group: what the group's copy must contain */
    struct region_node scratch; /* for indexes that last one call */
};

/* Exactly the bytes that it holds. */
static inline struct box hold_box(const struct hold *hold)
{
    return hold->is_box ? hold->box : box_of(&hold->region);
}

static inline size_t hold_size(const struct hold *hold)
{
    return hold->is_box ? box_size(&hold->box) : region_size(&hold->region);
}

/* An address that is out. */
struct fix {
    struct use use; /* in its buffer's `fixes` unless its mode is GPUBUF_FIX_ONLY */
    struct copy *copy;
    gpubuf_region region;
    gpubuf_mode mode;
    gpubuf_timeline *timeline; /* where the address is used; the owner of `use` */
    size_t count;              /* of identical fixes that it stands for */
    struct fix *next_undone;
};

/* A transfer that some thread is queueing, or carrying out, without the buffer's lock. */
struct transfer {
    struct transfer *next;
    const struct copy *source, *target;
    const struct pieces *pieces;
    const struct box *bounds; /* NULL; or what it is ordered as, in place of its many pieces */
    bool overtaken; /* some of those bytes were written meanwhile, so what it brings is stale */
};

/* Enough for a pipeline of a few stages. Forgetting one only makes its next record late. */
enum {
    MOST_AWAITED_STREAMS = 4
};

/* A buffer's windows on one device; see whole_again.h. */
struct device_windows {
    size_t bytes;
    uint32_t uses_until_try; /* of a whole copy */
    uint8_t returns;         /* how often it has gone over to windows */
    bool are_preferred;      /* its latest copy there had to be a window */
};

/* What the flow knows of a buffer and its views. */
struct buffer {
    word_lock lock;      /* protects the rest, with its copies, holds, fixes and transfers */
    bool slow_path_only; /* see choose_path */
    bool shared;         /* every place addresses its one copy */
    uint8_t awaited_stream_count;
    struct hold *holds; /* a short list; those that do not fit are in `indexed_holds` */
    /* A cache: NULL, or a copy that has every byte, while no other has any. */
    const struct copy *only_current_copy;
    ranges written;   /* the only bytes worth moving */
    ranges *migrated; /* for managed memory, by place: the pages that were last brought there */
    gpubuf_storage *storage;

    struct use_index indexed_holds, queued_holds;
    bool abandoned; /* its last handle has gone, and an action still holds it */

    struct use_index fixes;
    size_t fix_count;

    /* Writes that have ended but could not be published, since malloc failed. Oldest first. */
    struct hold *unpublished;
    struct fix *undone_fixes;

    struct transfer *transfers;
    bool making_host_copy;
    size_t unlocked_users;    /* threads that have dropped the lock and will take it again */
    struct sleeper *sleepers; /* those that wait for one of the three above */

    struct region_index windows;
    struct copy_list idle_windows; /* on devices, neither held nor fixed; oldest first */
    size_t copy_count, device_window_count, idle_window_count, host_window_bytes;
    struct device_windows *device_windows; /* by device */
    bool was_resized;                      /* so its whole copies may have spare: see spare.h */
    size_t growing_to;        /* zero; or a size that the next whole copy has spare beyond */
    size_t set_aside_count;   /* of its copies */
    bool kept_others_waiting; /* a copy was set aside, so its next users may have to queue */

    gpubuf_fence_set reads_of_freed_copies, writes_of_freed_copies; /* that may still be pending */
    /* Those whose last action here another stream had to wait for. */
    gpubuf_timeline *awaited_streams[MOST_AWAITED_STREAMS];
    uint32_t last_context_index; /* who last made a copy, and whose cache gets the memory back */
    uint32_t *roles; /* by device; see loops/roles.h. Protected by that device's watch */
    size_t place_count;
    struct copy *whole[]; /* by place */
};

/* A small read must not queue behind a large prefetch, so downloads have two streams. */
enum route {
    UPLOAD,
    DOWNLOAD_NOW,
    DOWNLOAD_IN_BACKGROUND,
    ROUTES
};

#define NOT_WAITING UINT64_MAX

/* How the call that a context is making may wait, and how far it has got. */
struct waiter {
    bool thread_holds_action; /* it then goes ahead of all that wait, and waits for no action */
    bool may_wait;            /* for other actions to end */
    uint64_t arrival;         /* its position among all that wait, or NOT_WAITING */

    /* See memory_queue.h. Protected by the lock of the device in question. */
    struct device *queued_on; /* or NULL */
    struct waiter *next;
    pthread_cond_t wake;
    const struct device *attempted_on;
    uint64_t changes_seen; /* of that device: those before its last attempt, and its own since */
    size_t block_bytes_seen;
    unsigned retries;
};

/* What has been spilled for one request so far; see neighbours.h. */
struct spill_progress {
    size_t wanted, bytes, victims;
    uintptr_t last_end; /* the address just past the last victim */
};

/* What the flow knows of a context. Only its present user touches it. */
struct context {
    gpubuf_lane *lane;
    struct hold *spare_holds;
    uint64_t now;           /* its clock for last_use */
    gpubuf_fence_set waits; /* what the task being prepared must follow */
    struct waiter waiter;
    bool is_watched;  /* its actions tell the watch of themselves */
    bool is_last_try; /* it can make no more room for the copy that it is allocating */
    /* Room for a block is made in many calls. They are for one block until more memory is used. */
    struct spill_progress block_progress;
    size_t used_after_spill;

    /* Only for the context of guess.h. */
    bool guesses;
    bool never_blocks; /* it leaves undone what could block... */
    bool would_block;  /* ...and then says so here */
    size_t slot_bytes; /* the least that its next device copy takes */

    /* By device, then route; see streams.h. Protected by that device's streams_lock. */
    struct transfer_stream *streams[];
};

enum counter {
    BYTES_TO_DEVICE,
    BYTES_TO_HOST,
    BYTES_BETWEEN_DEVICES,
    BYTES_PREFETCHED,
    SPILLS,
    BYTES_SPILLED,
    BYTES_FETCHED_AHEAD,
    BYTES_FETCHED_AHEAD_USED,
    BYTES_FETCHED_AHEAD_WASTED,
    COUNTERS
};

/* See headroom.h. Threads may race on these, which at worst costs a spill or a driver call. */
struct headroom {
    atomic_size_t wanted;          /* bytes to leave free; zero until measured */
    atomic_size_t measure_above;   /* resident bytes past which `wanted` may be out of date */
    atomic_size_t used_when_taken; /* by copies and blocks, when a request last took it; or zero */
};

struct device {
    atomic_uint_least64_t counters[COUNTERS];
    atomic_size_t capacity;         /* the lesser of its limit and its size; zero until needed */
    atomic_size_t resident;         /* bytes of copies */
    atomic_uint_least64_t searches; /* for a victim, so far */
    atomic_bool is_used;            /* a context has been made on it */
    atomic_bool has_had_windows;
    struct headroom headroom;
    _Atomic(struct watch *) watch;     /* see watch.h */
    atomic_bool is_watched;            /* changed under the watch's lock */
    atomic_uint_least64_t guess_round; /* likewise; see guess.h */

    mutex lock;        /* protects the LRU queue, and the memory queue below it */
    struct copy **lru; /* a priority queue, least lru_key first */
    size_t lru_count, lru_capacity;
    size_t spillable_count; /* in the queue or set aside; `lru` has room for all */
    size_t set_aside_bytes[OBSTACLES];
    LIST_HEAD(, copy) kept_by_actions;
    struct region_index by_address; /* see neighbours.h */
    bool orders_by_address;

    struct waiter *waiters;
    atomic_size_t waiter_count; /* may be read without the lock */
    atomic_size_t busy_count;   /* see memory_work_begin */
    uint64_t changes;

    mutex streams_lock;              /* protects the ring, and every context's slots for it */
    struct transfer_stream *streams; /* a ring */
};

struct flow {
    const gpubuf_services *services;
    const gpubuf_strategy_stack *strategy;
    uint32_t layer;
    gpubuf_strategy_info info;
    const gpubuf_value *headroom_setting;
    bool learns_loops;
    struct device *devices;
    atomic_uint_least64_t epoch; /* keeps the contexts' clocks in step; see lru_tick */
    atomic_uint_least64_t arrivals;

    mutex host_lock; /* protects these lists of host copies; see host_copies.h and unfreed.h */
    struct copy_list maybe_stale, unfreed;
    size_t maybe_stale_count;

    atomic_uint_least64_t orphanings; /* how often a thread has ended with an action open */
    mutex hold_sleepers_lock;
    LIST_HEAD(, hold_sleeper) hold_sleepers;
};

static inline size_t place_index(int place)
{
    return (size_t)((ptrdiff_t)place - GPUBUF_HOST);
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

static inline struct box box_of_all(const struct buffer *buffer)
{
    return (struct box){all_of(buffer), 1, 0};
}

/* The fast path in action.c looks at none of these. Call this after changing any. */
static inline void choose_path(struct buffer *buffer)
{
    assert_locked(&buffer->lock);
    buffer->slow_path_only = buffer->device_window_count || buffer->fix_count ||
                             buffer->unpublished || buffer->undone_fixes || buffer->transfers ||
                             !use_index_is_empty(&buffer->indexed_holds) ||
                             !use_index_is_empty(&buffer->queued_holds) || buffer->abandoned ||
                             buffer->set_aside_count || buffer->kept_others_waiting;
}

/* Gives the waiter its position, unless it has one. It keeps that until its call returns. */
static inline void waiter_arrive(struct flow *flow, struct waiter *waiter)
{
    if (waiter->arrival == NOT_WAITING) {
        waiter->arrival = flow->arrivals++;
    }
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
