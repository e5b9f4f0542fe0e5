/**
 * @file
 * Allocator entry points for PyTorch and CuPy. Link with `pkg-config gpubuf-hooks`.
 *
 * They share one runtime, opened from gpubuf.ini at first use and never closed. Without a CUDA GPU
 * they fail: there is no fallback. Any thread may call them, and none harms a graph capture.
 * A stream may be destroyed while its blocks
 * live, unless a block was given to gpubuf_torch_record_stream(): then all of that block's streams
 * must last until it is freed.
 */
#ifndef GPUBUF_HOOKS_H
#define GPUBUF_HOOKS_H

#include <gpubuf/types.h>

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

/** CUDAPluggableAllocator's alloc. On failure it throws a std::exception, as PyTorch expects. */
GPUBUF_API void *gpubuf_torch_malloc(size_t bytes, int device, gpubuf_stream stream);

/** CUDAPluggableAllocator's free. It never throws. */
GPUBUF_API void gpubuf_torch_free(void *pointer, size_t bytes, int device, gpubuf_stream stream);

/** For set_record_stream_fn: the block is used on this stream too. Ignores others' pointers. */
GPUBUF_API void gpubuf_torch_record_stream(void *pointer, gpubuf_stream stream);

/** For set_reset_fn: gpubuf_trim(). It blocks for the devices on which freed blocks are held. */
GPUBUF_API void gpubuf_torch_empty_cache(void);

/**
 * CFunctionAllocator's malloc. CuPy names no stream, so `stream`, its `param`, is the one that all
 * the arrays are used on. On failure it returns NULL, with a Python exception set if the thread
 * holds the GIL: MemoryError, or RuntimeError for any other cause.
 */
GPUBUF_API void *gpubuf_cupy_malloc(void *stream, size_t bytes, int device);

/** CFunctionAllocator's free. */
GPUBUF_API void gpubuf_cupy_free(void *stream, void *pointer, int device);

#endif
