/**
 * @file
 * The FlowController ABI: when bytes move, and who waits.
 *
 * The core checks every argument and turns elements into bytes before a flow sees them. It owns
 * the structures below; a flow changes only the fields marked "out" and its own `state` entry, at
 * gpubuf_services::layer. A stacked flow that defines an operation calls its upstream's itself.
 * Copying in and out, filling and the address calls reach a flow as actions too. An acquired
 * address is a fix, which the core undoes.
 */
#ifndef GPUBUF_FLOW_H
#define GPUBUF_FLOW_H

#include <gpubuf/action.h>
#include <gpubuf/buffer.h>
#include <gpubuf/strategy.h>

/** Flags of a flow's gpubuf_plugin. */
enum {
    /** Asks the core to keep many more released handles, with their labels, to catch their use. */
    GPUBUF_FLOW_KEEPS_RELEASED_HANDLES = 1,
};

/** `rows` runs of `bytes`, never empty. This structure never grows. */
typedef struct gpubuf_region {
    size_t offset; /**< Of the first byte in its storage. */
    size_t bytes;  /**< In each row. */
    size_t rows;   /**< 1 whenever the region is contiguous. */
    size_t stride; /**< From row to row: above `bytes`, or equal to it for one row. */
} gpubuf_region;

/** The caller's memory, as one side of a storage. This structure never grows. */
typedef struct gpubuf_wrapped {
    void *data;         /**< NULL if there is none. */
    int place;          /**< A device's number, or GPUBUF_HOST. */
    uint32_t flags;     /**< GPUBUF_WRAP_ flags. */
    gpubuf_fence fence; /**< Work that may still be writing it. */
} gpubuf_wrapped;

/** The bytes that a buffer and its views share. Storage of no bytes never reaches a flow. */
typedef struct gpubuf_storage {
    void *state[GPUBUF_MAX_LAYERS]; /**< Each flow's own; NULL at first. */
    size_t bytes;                   /**< Its size, which only `resize` changes. */
    size_t element_size;            /**< Regions are whole elements. */
    const char *label;              /**< The user's text, or "". */
    gpubuf_wrapped wrapped;         /**< Its first contents, if it has any. */
} gpubuf_storage;

/** A context, as a flow sees it. Calls that name it come from one thread at a time. */
typedef struct gpubuf_lane {
    void *state[GPUBUF_MAX_LAYERS]; /**< Each flow's own; NULL at first. */
    /** Its stream; NULL if the CPU does the work. May change while it has no open action. */
    gpubuf_timeline *timeline;
    int place;      /**< A device's number, or GPUBUF_HOST. */
    uint32_t index; /**< For gpubuf_request::lane. */
} gpubuf_lane;

/** Flags of a gpubuf_access. */
enum {
    /**
     * It is the next plane of a box, which begins with the last access that lacks this flag. The
     * planes have one storage, mode and shape, and are a constant stride apart. Their pointers must
     * be a constant distance apart too, with one pitch; if not, the core cancels the task.
     */
    GPUBUF_ACCESS_NEXT_PLANE = 1,
};

/** One operand that is not empty, or one plane of a box. This structure never grows. */
typedef struct gpubuf_access {
    gpubuf_storage *storage; /**< Whose bytes. */
    gpubuf_region region;    /**< Which of them. */
    gpubuf_mode mode;        /**< For what. */
    uint32_t flags;          /**< GPUBUF_ACCESS_ flags. */
    void *pointer;           /**< Out: where the region's first byte is. */
    size_t pitch;            /**< Out: bytes from row to row there, a whole number of elements. */
} gpubuf_access;

/** Flags of a gpubuf_task, beside GPUBUF_ACTION_TRY and GPUBUF_ACTION_COLLECTIVE. */
enum {
    /** For synchronize: only start the transfers, and skip what others hold. Nothing waits. */
    GPUBUF_TASK_PREFETCH = 1 << 16,
    /** The lane is capturing: the task must be nested, make no driver call and publish nothing. */
    GPUBUF_TASK_CAPTURED = 1 << 17,
    /** `fix` follows, so the pointers outlive the task, and must not be replaced by others. */
    GPUBUF_TASK_FIXES = 1 << 18,
    /** Some access has GPUBUF_ACCESS_NEXT_PLANE. */
    GPUBUF_TASK_BOXES = 1 << 22,
};

/** An action, as a flow sees it. Only the core makes one. */
typedef struct gpubuf_task {
    void *state[GPUBUF_MAX_LAYERS]; /**< Each flow's own; unspecified at first. */
    gpubuf_lane *lane;              /**< Where it runs. */
    gpubuf_access *accesses;        /**< What it uses. */
    size_t count;                   /**< How many; may be zero. */
    const char *label;              /**< The user's text, or NULL. */
    uint32_t flags;                 /**< GPUBUF_ACTION_ and GPUBUF_TASK_ flags. */
    /** Out, when it ends: set if it held storage for which `abandon_buffer` returned false. */
    bool held_abandoned;
} gpubuf_task;

/** What the program has yet to give back at gpubuf_close(), besides buffers. */
typedef struct gpubuf_leftovers {
    uint32_t size;   /**< Of the structure that the core knows. */
    size_t contexts; /**< Not counting threads' default ones. */
    size_t blocks;   /**< Of gpubuf_malloc(), not counting default contexts' scratch. */
} gpubuf_leftovers;

/** A flow's table. A whole stack needs every operation not marked optional. */
typedef struct gpubuf_flow {
    gpubuf_plugin plugin; /**< The common head. */

    /** Starts keeping state for a context. */
    gpubuf_status (*attach_context)(void *self, gpubuf_lane *lane);
    /** Stops; the lane has no open task, and its work may be pending. */
    void (*detach_context)(void *self, gpubuf_lane *lane);
    /** Starts keeping state for a buffer. */
    gpubuf_status (*attach_buffer)(void *self, gpubuf_storage *storage);
    /**
     * Says that the last handle is going. True if no open task holds the storage. If not, each
     * task that held it sets `held_abandoned` when it ends, and the core asks again.
     */
    bool (*abandon_buffer)(void *self, gpubuf_storage *storage);
    /** Frees its copies behind their work, and blocks for work on wrapped memory. */
    void (*detach_buffer)(void *self, gpubuf_storage *storage);

    /** Holds, places and orders every access and sets its outputs, or fails and holds nothing. */
    gpubuf_status (*prepare_action)(void *self, gpubuf_task *task);
    /** Publishes the task's writes. The task ends whatever the status. */
    gpubuf_status (*register_action)(void *self, gpubuf_task *task);
    /** Ends a task that wrote nothing, whatever the status. */
    gpubuf_status (*cancel_action)(void *self, gpubuf_task *task);
    /** Blocks until the open task's accesses may be used from outside its stream. */
    gpubuf_status (*wait_till_ready)(void *self, gpubuf_task *task);

    /** Does what preparing and cancelling a host lane's task would do. It is never open. */
    gpubuf_status (*synchronize_to_host)(void *self, gpubuf_task *task);
    /** Likewise for a device's lane. */
    gpubuf_status (*synchronize_to_device)(void *self, gpubuf_task *task);
    /** Makes the contents of the task's accesses unspecified. It is never open. */
    gpubuf_status (*discard)(void *self, gpubuf_task *task);
    /** Blocks for the registered writes to a region. */
    gpubuf_status (*wait_till_finished)(void *self, gpubuf_storage *storage,
                                        const gpubuf_region *region);
    /** Blocks for its registered reads and writes. */
    gpubuf_status (*wait_till_released)(void *self, gpubuf_storage *storage,
                                        const gpubuf_region *region);
    /** Orders the lane's later work after all that is queued on `transfers`. */
    gpubuf_status (*commit_transfer)(void *self, gpubuf_lane *lane, gpubuf_timeline *transfers);
    /** The pool of reusable events. */
    gpubuf_events *(*events_provider)(void *self, gpubuf_events *core_events);

    /**
     * Keeps the copy behind an open task's one access in place, for use as `mode` says (or
     * GPUBUF_FIX_ONLY) until `unfix` gets the token. It may change the access's pointer, which
     * the core then hands out before it cancels the task.
     */
    gpubuf_status (*fix)(void *self, gpubuf_task *task, gpubuf_mode mode, void **token);
    /** Undoes one fix. It cannot fail. */
    void (*unfix)(void *self, gpubuf_storage *storage, void *token);
    /**
     * Spills at least one copy from the lane's device, toward a request of `bytes`; the caller
     * then asks the strategy again. GPUBUF_ERROR_OUT_OF_MEMORY when nothing can go.
     */
    gpubuf_status (*make_room)(void *self, gpubuf_lane *lane, size_t bytes);
    /** Spills the copies on the lane's device that overlap a region. */
    gpubuf_status (*free_device)(void *self, gpubuf_lane *lane, gpubuf_storage *storage,
                                 const gpubuf_region *region, bool *freed);
    /** The first byte of the host side as it is, or NULL. */
    void *(*peek_host)(void *self, gpubuf_storage *storage);
    /** Drops every copy, and starts over from `wrapped`. The core then updates the storage. */
    gpubuf_status (*replace_host)(void *self, gpubuf_storage *storage,
                                  const gpubuf_wrapped *wrapped);

    /** Optional. Hears each gpubuf_services::note, under others' locks: it must not call back. */
    void (*observe)(void *self, const gpubuf_note *note);
    /**
     * Optional. Hears gpubuf_close(), which returns its status and closes all the same. Handles
     * may still be live, and in use.
     */
    gpubuf_status (*closing)(void *self, const gpubuf_leftovers *live);
    /**
     * Optional. Frees the copies at `place` that hold nothing of use, and says whether there were
     * any. It comes before the strategies' trim, and when page-locked memory is short. May block.
     */
    bool (*trim)(void *self, int place);
    /**
     * Optional. Hears that gpubuf_services::lane_is_orphaned has become true of some lane, and
     * wakes the threads that wait for its tasks. Without it, thread_holds_action is true in every
     * thread while such a task is open.
     */
    void (*lane_orphaned)(void *self);
    /**
     * Optional. Holds the task's one access, which is all of a storage that wraps nothing, and
     * changes gpubuf_storage::bytes to `bytes`, which is not zero. It keeps what both sizes share.
     * The task is never open. GPUBUF_ERROR_BUSY if there is a fix; a failure changes nothing.
     *
     * A flow that defines `attach_buffer` or `detach_buffer` does not inherit this. If such a flow
     * leaves it out, it is never called: a storage keeps its size, and the core copies to a new
     * one.
     */
    gpubuf_status (*resize)(void *self, gpubuf_task *task, size_t bytes);
    /**
     * Optional. Says whether prepare_action would return without blocking, and changes nothing. The
     * task is never open.
     */
    gpubuf_status (*is_ready)(void *self, gpubuf_task *task, bool *out);
    /**
     * Optional. Hears that some runtime of the process has freed a block of the device, while any
     * thread is within gpubuf_services::await_frees. It must not block.
     */
    void (*block_freed)(void *self, int device);
} gpubuf_flow;

/** Stacked flows, flattened: each operation with the instance that defines it. */
struct gpubuf_flow_stack {
    void *const *owners; /**< The `self` of each operation, by GPUBUF_SLOT. */
    gpubuf_flow ops;     /**< `ops.plugin.size` says how many the core knows. */
};

/** Calls one operation of a stack: `GPUBUF_FLOW_CALL(services->flow, prepare_action, task)`. */
#define GPUBUF_FLOW_CALL(stack, operation, ...)                                                    \
    ((stack)->ops.operation((stack)->owners[GPUBUF_SLOT(gpubuf_flow, operation)], __VA_ARGS__))

/** The one function that a flow plugin defines and exports. The table is constant. */
GPUBUF_API const gpubuf_flow *gpubuf_flow_entry(void);

#endif
