/**
 * @file
 * What both plugin ABIs share: the head of a table, options, fences and the core's services.
 *
 * A plugin is a shared object that exports one entry and imports nothing from the core. Tables
 * only ever grow at their end, by optional operations, and begin with how much of them their maker
 * knew. Structures that the core makes may grow at their end too. Those that a plugin makes keep
 * their size for good: zero their reserved fields.
 *
 * Operations are called from many threads at once, unless their text says otherwise. One that
 * fails words the cause with gpubuf_services::fail, and leaves its outputs alone.
 */
#ifndef GPUBUF_PLUGIN_H
#define GPUBUF_PLUGIN_H

#include <gpubuf/types.h>

/** Changes only if tables built for it can no longer be loaded. */
#define GPUBUF_ABI_MAJOR 1

/** The most plugins in one stack. */
#define GPUBUF_MAX_LAYERS 8

/** How an option's text is read, and which fields of gpubuf_value it fills. */
typedef enum gpubuf_option_type {
    GPUBUF_OPTION_BOOL = 1,    /**< yes, on, true, 1 or their opposites: `number` is 1 or 0. */
    GPUBUF_OPTION_COUNT = 2,   /**< A whole number, not negative: `number`. */
    GPUBUF_OPTION_BYTES = 3,   /**< A size such as 512MiB: `number`. */
    GPUBUF_OPTION_LIMIT = 4,   /**< A size or a percentage: `number` or `fraction`. */
    GPUBUF_OPTION_KEYWORD = 5, /**< One of `keywords`, and nothing else. */
    GPUBUF_OPTION_TEXT = 6,    /**< Anything: `text`. */
    GPUBUF_OPTION_PLUGIN = 7,  /**< A plugin's name or path: `text`. */
    GPUBUF_OPTION_OUTPUT = 8,  /**< A file to write, which a ./gpubuf.ini may not set: `text`. */
} gpubuf_option_type;

/** One key of the plugin's section of gpubuf.ini. A row with a NULL key ends the list. */
typedef struct gpubuf_option {
    const char *key;           /**< In lower case. */
    gpubuf_option_type type;   /**< How its value is read. */
    const char *default_value; /**< As a user would write it. Required. */
    const char *help;          /**< One sentence. Required. */
    const char *keywords;      /**< NULL, or words accepted besides the type's own: "auto|none". */
    const void *reserved[2];   /**< NULL. */
} gpubuf_option;

/** An option's value, checked against its row. It lasts as long as the runtime. */
typedef struct gpubuf_value {
    const char *text;   /**< The canonical spelling. */
    const char *origin; /**< Where it was set, for messages: "gpubuf.ini:12". */
    uint64_t number;    /**< See gpubuf_option_type. */
    double fraction;    /**< A percentage over 100; zero if the value is not one. */
    int keyword;        /**< Its position among the row's `keywords`, or -1 if it is not one. */
} gpubuf_value;

/** A stream with a count of the work queued on it. The core's; valid until the runtime ends. */
typedef struct gpubuf_timeline gpubuf_timeline;

/** A point on a timeline: all work up to `ticket`. With a NULL timeline, it is always done. */
typedef struct gpubuf_fence {
    gpubuf_timeline *timeline; /**< The stream. */
    uint64_t ticket;           /**< A later point on the same timeline has a higher one. */
} gpubuf_fence;

/**
 * The latest fence of each of some timelines. All zero is empty, and assignment moves a set.
 * Change it with gpubuf_services::fences_add and fences_clear; an empty set may also be given one
 * fence directly, in `one`, with `count` 1.
 */
typedef struct gpubuf_fence_set {
    uint32_t count;     /**< How many fences. */
    uint32_t capacity;  /**< Zero while nothing is allocated and `one` is in use. */
    gpubuf_fence one;   /**< See `capacity`. */
    gpubuf_fence *many; /**< See `capacity`. */
} gpubuf_fence_set;

/** The set's `count` fences. */
static inline const gpubuf_fence *gpubuf_fences(const gpubuf_fence_set *set)
{
    return set->capacity ? set->many : &set->one;
}

/** A stream, and the device that it belongs to. */
typedef struct gpubuf_queue {
    gpubuf_stream stream; /**< NULL is the legacy stream. */
    int device;           /**< Its number. */
} gpubuf_queue;

/** What a gpubuf_note tells of. Ignore kinds that you do not know. */
typedef enum gpubuf_note_kind {
    GPUBUF_NOTE_COPY = 1,            /**< `bytes` were queued from `other_place` to `place`. */
    GPUBUF_NOTE_STREAM_WAIT = 2,     /**< A stream of `place` now waits for one of `other_place`. */
    GPUBUF_NOTE_HOST_WAIT_BEGIN = 3, /**< This thread starts to wait for a stream of `place`. */
    GPUBUF_NOTE_HOST_WAIT_END = 4,   /**< It has finished waiting. */
    GPUBUF_NOTE_SPILL = 5,           /**< A copy of `bytes` was evicted from `place`. */
    GPUBUF_NOTE_RESERVED = 6,        /**< `bytes` of `place` are now taken from the driver. */
    GPUBUF_NOTE_RESIDENT = 7,        /**< Buffers now occupy `bytes` of `place`. */
    GPUBUF_NOTE_FETCHED_AHEAD = 8,   /**< The copy of `bytes` to `place` just noted was a guess. */
    GPUBUF_NOTE_FETCH_USED = 9,      /**< An action has used `bytes` that were fetched ahead. */
    GPUBUF_NOTE_FETCH_WASTED = 10,   /**< So many were spilled, freed or overwritten unused. */
} gpubuf_note_kind;

/** Something that happened off the fast path, for flows that observe. */
typedef struct gpubuf_note {
    gpubuf_note_kind kind; /**< What happened. */
    int place;             /**< A device's number, or GPUBUF_HOST. */
    int other_place;       /**< See the kind. */
    size_t bytes;          /**< See the kind. */
    const char *label;     /**< The buffer's label, or NULL. */
} gpubuf_note;

struct gpubuf_lane;
typedef struct gpubuf_services gpubuf_services;
typedef struct gpubuf_strategy_stack gpubuf_strategy_stack;
typedef struct gpubuf_flow_stack gpubuf_flow_stack;

/** What the core does for one plugin instance. Valid from its `init` until its `fini` returns. */
struct gpubuf_services {
    uint32_t size;  /**< Of the table that the core knows. */
    uint32_t layer; /**< The plugin's position in its stack, from 0 at the bottom. */
    /** For a strategy, its upstream (NULL at the bottom). For a flow, the whole strategy stack. */
    const gpubuf_strategy_stack *strategy;
    const gpubuf_flow_stack *flow; /**< A flow's upstream, or NULL. */
    gpubuf_events *events;         /**< The core's event pool. */

    /** Sets this thread's last error and returns `status`. Arguments may quote last_error(). */
    gpubuf_status (*fail)(gpubuf_status status, const char *format, ...)
        __attribute__((format(printf, 2, 3)));
    /** This thread's last error. */
    const char *(*last_error)(void);
    /** Sends one line to the logger. */
    void (*log)(const gpubuf_services *services, gpubuf_log_level level, const char *format, ...)
        __attribute__((format(printf, 3, 4)));
    /** The value of one of the plugin's own options; NULL if it declared no such key. */
    const gpubuf_value *(*option)(const gpubuf_services *services, const char *key);
    /** The configured limit of a device or GPUBUF_HOST, or SIZE_MAX. Not in a strategy's init. */
    size_t (*limit)(const gpubuf_services *services, int place);
    /** The bytes of live gpubuf_malloc() blocks at a place. Not in a strategy's init. */
    size_t (*allocated)(const gpubuf_services *services, int place);
    /** The number of the configured device. Not in a strategy's init. */
    int (*default_device)(const gpubuf_services *services);
    /** Passes a note to the flows that observe. Nearly free when none does. */
    void (*note)(const gpubuf_services *services, const gpubuf_note *note);
    /** Whether this thread has an open action, and so must not wait for another's to end. */
    bool (*thread_holds_action)(const gpubuf_services *services);

    /** Makes a timeline with a new non-blocking stream. Not in a strategy's init. */
    gpubuf_status (*timeline_create)(const gpubuf_services *services, int device,
                                     gpubuf_timeline **out);
    /** Gives a timeline up. Work on it may be pending, and its fences stay valid. */
    void (*timeline_retire)(gpubuf_timeline *timeline);
    /** Its stream and device. */
    gpubuf_queue (*timeline_queue)(const gpubuf_timeline *timeline);
    /** A fence for all that is queued so far, with no driver call. For its user; NULL works. */
    gpubuf_fence (*timeline_advance)(gpubuf_timeline *timeline);
    /** timeline_advance for any thread, and for a timeline that may be retired or capturing. */
    gpubuf_fence (*timeline_mark)(gpubuf_timeline *timeline);
    /** Makes the timeline's stream wait for the fence, if it need. NULL: fence_wait. Its user's. */
    gpubuf_status (*timeline_wait)(gpubuf_timeline *timeline, gpubuf_fence fence);
    /** Whether timeline_wait would have nothing to do. No driver call. For its user; NULL works. */
    bool (*timeline_follows)(const gpubuf_timeline *timeline, gpubuf_fence fence);

    /**
     * Records the fence's event now, so that a later wait for it includes no unrelated work, and
     * does not need its stream. GPUBUF_ERROR_CAPTURING while that stream's owner captures a graph.
     */
    gpubuf_status (*fence_record)(gpubuf_fence fence);
    /** Whether the fence is already known to be done. No driver call. */
    bool (*fence_is_done)(gpubuf_fence fence);
    /**
     * Whether it is done, asking the driver if need be, without blocking. On the legacy stream it
     * may say no until the fence is recorded, since that makes blocking streams wait for each
     * other.
     */
    bool (*fence_poll)(gpubuf_fence fence);
    /**
     * Blocks until it is done. After GPUBUF_ERROR_DEVICE_FAULT, its work will never run. After any
     * other failure it may still run: keep its memory out of use, and wait again another time.
     */
    gpubuf_status (*fence_wait)(gpubuf_fence fence);
    /** Adds a fence, dropping those known to be done. If malloc fails it may block, but loses none.
     */
    void (*fences_add)(gpubuf_fence_set *set, gpubuf_fence fence);
    /** Empties a set and frees its memory. */
    void (*fences_clear)(gpubuf_fence_set *set);

    /**
     * Until the next call, a device's memory is refused as GPUBUF_ERROR_OUT_OF_MEMORY, where the
     * limits apply, if taking it would leave less than `bytes` free. The flow that sets it lowers
     * it again when it can make no more room.
     */
    void (*set_headroom)(const gpubuf_services *services, int device, size_t bytes);
    /** What set_headroom was last given; zero at first, and for GPUBUF_HOST. No driver call. */
    size_t (*headroom)(const gpubuf_services *services, int place);
    /**
     * Whether the thread that opened the lane's tasks has ended. They may never end, so whatever
     * would wait for one fails as GPUBUF_ERROR_BUSY. Takes no lock.
     */
    bool (*lane_is_orphaned)(const struct gpubuf_lane *lane);
    /** fence_poll that records the fence on any stream, and reports a failure. */
    gpubuf_status (*fence_query)(gpubuf_fence fence, bool *done);
    /** The bytes taken from the driver at a place, in use or cached. Not in a strategy's init. */
    size_t (*reserved)(const gpubuf_services *services, int place);
    /**
     * Called with true before a thread's attempt at memory that it would wait for, and with false
     * when it has done. In between, gpubuf_free() is slower, and calls gpubuf_flow::block_freed.
     */
    void (*await_frees)(bool begins);
};

/** The head of every plugin's table. `init`, `fini` and `stats` are never inherited. */
typedef struct gpubuf_plugin {
    uint32_t abi_major; /**< GPUBUF_ABI_MAJOR. */
    uint32_t size;      /**< Of the whole table. Operations past it count as NULL. */
    uint64_t flags;     /**< GPUBUF_STRATEGY_ or GPUBUF_FLOW_ flags. */
    const char *name;   /**< In lower case; also its section in gpubuf.ini. */
    const char *help;   /**< One sentence. */
    /**
     * NULL, or the plugin of the same kind that it stacks on by default. It then inherits each
     * operation that it leaves NULL, and has an `upstream` key by which the user picks another.
     */
    const char *upstream;
    const gpubuf_option *options; /**< NULL, or its keys. */
    /**
     * Makes an instance, after its upstream's; `*self` is passed to its operations. If this is
     * NULL, `self` is the services table. GPUBUF_ERROR_NO_DEVICE from the bottom strategy, and
     * nothing else, triggers the fallback.
     */
    gpubuf_status (*init)(const gpubuf_services *services, void **self);
    /** Ends the instance, before its upstream's. May be NULL. */
    void (*fini)(void *self);
    /** Shows `visit` each of its own counters for one device or GPUBUF_HOST. May be NULL. */
    void (*stats)(void *self, int place, gpubuf_stat_visitor *visit, void *user);
    const void *reserved[4]; /**< NULL. */
} gpubuf_plugin;

/** An operation's position in its table, and so that of its owner in a stack's `owners`. */
#define GPUBUF_SLOT(table, operation)                                                              \
    ((offsetof(table, operation) - sizeof(gpubuf_plugin)) / sizeof(void (*)(void)))

#endif
