/** @file
 * Contexts: a device with its streams, scratch memory and error record; and the bare allocator. */
#ifndef GPUBUF_CONTEXT_H
#define GPUBUF_CONTEXT_H

#include <gpubuf/types.h>

/** A context's scratch areas. Each is made on first use, unless the caller gives one. */
typedef enum gpubuf_scratch {
    GPUBUF_SCRATCH_REDUCTION = 0,  /**< GPUBUF_DEVICE_SCRATCH_BYTES on the device. */
    GPUBUF_SCRATCH_SCALAR = 1,     /**< GPUBUF_SCALAR_SCRATCH_BYTES of page-locked host memory. */
    GPUBUF_SCRATCH_ALLOCATION = 2, /**< GPUBUF_DEVICE_SCRATCH_BYTES on the device. */
} gpubuf_scratch;

#define GPUBUF_DEVICE_SCRATCH_BYTES ((size_t)8 << 20) /**< See gpubuf_scratch. */
#define GPUBUF_SCALAR_SCRATCH_BYTES ((size_t)256)     /**< See gpubuf_scratch. */

/** Flags of gpubuf_context_options. */
enum {
    /** Use `stream`, which stays the caller's, instead of making one. */
    GPUBUF_CONTEXT_BORROW_STREAM = 1,
    /**
     * Record an event at every register and free, instead of when one is needed. The stream's
     * handle then goes to the driver only during calls that are given this context, so the stream
     * may be destroyed between them.
     */
    GPUBUF_CONTEXT_RECORD_AT_ONCE = 2,
    /** The context frees the given scratch, which must come from gpubuf_malloc(). */
    GPUBUF_CONTEXT_OWN_SCRATCH = 4,
};

/** The rarer choices for a new context. Zero is each field's default. */
typedef struct gpubuf_context_options {
    uint32_t size;            /**< sizeof(gpubuf_context_options). */
    uint32_t flags;           /**< GPUBUF_CONTEXT_ flags. */
    gpubuf_stream stream;     /**< For GPUBUF_CONTEXT_BORROW_STREAM. */
    void *reduction_scratch;  /**< The caller's scratch, or NULL to make it on first use. */
    void *scalar_scratch;     /**< Likewise. */
    void *allocation_scratch; /**< Likewise. */
} gpubuf_context_options;

/** Makes a context with a non-blocking stream of its own. `device` may be GPUBUF_DEFAULT_DEVICE. */
GPUBUF_API gpubuf_status gpubuf_context_create(gpubuf_runtime *runtime, int device,
                                               gpubuf_context **out);

/**
 * Makes a context on the caller's stream, which must outlive it. NULL is the legacy stream, and
 * CU_STREAM_PER_THREAD works if each action stays in one thread. GPUBUF_ERROR_NO_DEVICE without a
 * GPU.
 */
GPUBUF_API gpubuf_status gpubuf_context_borrow(gpubuf_runtime *runtime, int device,
                                               gpubuf_stream stream, gpubuf_context **out);

/** Makes a context for CPU access: preparing an action on it blocks until the bytes are there. */
GPUBUF_API gpubuf_status gpubuf_context_host(gpubuf_runtime *runtime, gpubuf_context **out);

/** The general form of the three calls above. `device` may be GPUBUF_HOST; `options` NULL. */
GPUBUF_API gpubuf_status gpubuf_context_create_with(gpubuf_runtime *runtime, int device,
                                                    const gpubuf_context_options *options,
                                                    gpubuf_context **out);

/**
 * This thread's own context for `device` (or GPUBUF_HOST), made on first use. It ends with the
 * thread or the runtime, whichever is first; releasing it succeeds and does nothing.
 */
GPUBUF_API gpubuf_status gpubuf_context_default(gpubuf_runtime *runtime, int device,
                                                gpubuf_context **out);

/**
 * Makes a context that shares the streams and scratch of `source`, never owns them, and has an
 * error record of its own. What is shared lasts until both are released.
 */
GPUBUF_API gpubuf_status gpubuf_context_copy(gpubuf_context *source, gpubuf_context **out);

/**
 * Makes a context that takes the streams, scratch, ownership and error record of `source`.
 * `source` is left as if newly created, and must still be released. GPUBUF_ERROR_BUSY while it
 * has an open action.
 */
GPUBUF_API gpubuf_status gpubuf_context_move(gpubuf_context *source, gpubuf_context **out);

/** Frees owned scratch, forgets the rest and clears the error record. The streams stay. */
GPUBUF_API gpubuf_status gpubuf_context_reset(gpubuf_context *context);

/**
 * Ends the context; its work may still be in flight, and its gpubuf_malloc() blocks stay valid.
 * After any failure it is still live: GPUBUF_ERROR_BUSY while it has an open action,
 * GPUBUF_ERROR_CAPTURING during its own capture, and, for the last context on a borrowed stream,
 * whatever keeps an event from being recorded there, such as its owner's capture.
 */
GPUBUF_API gpubuf_status gpubuf_context_release(gpubuf_context *context);

/** The runtime that the context belongs to. */
GPUBUF_API gpubuf_runtime *gpubuf_context_runtime(const gpubuf_context *context);

/** Its device's number; GPUBUF_HOST for a host context, and for a bad handle. */
GPUBUF_API int gpubuf_context_device(const gpubuf_context *context);

/** Whether it has scratch yet. False when new, reset or moved from; it is usable either way. */
GPUBUF_API bool gpubuf_context_is_initialized(const gpubuf_context *context);

/** Makes its device current in this thread, for the caller's launches. Nothing without a GPU. */
GPUBUF_API gpubuf_status gpubuf_context_make_current(gpubuf_context *context);

/** The stream that its actions run on. NULL for a host context, and without a GPU. */
GPUBUF_API gpubuf_stream gpubuf_context_stream(gpubuf_context *context);

/** A second stream, made on first use, for the caller's own transfers. NULL without a GPU. */
GPUBUF_API gpubuf_status gpubuf_context_special_stream(gpubuf_context *context, gpubuf_stream *out);

/** Orders what is queued next on the special stream after all that is on the context's stream. */
GPUBUF_API gpubuf_status gpubuf_begin_transfer(gpubuf_context *context);

/** Orders what is queued next on the context's stream after all that is on the special stream. */
GPUBUF_API gpubuf_status gpubuf_commit_transfer(gpubuf_context *context);

/** Blocks until all that is queued on the context's stream has finished. */
GPUBUF_API gpubuf_status gpubuf_context_synchronize(gpubuf_context *context);

/**
 * Call just before beginning a CUDA graph capture on the context's stream.
 *
 * First prepare one outer action with everything that the graph touches. Until
 * gpubuf_context_end_capture(), the context accepts only actions nested in it, which make no
 * driver call; whatever else needs its stream is GPUBUF_ERROR_CAPTURING. Launch the graph inside
 * that action, or inside a later one with the same operands if gpubuf_buffer_fix() has kept their
 * addresses. With gpubuf_context_use_pool(), the context can also allocate and free.
 */
GPUBUF_API gpubuf_status gpubuf_context_begin_capture(gpubuf_context *context);

/** Call just after ending the capture. GPUBUF_ERROR_BUSY while a captured action is open. */
GPUBUF_API gpubuf_status gpubuf_context_end_capture(gpubuf_context *context);

/** One scratch area, made if there is none. Its contents are unspecified. */
GPUBUF_API gpubuf_status gpubuf_context_scratch(gpubuf_context *context, gpubuf_scratch kind,
                                                void **out);

/** Replaces a scratch area with the caller's, or NULL, and frees the old one if it was owned. */
GPUBUF_API gpubuf_status gpubuf_context_set_scratch(gpubuf_context *context, gpubuf_scratch kind,
                                                    void *memory);

/** Whether the context will free that scratch area. It owns what it made, and not what it got. */
GPUBUF_API bool gpubuf_context_owns_scratch(const gpubuf_context *context, gpubuf_scratch kind);

/**
 * Gives a scratch area to the context, or takes it away, after which the caller frees it with
 * gpubuf_free(). Only memory from gpubuf_malloc() can be given, and never to a copied context.
 */
GPUBUF_API gpubuf_status gpubuf_context_set_owns_scratch(gpubuf_context *context,
                                                         gpubuf_scratch kind, bool owns);

/**
 * The error record: the first failure of a call on this context, or a fault of its device, since
 * the record was cleared. Reading does not clear it. GPUBUF_ERROR_BUSY is never recorded.
 *
 * @param context The context.
 * @param message NULL, or receives the text, valid until the next call on the context.
 * @return The recorded status, or GPUBUF_OK.
 */
GPUBUF_API gpubuf_status gpubuf_context_error(gpubuf_context *context, const char **message);

/** Overwrites the error record with a failure of the caller's own, such as a refused launch. */
GPUBUF_API gpubuf_status gpubuf_context_set_error(gpubuf_context *context, gpubuf_status status,
                                                  const char *message);

/** Empties the error record. */
GPUBUF_API gpubuf_status gpubuf_context_clear_error(gpubuf_context *context);

/**
 * Allocates device memory for use on the context's stream, with no mirror and no tracking. A host
 * context gives page-locked memory. Zero bytes give NULL. When memory is short it spills buffers,
 * and may block.
 */
GPUBUF_API gpubuf_status gpubuf_malloc(gpubuf_context *context, size_t bytes, void **out);

/**
 * gpubuf_malloc() for a caller that holds a lock which the GPU's work may need. Rather than wait or
 * spill, it fails with GPUBUF_ERROR_OUT_OF_MEMORY, which is not put in the error record.
 * GPUBUF_ERROR_UNSUPPORTED on a host context, and on one that uses a private pool.
 */
GPUBUF_API gpubuf_status gpubuf_try_malloc(gpubuf_context *context, size_t bytes, void **out);

/** gpubuf_malloc() at a multiple of `alignment`, which must be a power of two. */
GPUBUF_API gpubuf_status gpubuf_malloc_aligned(gpubuf_context *context, size_t bytes,
                                               size_t alignment, void **out);

/**
 * Frees a block of any context of the same runtime. Its memory is reused only behind the work now
 * queued on this context's stream and on the one that allocated it. Blocks when there is no pool.
 * A pointer that is not a live block is GPUBUF_ERROR_INVALID.
 *
 * If the allocating context is on another thread's per-thread stream, or was borrowed with
 * GPUBUF_CONTEXT_RECORD_AT_ONCE, its work counts only up to its last register or free. A free that
 * names such a context while its stream captures a graph is GPUBUF_ERROR_CAPTURING. After any
 * failure, a live block stays live.
 */
GPUBUF_API gpubuf_status gpubuf_free(gpubuf_context *context, void *pointer);

/** gpubuf_free() of a block that the streams of `users` work on too. Other threads may use them. */
GPUBUF_API gpubuf_status gpubuf_free_after(gpubuf_context *context, void *pointer,
                                           gpubuf_context *const *users, size_t count);

/**
 * gpubuf_free() of each pointer in turn, behind one event where each free would record its own, as
 * with GPUBUF_CONTEXT_RECORD_AT_ONCE. Those that it frees become NULL. It stops at a failure.
 */
GPUBUF_API gpubuf_status gpubuf_free_many(gpubuf_context *context, void **pointers, size_t count);

/**
 * Leaves `bytes` of the context's device free, for someone else's cudaMalloc: call that next. If
 * less is free, it gives back the process's idle memory, then spills this runtime's buffers, and
 * blocks for both. It waits for no action, and `device_limit` has no bearing on it.
 *
 * GPUBUF_ERROR_OUT_OF_MEMORY if that is not enough. Nothing is spilled for a size that blocks and
 * other programs rule out. For a host context, or without a GPU, it only gives back idle memory.
 */
GPUBUF_API gpubuf_status gpubuf_make_room(gpubuf_context *context, size_t bytes);

#endif
