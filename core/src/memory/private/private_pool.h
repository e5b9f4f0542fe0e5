/*
 * Private pools, once the arguments are known to be good. <gpubuf/private_pool.h> has the rules.
 *
 *   gpubuf_malloc --> private pool --> allocator --> the strategies
 *                     (its blocks)     (its slabs)
 *
 * To the strategies a slab is one ordinary live block, so they need know nothing of graphs, and a
 * private pool works on every stack. A slab is in a block table like any other, but under the
 * address of its record: its own address is that of its first block.
 */
#ifndef CORE_SRC_MEMORY_PRIVATE_PRIVATE_POOL_H
#define CORE_SRC_MEMORY_PRIVATE_PRIVATE_POOL_H

#include "core/src/memory/allocator.h"
#include "core/src/memory/private/pieces.h"

/* All of a runtime's. */
struct private_pools {
    mutex lock; /* protects the rest, and every pool; never held while a strategy allocates */
    struct private_pool *first;
    void *blocks; /* a search tree of each live block's first piece */
    uint64_t latest_branch;
    atomic_size_t block_count; /* may be read without the lock */
};

struct private_pool {
    struct private_pools *all;
    struct private_pool *next;
    int device;
    struct pieces pieces;
    struct kept_block *kept; /* ordinary blocks that were freed in a capture */
    size_t blocks;
    size_t table_entries; /* its slabs and kept blocks */
    size_t captures;      /* its open branches */
};

/* What a context has of a pool. Zero is none. */
struct pool_use {
    struct private_pool *pool;
    uint64_t branch; /* zero unless it is capturing */
};

void private_pool_start(struct private_pool *pool, struct private_pools *all, int device);

/* It has no block, and has been trimmed. */
void private_pool_end(struct private_pool *pool);

void private_pool_begin_capture(struct pool_use *use);
void private_pool_end_capture(struct pool_use *use);

gpubuf_status private_pool_allocate(struct pool_use use, struct allocator *allocator, size_t bytes,
                                    size_t alignment, void **out);

gpubuf_status private_pool_restore(struct private_pool *pool, void *address, size_t bytes);

/*
 * allocator_free for a runtime with private pools, by a context that may be capturing. `is_shared`
 * says that other contexts were named as users.
 */
gpubuf_status private_pools_free(struct private_pools *all, struct pool_use use,
                                 struct allocator *allocator, void *pointer,
                                 gpubuf_fence_set *fences, bool is_shared);

/* Gives back what no live block needs, behind `launches`. */
gpubuf_status private_pool_trim(struct private_pool *pool, struct allocator *allocator,
                                gpubuf_fence launches);

struct private_totals {
    size_t used_bytes, free_bytes, blocks, table_entries;
};

struct private_totals private_pools_totals(struct private_pools *all, int place);

#endif
