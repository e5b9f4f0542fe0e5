/*
 * The allocator behind the hooks: gpubuf_malloc() for streams that a framework owns.
 *
 * A *lasting* stream is never destroyed: the legacy one, or one given with the flag
 * GPUBUF_HOOKS_STREAM_LASTS. Its blocks go straight to gpubuf_malloc() and gpubuf_free(). Any other
 * stream may be destroyed at any time, and passing a dead handle to the driver can crash. It is
 * known to be alive only during a call that allocates on it or records it, and a free is no such
 * call. So its freed blocks are *held back*: they go to the pool only when the work on them can be
 * waited for.
 *
 *   live ──free──┬─ its streams are sure to be alive ──────────────────────────────> the pool
 *                ├─> awaiting one stream ── the next such call on it ──────────────> the pool
 *                │         │ (another stream gets the handle, or memory is short)
 *                │         v
 *                └─> awaiting the device ── a wait for all the device's streams ───> the pool
 *
 * A block's *owner* is the stream that allocated it, and its *users* are the other streams that
 * were recorded for it.
 *
 *   hooks.c      opening, and the warm paths       streams.c    streams, and their contexts
 *   allocate.c   every other allocation            held_back.c  every other free, and reclaiming
 *   pools.c      private pools and captures        table.h      the live blocks, by address
 *   users.c      recording streams                 torch.cpp, cupy.c, unannounced.c  frameworks
 */
#ifndef INTEROP_HOOKS_STATE_H
#define INTEROP_HOOKS_STATE_H

#include "common/lock.h"
#include "common/try.h"
#include "interop/common/error.h"

#include <gpubuf/gpubuf.h>
#include <gpubuf/hooks.h>

/* The order of locks: the highest is taken first. */
enum {
    RANK_STATE,        /* hooks.lock: held across no call into gpubuf or the driver */
    RANK_RECLAIMING,   /* hooks.reclaiming: held while freeing, but not while waiting */
    RANK_HANDING_OVER, /* held_back.c's read-write lock: held while freeing, and never twice */
    RANK_CAPTURE,      /* one pool's: held while allocating, so reclaiming only tries it */
    RANK_OPENING,
};

/* One particular stream: CUDA may give its handle, and so its `struct stream`, to a later one. */
struct stream_ref {
    struct stream *stream;
    uint64_t id;
};

struct block {
    struct block *next; /* in its bucket, among its slot's spares, or where it is held back */
    void *pointer;
    void *tag;
    size_t bytes;
    /* The slot that made it, if a gpubuf_free() there is all that freeing takes; otherwise NULL. */
    struct slot *slot;
    struct stream_ref owner;

    struct stream_ref *users;
    size_t user_count;
    bool has_unknown_user; /* only a wait for the device includes all of its work */
    bool spans_devices;    /* that wait must be for every device */
    bool streams_outlive;  /* GPUBUF_HOOKS_STREAMS_OUTLIVE_BLOCK */
    bool may_stay;         /* freed by deallocate_for_reuse() */
    gpubuf_hooks_pool *pool;
    uint64_t capture;      /* the pool's number for the capture that made it, or zero */
    uint64_t held_back_at; /* a value of hooks.hold_backs */
};

/* The newest first. */
struct held_blocks {
    struct block *first;
    size_t count, bytes;
};

/* A context serves one thread at a time. A thread that finds all of a stream's slots in use makes
   another, since the first thread may be waiting for the GPU. */
struct slot {
    atomic_bool in_use; /* whoever sets it has the next three */
    gpubuf_context *context;
    uint64_t stream_id;   /* that `context` is on */
    struct block *spares; /* of a lasting stream: records that need only a pointer, size and tag */
    struct slot *_Atomic next;
};

/* Never freed. CUDA reuses handles, so there are about as many as ever lived at once. */
struct stream {
    gpubuf_stream handle; /* NULL for the legacy stream */
    int device;
    bool lasts;
    struct stream *next; /* in its bucket */
    struct slot slot;    /* the first */
    const void *thread;  /* for the per-thread handle: an address of the thread's own */

    /* Protected by hooks.lock. */
    uint64_t id;            /* of the latest stream seen with this handle; zero if it lasts */
    uint64_t thread_serial; /* for the per-thread handle: whose stream that is */
    struct held_blocks awaiting;
};

struct device {
    /* Protected by hooks.lock. */
    struct held_blocks awaiting;
    gpubuf_hooks_pool *released_pools;
    size_t released_bytes; /* at most, in those that have not been waited for */

    atomic_size_t cupy_bytes, cupy_limit;
};

enum {
    STREAM_BUCKET_BITS = 8, /* PyTorch has up to about 200 streams for each device */
    STREAM_BUCKETS = 1 << STREAM_BUCKET_BITS
};

/* Never destroyed, since frameworks free their last tensors while the process exits. */
extern struct hooks {
    atomic_bool is_open; /* false again in a forked child, which may find the locks taken */
    word_lock lock;      /* protects the next four, and what the structures above say */
    unsigned shift;      /* these three are table.h's */
    struct block **buckets;
    ptrdiff_t room; /* for more blocks, before it should grow */
    uint64_t hold_backs;

    gpubuf_runtime *runtime;
    int device_count;
    struct device *devices;
    mutex reclaiming; /* protects `host` */
    gpubuf_context *host;

    /* Added to under `lock`, and read without it. */
    struct stream *_Atomic lasting_streams[STREAM_BUCKETS];
    struct stream *_Atomic other_streams[STREAM_BUCKETS];
} hooks __attribute__((visibility("hidden")));

/* Without waiting, any failure only means that the request should be made again, with waiting. */
enum waiting {
    WAITING_IF_NEEDED,
    WITHOUT_WAITING
};

/* gpubuf_hooks_allocate() for good arguments, with no pool. */
gpubuf_status allocate_without_waiting(const gpubuf_hooks_request *request, void **out);

/*
 * gpubuf_hooks_free() that gives the tag of a block, if there is one. But the thread's own
 * per-thread stream keeps the block for reuse, as any other that may die does. That saves an event,
 * and what it keeps may outlast the thread.
 */
gpubuf_status deallocate_for_reuse(void *pointer, void **tag);

/* Opens the runtime if this is the first call. */
gpubuf_status hooks_enter(void);

/* hooks_enter, for a device that must exist. */
gpubuf_status hooks_enter_device(int device);

static inline gpubuf_status fail_malloc(void)
{
    (void)fail(GPUBUF_ERROR_SYSTEM, "no host memory for the hooks' own records");
    return GPUBUF_ERROR_SYSTEM;
}

static inline gpubuf_status check_given(const void *pointer, const char *what)
{
    if (!pointer) {
        (void)fail(GPUBUF_ERROR_INVALID, "%s is NULL", what);
        return GPUBUF_ERROR_INVALID;
    }
    return GPUBUF_OK;
}

/* Zero if that overflows. */
static inline size_t aligned_size(size_t bytes)
{
    return (bytes + GPUBUF_HOOKS_ALIGNMENT - 1) & ~(size_t)(GPUBUF_HOOKS_ALIGNMENT - 1);
}

/* Fibonacci hashing: 2^64 over the golden ratio spreads aligned addresses evenly. */
static inline uint64_t hash_of(uintptr_t address)
{
    return address * UINT64_C(0x9E3779B97F4A7C15);
}

#endif
