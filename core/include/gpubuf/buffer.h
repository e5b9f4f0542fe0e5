/** @file
 * Buffers: making them, copying in and out, and controlling each side by hand. */
#ifndef GPUBUF_BUFFER_H
#define GPUBUF_BUFFER_H

#include <gpubuf/types.h>

/** Flags of gpubuf_wrap_options. */
enum {
    GPUBUF_WRAP_READ_ONLY = 1,   /**< Every write to the buffer is refused. */
    GPUBUF_WRAP_PAGE_LOCKED = 2, /**< The host memory is page-locked: transfers need no staging. */
};

/** The rarer choices for wrapped memory. Zero is each field's default. */
typedef struct gpubuf_wrap_options {
    uint32_t size;  /**< sizeof(gpubuf_wrap_options). */
    uint32_t flags; /**< GPUBUF_WRAP_ flags. */
    /** Called once, when gpubuf is done with the memory; never if wrapping fails. May be NULL. */
    void (*release)(void *user, void *data);
    void *user; /**< Passed to `release`. */
} gpubuf_wrap_options;

/** Makes a buffer of `length` elements. Neither side is allocated until it is used. */
GPUBUF_API gpubuf_status gpubuf_buffer_create(gpubuf_runtime *runtime, size_t length,
                                              size_t element_size, gpubuf_buffer **out);

/**
 * Makes a buffer whose host side, and first contents, is the caller's memory, such as a mapped
 * file. Until the last release, touch that memory only inside host actions.
 */
GPUBUF_API gpubuf_status gpubuf_buffer_wrap_host(gpubuf_runtime *runtime, void *data, size_t length,
                                                 size_t element_size, gpubuf_buffer **out);

/**
 * The general form: wraps memory of the context's device, or of the host for a host context.
 * Work now queued on the context's stream counts as writing it. `options` may be NULL.
 */
GPUBUF_API gpubuf_status gpubuf_buffer_wrap(gpubuf_context *context, void *data, size_t length,
                                            size_t element_size, const gpubuf_wrap_options *options,
                                            gpubuf_buffer **out);

/** Makes a buffer of part of another. It shares the bytes and their state, and keeps them alive. */
GPUBUF_API gpubuf_status gpubuf_buffer_view(gpubuf_buffer *buffer, size_t offset, size_t length,
                                            gpubuf_buffer **out);

/** Adds a reference, which needs a release of its own. */
GPUBUF_API gpubuf_status gpubuf_buffer_retain(gpubuf_buffer *buffer);

/**
 * Drops a reference; work may be in flight, and an open action keeps the bytes until it ends.
 *
 * The last release of wrapped memory writes back and blocks, so that the caller may free it
 * (gpubuf_buffer_discard() skips the write-back). If that fails, the reference is kept (though not
 * its fixes), except after GPUBUF_ERROR_DEVICE_FAULT, when nothing is left to save.
 *
 * That release waits for other threads' actions on the memory; or is GPUBUF_ERROR_BUSY, if this
 * thread has an action of the runtime open. If one of this thread's own actions holds the memory,
 * the release returns at once, and it is the end of that action which waits and writes back.
 */
GPUBUF_API gpubuf_status gpubuf_buffer_release(gpubuf_buffer *buffer);

/**
 * Changes its number of elements. Those that it keeps keep their values, and stay current where
 * they were; new ones are unspecified. Work may be in flight. A failure changes nothing.
 *
 * Copies take spare memory to grow into, so the average cost for each new element is constant. A
 * copy that can neither grow in place nor fit on its device beside a longer one is spilled, so no
 * device needs room for both. The call blocks only when it needs memory: as an allocation does, and
 * for the work on a host side or a shared one that has to move.
 *
 * - It waits for other threads' open actions, and is GPUBUF_ERROR_BUSY for one of this thread's. No
 *   other thread may pass this handle to any call meanwhile; views are not restricted.
 * - Views keep their elements and go on sharing them. While there is one, shrinking frees nothing.
 * - Either side may move. It is GPUBUF_ERROR_BUSY while an address is fixed, through a view too.
 *   Addresses from gpubuf_buffer_acquire() end first, even if it then fails.
 *   That from gpubuf_buffer_peek_host() is no longer valid.
 * - A view, and a buffer that wraps memory, cannot be resized: GPUBUF_ERROR_INVALID.
 *
 * The length that it already has always succeeds, and does nothing.
 */
GPUBUF_API gpubuf_status gpubuf_buffer_resize(gpubuf_buffer *buffer, size_t length);

/** Its number of elements. */
GPUBUF_API size_t gpubuf_buffer_length(const gpubuf_buffer *buffer);

/** The bytes in one element. */
GPUBUF_API size_t gpubuf_buffer_element_size(const gpubuf_buffer *buffer);

/** The runtime that it belongs to. */
GPUBUF_API gpubuf_runtime *gpubuf_buffer_runtime(const gpubuf_buffer *buffer);

/** Where its bytes are kept. Wrapped memory is GPUBUF_MEMORY_MIRRORED whenever there is a GPU. */
GPUBUF_API gpubuf_memory_kind gpubuf_buffer_memory_kind(const gpubuf_buffer *buffer);

/** Whether it wraps memory with GPUBUF_WRAP_READ_ONLY. */
GPUBUF_API bool gpubuf_buffer_is_read_only(const gpubuf_buffer *buffer);

/** Names it and all its views in errors and timelines. Call it before their first use, or while no
 * other thread uses the runtime. The text of each former label is kept until the buffer ends. */
GPUBUF_API gpubuf_status gpubuf_buffer_set_label(gpubuf_buffer *buffer, const char *label);

/** Its label, or "". Valid until the label changes or the buffer is released. */
GPUBUF_API const char *gpubuf_buffer_label(const gpubuf_buffer *buffer);

/**
 * Writes `length` elements, `stride` apart from `offset` on, from packed memory at `from`, which
 * is not touched after the call returns. It is a host action, so it blocks for conflicting work.
 */
GPUBUF_API gpubuf_status gpubuf_set_data(gpubuf_buffer *buffer, const void *from, size_t offset,
                                         size_t stride, size_t length);

/** The reverse of gpubuf_set_data(). Blocks until the elements are at `to`. */
GPUBUF_API gpubuf_status gpubuf_get_data(gpubuf_buffer *buffer, void *to, size_t offset,
                                         size_t stride, size_t length);

/**
 * Sets the whole buffer from memory of the context's side. Device memory is read on the context's
 * stream and must last until then; host memory is not touched after the call returns.
 *
 * If the device has no room for the buffer, this and the next two calls write its host side
 * instead, still as one action. They then block.
 */
GPUBUF_API gpubuf_status gpubuf_buffer_set(gpubuf_buffer *buffer, gpubuf_context *context,
                                           const void *from);

/** Sets every element to the one at `element`, as an action on the context. */
GPUBUF_API gpubuf_status gpubuf_buffer_fill(gpubuf_buffer *buffer, gpubuf_context *context,
                                            const void *element);

/** Copies a buffer of the same size in bytes, as an action on the context. They may overlap. */
GPUBUF_API gpubuf_status gpubuf_buffer_copy(gpubuf_buffer *buffer, gpubuf_context *context,
                                            gpubuf_buffer *from);

/** Makes the contents unspecified, so that they are never moved or written back. */
GPUBUF_API gpubuf_status gpubuf_buffer_discard(gpubuf_buffer *buffer);

/** The host side as it is, stale or not; NULL if it has none yet. Moves and fixes nothing. */
GPUBUF_API gpubuf_status gpubuf_buffer_peek_host(gpubuf_buffer *buffer, void **out);

/**
 * Makes the caller's memory the host side and the contents, as if wrapped; `options` may be NULL.
 * Memory wrapped before is written back and let go. Blocks. The buffer must span all its bytes,
 * with no open action or fixed address (GPUBUF_ERROR_BUSY), and no other thread may be using it.
 */
GPUBUF_API gpubuf_status gpubuf_buffer_replace_host(gpubuf_buffer *buffer, void *data,
                                                    const gpubuf_wrap_options *options);

/** Makes the host side current from `offset` on. Blocks. */
GPUBUF_API gpubuf_status gpubuf_buffer_copy_to_host(gpubuf_buffer *buffer, size_t offset);

/** Allocates the context's side for `length` elements, `stride` apart. Copies nothing. */
GPUBUF_API gpubuf_status gpubuf_buffer_alloc_device(gpubuf_buffer *buffer, gpubuf_context *context,
                                                    size_t offset, size_t stride, size_t length);

/** Makes those elements current on the context's device, ahead of what its stream does next. */
GPUBUF_API gpubuf_status gpubuf_buffer_upload(gpubuf_buffer *buffer, gpubuf_context *context,
                                              size_t offset, size_t stride, size_t length);

/** gpubuf_buffer_upload() of every element from `offset` on. */
GPUBUF_API gpubuf_status gpubuf_buffer_upload_from(gpubuf_buffer *buffer, gpubuf_context *context,
                                                   size_t offset);

/**
 * Frees every copy on the context's device that holds part of the range, after saving to the host
 * what only it holds. `length` may be GPUBUF_TO_END. `freed`, unless NULL, says whether there was
 * any; memory that both sides share, and wrapped memory, is never freed. GPUBUF_ERROR_BUSY if such
 * a copy is in an open action, fixed, or acquired outside the range.
 */
GPUBUF_API gpubuf_status gpubuf_buffer_free_device(gpubuf_buffer *buffer, gpubuf_context *context,
                                                   size_t offset, size_t length, bool *freed);

/**
 * Makes the context's side current, and gives its address for use as `mode` says, on the context's
 * stream or by the CPU. There is nothing to undo. It waits as a prepare does.
 *
 * The address ends when any of its bytes are next used from elsewhere: by an action, a copy in or
 * out, a prefetch, a discard or an address call, on another stream or the other side, and even if
 * that call fails. It also ends when they are freed on that side, at a resize or a new host side,
 * and at this handle's last release. All that is queued on the stream by then counts as using it.
 *
 * Until then the copy is never spilled, and asking again on that stream gives the same address.
 * A stream that gpubuf_buffer_fix() allows only GPUBUF_FIX_ONLY is GPUBUF_ERROR_UNSUPPORTED.
 */
GPUBUF_API gpubuf_status gpubuf_buffer_acquire(gpubuf_buffer *buffer, gpubuf_context *context,
                                               gpubuf_mode mode, void **out);

/**
 * Makes the context's side current and fixes it: it keeps the address given in `out` (which may
 * be NULL) and is never spilled, until gpubuf_buffer_unfix() has been called as often, or the
 * handle's last release. Blocks for a host context.
 *
 * The address may be used as `mode` says, on the context's stream or by the CPU. While a writable
 * one is out, its side counts as written again at every use from elsewhere, and what is written
 * elsewhere is copied to it; a second writable one on another side is GPUBUF_ERROR_BUSY. After an
 * action elsewhere, even one that failed, wait before using the address again:
 * gpubuf_synchronize_to_host(), or gpubuf_synchronize_to_device() with the same context.
 *
 * With GPUBUF_FIX_ONLY for `mode`, the address is only for actions and graphs. That is
 * the only mode for a stream borrowed with GPUBUF_CONTEXT_RECORD_AT_ONCE, and for
 * CU_STREAM_PER_THREAD.
 */
GPUBUF_API gpubuf_status gpubuf_buffer_fix(gpubuf_buffer *buffer, gpubuf_context *context,
                                           gpubuf_mode mode, void **out);

/** For gpubuf_buffer_fix(): the address is used only inside actions. */
#define GPUBUF_FIX_ONLY ((gpubuf_mode)0)

/** Undoes this handle's latest fix on the context's side, the address calls below included. */
GPUBUF_API gpubuf_status gpubuf_buffer_unfix(gpubuf_buffer *buffer, gpubuf_context *context);

/** gpubuf_buffer_fix() on this thread's default host context. */
GPUBUF_API gpubuf_status gpubuf_buffer_host_pointer(gpubuf_buffer *buffer, gpubuf_mode mode,
                                                    void **out);

/** gpubuf_buffer_fix() on a context that must not be a host context. */
GPUBUF_API gpubuf_status gpubuf_buffer_device_pointer(gpubuf_buffer *buffer,
                                                      gpubuf_context *context, gpubuf_mode mode,
                                                      void **out);

/** gpubuf_buffer_host_pointer() as an integer. */
GPUBUF_API gpubuf_status gpubuf_buffer_host_address(gpubuf_buffer *buffer, gpubuf_mode mode,
                                                    uintptr_t *out);

/** gpubuf_buffer_device_pointer() as an integer. */
GPUBUF_API gpubuf_status gpubuf_buffer_device_address(gpubuf_buffer *buffer,
                                                      gpubuf_context *context, gpubuf_mode mode,
                                                      uintptr_t *out);

#endif
