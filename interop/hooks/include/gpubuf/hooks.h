/**
 * @file
 * An allocator for frameworks that own their streams, with entry points for PyTorch and CuPy. Link
 * with `pkg-config gpubuf-hooks`.
 *
 * All calls use the process's shared runtime (gpubuf_open_shared()), and never close it. Without a
 * CUDA GPU they fail: there is no fallback. Any thread may call them, and none harms a graph
 * capture. A stream may be destroyed while its blocks live, unless a call here says otherwise.
 */
#ifndef GPUBUF_HOOKS_H
#define GPUBUF_HOOKS_H

#include <gpubuf/private_pool.h>

/** Every block starts at a multiple of this, and its size is rounded up to one. */
#define GPUBUF_HOOKS_ALIGNMENT 512

/** The hooks' runtime, for its counters. Do not close it. */
GPUBUF_API gpubuf_status gpubuf_hooks_runtime(gpubuf_runtime **out);

/**
 * Allocates for use on `stream` (NULL is the legacy stream). Zero bytes give NULL.
 * GPUBUF_ERROR_CAPTURING while the stream captures a graph, which would outlive the block.
 */
GPUBUF_API gpubuf_status gpubuf_hooks_malloc(size_t bytes, int device, gpubuf_stream stream,
                                             void **out);

/** Frees a block of any hook. Its memory is reused only behind the work on its streams. */
GPUBUF_API gpubuf_status gpubuf_hooks_free(void *pointer);

/**
 * Promises that the stream is never destroyed. A warm allocation or free on it then makes no driver
 * call, as on the legacy stream, and so does not notice a capture: name a pool for that.
 */
GPUBUF_API gpubuf_status gpubuf_hooks_keep_stream(int device, gpubuf_stream stream);

/** Blocks for the devices in use, then gives all free memory to the driver. */
GPUBUF_API gpubuf_status gpubuf_hooks_empty_cache(void);

/** A private pool (gpubuf/private_pool.h) for streams that have no context. */
typedef struct gpubuf_hooks_pool gpubuf_hooks_pool;

/** What the caller promises of a stream. */
enum {
    /** As gpubuf_hooks_keep_stream(). */
    GPUBUF_HOOKS_STREAM_LASTS = 1,
    /** For gpubuf_hooks_record_stream(): all of the block's streams last until it is freed. */
    GPUBUF_HOOKS_STREAMS_OUTLIVE_BLOCK = 2,
};

/** What gpubuf_hooks_allocate() is asked for. This structure never grows. */
typedef struct gpubuf_hooks_request {
    size_t bytes;            /**< Zero gives NULL. */
    gpubuf_stream stream;    /**< That will use the block. */
    int device;              /**< Of the stream and the block. */
    uint32_t flags;          /**< GPUBUF_HOOKS_STREAM_LASTS, or zero. */
    gpubuf_hooks_pool *pool; /**< NULL, or where the block comes from. The stream may capture. */
    void *tag;               /**< The caller's own, kept with the block. */
} gpubuf_hooks_request;

/** The general form of gpubuf_hooks_malloc(). */
GPUBUF_API gpubuf_status gpubuf_hooks_allocate(const gpubuf_hooks_request *request, void **out);

/** gpubuf_hooks_free() that gives back the block's tag, or NULL for a NULL pointer. */
GPUBUF_API gpubuf_status gpubuf_hooks_deallocate(void *pointer, void **tag);

/** The tag of the live block that starts at `pointer`. GPUBUF_ERROR_INVALID if there is none. */
GPUBUF_API gpubuf_status gpubuf_hooks_find(const void *pointer, void **tag);

/**
 * Says that the block is used on this stream too. `device` is the stream's; GPUBUF_DEFAULT_DEVICE
 * says that it is not known. It fails only for a bad argument, such as a block that is not live.
 */
GPUBUF_API gpubuf_status gpubuf_hooks_record_stream(void *pointer, int device, gpubuf_stream stream,
                                                    uint32_t flags);

/** Makes an empty pool. */
GPUBUF_API gpubuf_status gpubuf_hooks_pool_create(int device, gpubuf_hooks_pool **out);

/** Call after each capture that allocated from the pool. Harmless if there was none. */
GPUBUF_API gpubuf_status gpubuf_hooks_pool_end_capture(gpubuf_hooks_pool *pool);

/**
 * Gives up the pool, whose graphs must not be launched again. It neither blocks nor calls the
 * driver. Live blocks stay valid; the rest goes back at the hooks' next wait for the device.
 */
GPUBUF_API gpubuf_status gpubuf_hooks_pool_release(gpubuf_hooks_pool *pool);

/** gpubuf_private_pool_each_slab(). A released pool may be named for as long as it has a live
 * block. */
GPUBUF_API gpubuf_status gpubuf_hooks_pool_each_slab(gpubuf_hooks_pool *pool,
                                                     gpubuf_slab_visitor *visit, void *user);

/** gpubuf_private_pool_restore() of a block of the request's pool. It may block for the device. */
GPUBUF_API gpubuf_status gpubuf_hooks_allocate_at(const gpubuf_hooks_request *request,
                                                  void *address);

/** CUDAPluggableAllocator's alloc. On failure it throws a std::exception, as PyTorch expects. */
GPUBUF_API void *gpubuf_torch_malloc(size_t bytes, int device, gpubuf_stream stream);

/** CUDAPluggableAllocator's free. It never throws. */
GPUBUF_API void gpubuf_torch_free(void *pointer, size_t bytes, int device, gpubuf_stream stream);

/**
 * For set_record_stream_fn: the block is used on this stream too, and all of its streams last until
 * it is freed. Ignores others' pointers.
 */
GPUBUF_API void gpubuf_torch_record_stream(void *pointer, gpubuf_stream stream);

/** For set_reset_fn: gpubuf_hooks_empty_cache(). */
GPUBUF_API void gpubuf_torch_empty_cache(void);

/**
 * One of a whole set of callbacks for CUDAPluggableAllocator, with which graphs can allocate and
 * any stream may be destroyed. `name` is "alloc_fn", "free_fn", or a setter's name without its
 * "set_". NULL for any other name.
 */
GPUBUF_API void *gpubuf_torch_callback(const char *name);

/**
 * CFunctionAllocator's malloc. CuPy names no stream, so `stream`, its `param`, is the one that all
 * the arrays are used on. On failure it returns NULL, with a Python exception set if the thread
 * holds the GIL: MemoryError, or RuntimeError for any other cause.
 */
GPUBUF_API void *gpubuf_cupy_malloc(void *stream, size_t bytes, int device);

/** CFunctionAllocator's free. */
GPUBUF_API void gpubuf_cupy_free(void *stream, void *pointer, int device);

#endif
