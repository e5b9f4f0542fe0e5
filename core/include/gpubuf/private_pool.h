/**
 * @file
 * Private pools: gpubuf_malloc() and gpubuf_free() inside a CUDA graph capture.
 *
 * A graph uses its addresses at every launch, long after they were freed in the capture. A private
 * pool therefore keeps all the memory that it has ever handed out, and reuses it only for its own
 * blocks. It takes that memory from the strategy, in *slabs*, so the limits apply as usual.
 *
 * A launch may overwrite any of the pool's memory that was free at some time during its capture. So
 * graphs may share a pool only if they never run at once, and none is launched while a block that
 * was allocated after its capture holds anything of value.
 *
 * Any thread may use a pool, each through its own context.
 */
#ifndef GPUBUF_PRIVATE_POOL_H
#define GPUBUF_PRIVATE_POOL_H

#include <gpubuf/types.h>

typedef struct gpubuf_private_pool gpubuf_private_pool; /**< Memory that graphs keep. */

/** Makes an empty pool, which keeps its runtime working. `device` may be GPUBUF_DEFAULT_DEVICE. */
GPUBUF_API gpubuf_status gpubuf_private_pool_create(gpubuf_runtime *runtime, int device,
                                                    gpubuf_private_pool **out);

/**
 * From now on the context's gpubuf_malloc() takes from `pool`; NULL ends that. Call it before
 * gpubuf_context_begin_capture(), for the capturing stream and for each one that is forked from it.
 * A copied or moved context does not inherit it.
 *
 * In a capture, neither gpubuf_malloc() nor gpubuf_free() touches the stream:
 *
 * - A block that one context allocates and frees is reused by that context at once.
 * - A block that two contexts have allocated, freed or been named as users of is not reused until
 *   all the pool's contexts have ended their captures.
 * - An ordinary block that is freed is kept, untouched, for as long as the pool's own memory.
 * - Freeing another private pool's block is GPUBUF_ERROR_CAPTURING.
 *
 * Outside a capture, blocks follow the usual rules, and any context may free them.
 */
GPUBUF_API gpubuf_status gpubuf_context_use_pool(gpubuf_context *context,
                                                 gpubuf_private_pool *pool);

/**
 * Gives back all that the pool holds but the slabs with a live block in them, behind the work now
 * queued on the context's stream. That work must include or follow the last launch of each of the
 * pool's graphs. GPUBUF_ERROR_CAPTURING while any context captures with the pool.
 */
GPUBUF_API gpubuf_status gpubuf_private_pool_trim(gpubuf_context *context,
                                                  gpubuf_private_pool *pool);

/**
 * Trims the pool and ends it; `context` stops using it. It takes NULL. GPUBUF_ERROR_BUSY, with
 * nothing changed, while the pool has a live block or another context uses it.
 */
GPUBUF_API gpubuf_status gpubuf_private_pool_release(gpubuf_context *context,
                                                     gpubuf_private_pool *pool);

/**
 * Makes free memory of the pool a live block again, with its contents as they are and no wait.
 * After a launch, this brings back the blocks that the graph's capture left live, so that the next
 * capture avoids them. GPUBUF_ERROR_BUSY if a live block is in the way, GPUBUF_ERROR_RANGE if the
 * bytes are not the pool's, and GPUBUF_ERROR_CAPTURING while any context captures with the pool.
 */
GPUBUF_API gpubuf_status gpubuf_private_pool_restore(gpubuf_private_pool *pool, void *address,
                                                     size_t bytes);

/** Receives a run of adjacent slabs. It must not call gpubuf. */
typedef void gpubuf_slab_visitor(void *user, void *address, size_t bytes);

/** Shows the pool's own memory, in no particular order. Each block lies within one run. */
GPUBUF_API gpubuf_status gpubuf_private_pool_each_slab(gpubuf_private_pool *pool,
                                                       gpubuf_slab_visitor *visit, void *user);

#endif
