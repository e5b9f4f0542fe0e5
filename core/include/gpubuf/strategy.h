/**
 * @file
 * The MemoryStrategy ABI: where bytes live, and how they move.
 *
 * A strategy never calls upward: when it is out of memory it says so, and the flow makes room and
 * asks again. It leaves the thread's current CUDA context as it found it, except in make_current.
 * A `place` is a device's number or GPUBUF_HOST. Sizes here are bytes.
 *
 * The owner of a stream may capture a graph on it without telling gpubuf. stream_wait,
 * stream_synchronize and event_record then return GPUBUF_ERROR_CAPTURING, and leave the capture
 * alone.
 */
#ifndef GPUBUF_STRATEGY_H
#define GPUBUF_STRATEGY_H

#include <gpubuf/plugin.h>

/** Flags of a strategy's gpubuf_plugin. */
enum {
    /**
     * All its memory comes from its upstream, and it passes fences on. The core applies the
     * memory limits beneath the lowest such plugin, or above the whole stack if there is none.
     */
    GPUBUF_STRATEGY_RELAYS = 1,
    /**
     * Its `free` honours pending fences. Without this flag or the one above, the core waits for
     * them before memory that it meters is freed, so a simple strategy may ignore fences.
     */
    GPUBUF_STRATEGY_KEEPS_FENCES = 2,
};

/** Bits of gpubuf_block::access. A block with both of the first two is one copy, never spilled. */
enum {
    GPUBUF_BLOCK_HOST = 1,     /**< The CPU can address it. */
    GPUBUF_BLOCK_DEVICE = 2,   /**< Kernels can address it. */
    GPUBUF_BLOCK_PAGEABLE = 4, /**< It is not page-locked, so it moves as GPUBUF_MOVE_PAGEABLE. */
};

/** Flags of a gpubuf_request. A strategy may ignore them. */
enum {
    /**
     * Fail with GPUBUF_ERROR_OUT_OF_MEMORY rather than block for the GPU or for another thread. The
     * block may still come with fences. See gpubuf_strategy_info::avoids_waits.
     */
    GPUBUF_REQUEST_NO_WAIT = 1,
    /**
     * The caller can make no more room. If cached memory would serve but its stream is being
     * captured, fail with GPUBUF_ERROR_CAPTURING and not with GPUBUF_ERROR_OUT_OF_MEMORY.
     */
    GPUBUF_REQUEST_LAST_TRY = 2,
};

/** What `alloc` is asked for. */
typedef struct gpubuf_request {
    size_t bytes; /**< Zero succeeds, with any pointer that `free` accepts. */
    int place;    /**< Where. */
    /** A small number for the calling context, to key caches by. Only a hint: it is not unique. */
    uint32_t lane;
    /** The stream that will use the block, to which its own fences cost nothing; or NULL. */
    gpubuf_timeline *timeline;
    union {
        uint64_t reserved[2]; /**< Zero, but for `flags`. */
        uint64_t flags;       /**< GPUBUF_REQUEST_ flags. */
    };
} gpubuf_request;

/** Memory that `alloc` gave. `free` gets a copy of it, unchanged. This structure never grows. */
typedef struct gpubuf_block {
    void *pointer;   /**< A multiple of GPUBUF_ALIGNMENT. */
    size_t bytes;    /**< As requested. */
    void *cookie;    /**< The strategy's own. */
    int place;       /**< As requested. */
    uint32_t access; /**< GPUBUF_BLOCK_ bits. */
} gpubuf_block;

/** One copy of `rows` runs of `bytes`. This structure never grows. */
typedef struct gpubuf_move {
    void *to;          /**< The first byte written. */
    const void *from;  /**< The first byte read. Never overlaps what is written. */
    size_t bytes;      /**< In each row; not zero. */
    size_t rows;       /**< At least 1. */
    size_t to_pitch;   /**< From row to row, at least `bytes`; meaningless for one row. */
    size_t from_pitch; /**< Likewise. */
} gpubuf_move;

/** Flags of set_data and copy_to_host. */
enum {
    /**
     * The host memory is pageable, and may be touched only inside the call: an upload has read
     * it, and a download has filled it, by the time the call returns.
     */
    GPUBUF_MOVE_PAGEABLE = 1,
};

/** What `describe` tells. The caller zeroes it and sets `size`. */
typedef struct gpubuf_strategy_info {
    uint32_t size;           /**< Of the structure that the caller knows. */
    gpubuf_memory_kind kind; /**< With GPUBUF_MEMORY_HOST there are no streams, events or fences. */
    int device_count;        /**< At least 1. */
    int driver_version;      /**< As CUDA writes it, such as 13000; zero without a driver. */
    /** Its `free` does not wait for the GPU, and its `alloc` honours GPUBUF_REQUEST_NO_WAIT. */
    bool avoids_waits;
} gpubuf_strategy_info;

/** What `describe_place` tells. The caller zeroes it and sets `size`. */
typedef struct gpubuf_place_info {
    uint32_t size;      /**< Of the structure that the caller knows. */
    char name[124];     /**< Such as "NVIDIA H200". */
    size_t total_bytes; /**< What a limit's percentage is of. */
    size_t free_bytes;  /**< At this moment. */
    size_t granularity; /**< Of reserve, map and unmap; zero where they cannot be used. */
} gpubuf_place_info;

/** The identity of a stream handle that means another stream in each thread. */
#define GPUBUF_STREAM_ID_PER_THREAD UINT64_MAX

/**
 * A strategy's table. A whole stack needs alloc, free, describe and describe_place; unless its
 * kind is GPUBUF_MEMORY_HOST it also needs every operation not marked optional. Defining `alloc`
 * requires `free`, and ends the inheritance of reserve, unreserve, map and unmap.
 */
typedef struct gpubuf_strategy {
    gpubuf_plugin plugin; /**< The common head. */

    /**
     * Fills in every field of `out`, or fails with GPUBUF_ERROR_OUT_OF_MEMORY. If it reuses
     * bytes on which work may be pending, it adds their fences to `pending`, which comes empty;
     * the caller orders itself after them and clears the set.
     */
    gpubuf_status (*alloc)(void *self, const gpubuf_request *request, gpubuf_block *out,
                           gpubuf_fence_set *pending);
    /** Takes a block back, with the fences that may still be pending on it. It cannot fail. */
    void (*free)(void *self, const gpubuf_block *block, uint32_t lane, const gpubuf_fence *fences,
                 size_t count);
    /** Optional. Gives back what it caches at `place`, then has its upstream do so. May block. */
    void (*trim)(void *self, int place);

    /** Tells of the strategy as a whole. */
    gpubuf_status (*describe)(void *self, gpubuf_strategy_info *info);
    /** Tells of one device, or of the host, without starting a device that is not in use. */
    gpubuf_status (*describe_place)(void *self, int place, gpubuf_place_info *info);

    /** Optional, with the next three. Reserves addresses, at a multiple of the granularity. */
    gpubuf_status (*reserve)(void *self, int place, size_t bytes, gpubuf_block *out);
    /** Gives back a reservation in which nothing is mapped. */
    void (*unreserve)(void *self, const gpubuf_block *reservation);
    /**
     * Backs reserved addresses with memory, all or nothing, in pieces of `chunk_bytes`. That is a
     * multiple of the granularity, and divides `bytes`.
     */
    gpubuf_status (*map)(void *self, int place, void *address, size_t bytes, size_t chunk_bytes);
    /** Frees adjacent whole pieces, at once: no work may be pending on them. */
    void (*unmap)(void *self, int place, void *address, size_t bytes);

    /** Queues moves from the host to the queue's device. `flags` are GPUBUF_MOVE_ flags. */
    gpubuf_status (*set_data)(void *self, gpubuf_queue queue, const gpubuf_move *moves,
                              size_t count, uint32_t flags);
    /** Queues moves from the queue's device to the host. */
    gpubuf_status (*copy_to_host)(void *self, gpubuf_queue queue, const gpubuf_move *moves,
                                  size_t count, uint32_t flags);
    /** Queues moves to the queue's device from `from_device`: itself, or one that can_peer. */
    gpubuf_status (*copy_device)(void *self, gpubuf_queue queue, int from_device,
                                 const gpubuf_move *moves, size_t count);
    /**
     * Queues filling each move's destination with a pattern whose size divides its `bytes`; `from`
     * is ignored. `pattern` is host memory that is not touched after the call returns.
     */
    gpubuf_status (*fill)(void *self, gpubuf_queue queue, const gpubuf_move *moves, size_t count,
                          const void *pattern, size_t pattern_bytes);
    /** Optional. Queues migrating the managed pages of each move's destination to `place`. */
    gpubuf_status (*prefetch)(void *self, gpubuf_queue queue, int place, const gpubuf_move *moves,
                              size_t count);
    /** Optional. Whether copy_device can bring bytes to `device` directly from `from_device`. */
    bool (*can_peer)(void *self, int device, int from_device);

    /** Makes the device current in this thread. */
    gpubuf_status (*make_current)(void *self, int device);
    /** Makes a stream that does not synchronize with the legacy one. */
    gpubuf_status (*stream_create)(void *self, int device, gpubuf_stream *out);
    /** Destroys a stream. */
    void (*stream_destroy)(void *self, gpubuf_queue queue);
    /**
     * A number that no other stream of the device ever has, or GPUBUF_STREAM_ID_PER_THREAD. A
     * stream of another device is GPUBUF_ERROR_INVALID.
     */
    gpubuf_status (*stream_identify)(void *self, gpubuf_queue queue, uint64_t *out);
    /** Makes the stream wait for the event's latest record, which may be of another device. */
    gpubuf_status (*stream_wait)(void *self, gpubuf_queue queue, gpubuf_event event);
    /** Blocks until the stream is idle. */
    gpubuf_status (*stream_synchronize)(void *self, gpubuf_queue queue);
    /** Makes an event without timing. */
    gpubuf_status (*event_create)(void *self, int device, gpubuf_event *out);
    /** Destroys an event, pending or not. */
    void (*event_destroy)(void *self, int device, gpubuf_event event);
    /** Records an event of the queue's device. */
    gpubuf_status (*event_record)(void *self, gpubuf_queue queue, gpubuf_event event);
    /** Says whether the event's latest record has been reached. */
    gpubuf_status (*event_query)(void *self, int device, gpubuf_event event, bool *done);
    /** Blocks until it has. */
    gpubuf_status (*event_synchronize)(void *self, int device, gpubuf_event event);

    /**
     * Optional. Page-locking takes a device's context, so a strategy may put it off until some
     * device is used. After this call it must not: the program is about to get host memory that it
     * may pass to the driver itself.
     */
    gpubuf_status (*start_page_locking)(void *self);

    /**
     * Optional. Queues a call of `function`, which may be on any thread and must not use the
     * driver. The stream's later work waits until it returns.
     */
    gpubuf_status (*stream_call)(void *self, gpubuf_queue queue, void (*function)(void *user),
                                 void *user);
    /**
     * Optional. Says whether the device's default streams, the legacy one and this thread's, are
     * idle. GPUBUF_ERROR_UNSUPPORTED if the queue's stream synchronizes with the legacy one.
     */
    gpubuf_status (*query_default_streams)(void *self, gpubuf_queue queue, bool *idle);

    /**
     * Optional. Lengthens a block where it is, and sets its `bytes`; or returns false and changes
     * nothing. `pending` is as for `alloc`, of the new bytes. A strategy that defines `alloc` or
     * `free` does not inherit this.
     */
    bool (*extend)(void *self, gpubuf_block *block, size_t bytes, gpubuf_fence_set *pending);
} gpubuf_strategy;

/** Stacked strategies, flattened: each operation with the instance that defines it. */
struct gpubuf_strategy_stack {
    void *const *owners; /**< The `self` of each operation, by GPUBUF_SLOT. */
    gpubuf_strategy ops; /**< `ops.plugin.size` says how many the core knows. */
};

/** Calls one operation of a stack: `GPUBUF_STRATEGY_CALL(services->strategy, trim, place)`. */
#define GPUBUF_STRATEGY_CALL(stack, operation, ...)                                                \
    ((stack)->ops.operation((stack)->owners[GPUBUF_SLOT(gpubuf_strategy, operation)], __VA_ARGS__))

/** The one function that a strategy plugin defines and exports. The table is constant. */
GPUBUF_API const gpubuf_strategy *gpubuf_strategy_entry(void);

#endif
