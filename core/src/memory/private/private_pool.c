/* Allocating and freeing in a private pool, and taking and giving back its slabs. */
#include "core/src/memory/private/private_pool.h"

#include "core/src/base/checks.h"

#include <search.h>
#include <stdlib.h>

/* The least that a driver maps, so a smaller slab would save no memory. */
#define SLAB_UNIT ((size_t)2 << 20)

/* Like a slab, it is in its block table under this record's address. */
struct kept_block {
    struct kept_block *next;
    gpubuf_fence_set fences;
};

static size_t round_up(size_t bytes, size_t power_of_two)
{
    return (bytes + power_of_two - 1) & ~(power_of_two - 1);
}

static int compare_addresses(const void *a, const void *b)
{
    const uintptr_t first = (uintptr_t) * (char *const *)a;
    const uintptr_t second = (uintptr_t) * (char *const *)b;
    return (first > second) - (first < second);
}

void private_pool_start(struct private_pool *pool, struct private_pools *all, int device)
{
    mutex_take(&all->lock);
    *pool = (struct private_pool){.all = all, .next = all->first, .device = device};
    all->first = pool;
    mutex_drop(&all->lock);
}

void private_pool_end(struct private_pool *pool)
{
    assert(!pool->blocks && !pool->table_entries && !pool->captures);
    mutex_take(&pool->all->lock);
    struct private_pool **link = &pool->all->first;
    while (*link != pool) {
        link = &(*link)->next;
    }
    *link = pool->next;
    mutex_drop(&pool->all->lock);
    pieces_destroy(&pool->pieces);
}

void private_pool_begin_capture(struct pool_use *use)
{
    struct private_pools *const all = use->pool->all;
    mutex_take(&all->lock);
    use->pool->captures++;
    use->branch = ++all->latest_branch;
    mutex_drop(&all->lock);
}

void private_pool_end_capture(struct pool_use *use)
{
    struct private_pools *const all = use->pool->all;
    mutex_take(&all->lock);
    if (--use->pool->captures == 0) {
        use->pool->pieces.oldest_branch = all->latest_branch + 1;
    }
    use->branch = 0;
    mutex_drop(&all->lock);
}

static gpubuf_status refuse_during_capture(const struct private_pool *pool)
{
    assert_locked(&pool->all->lock);
    return pool->captures ? fail(GPUBUF_ERROR_CAPTURING,
                                 "%zu context(s) are capturing a graph with the private pool; call "
                                 "gpubuf_context_end_capture first",
                                 pool->captures)
                          : GPUBUF_OK;
}

/* If that fails, the block is free again, for `branch`. */
static gpubuf_status list_as_live(struct private_pool *pool, struct piece *block, uint64_t branch)
{
    assert_locked(&pool->all->lock);
    if (!tsearch(block, &pool->all->blocks, compare_addresses)) {
        pieces_give(&pool->pieces, block, branch, &(gpubuf_fence_set){0});
        return fail_malloc("a block's record");
    }
    pool->blocks++;
    pool->all->block_count++;
    return GPUBUF_OK;
}

/* Takes the block out of the tree. It still counts as the pool's, which so cannot end. */
static void unlist(struct private_pool *pool, const struct piece *block)
{
    assert_locked(&pool->all->lock);
    (void)tdelete(block, &pool->all->blocks, compare_addresses);
    pool->all->block_count--;
}

/* `*out` stays NULL if nothing fits. */
static gpubuf_status take(struct private_pool *pool, const struct piece_request *request,
                          enum patience patience, struct piece **out)
{
    assert_locked(&pool->all->lock);
    TRY(pieces_stock(&pool->pieces));
    struct piece *const block = pieces_take(&pool->pieces, request, patience);
    TRY(block ? list_as_live(pool, block, request->branch) : GPUBUF_OK);
    *out = block;
    return GPUBUF_OK;
}

static void give_slab_back(struct allocator *allocator, struct slab *slab, gpubuf_fence_set *fences)
{
    (void)allocator_free(allocator, slab, fences);
    free(slab);
}

/* Takes a slab, and keeps it only if the request then fits. Otherwise `*out` stays NULL. */
static gpubuf_status grow_and_take(struct private_pool *pool, struct allocator *allocator,
                                   size_t bytes, const struct piece_request *request,
                                   struct piece **out)
{
    struct slab *const slab = malloc(sizeof *slab);
    struct piece *const whole = malloc(sizeof *whole);
    void *address = NULL;
    gpubuf_status status = slab && whole ? allocator_allocate_idle(allocator, bytes, &address)
                                         : fail_malloc("a slab's record");
    if (status != GPUBUF_OK) {
        free(slab);
        free(whole);
        return status;
    }
    (void)allocator_rename(allocator, address, slab);
    *slab = (struct slab){.address = address,
                          .bytes = bytes,
                          .reservation = meter_reservation_of(allocator->holder->meter, address)};
    gpubuf_fence_set pending = {0};
    mutex_take(&pool->all->lock);
    pieces_add_slab(&pool->pieces, slab, whole);
    status = take(pool, request, KNOWN_TO_BE_DONE, out);
    const bool is_unused =
        !*out && pieces_remove_slab(&pool->pieces, &pool->pieces.slabs, &pending);
    pool->table_entries += !is_unused;
    mutex_drop(&pool->all->lock);
    if (is_unused) {
        give_slab_back(allocator, slab, &pending);
    }
    return status;
}

/* A new slab is often just above the last, and then need only make up what is missing there. */
static gpubuf_status grow(struct private_pool *pool, struct allocator *allocator, size_t unit,
                          const struct piece_request *request, struct piece **out)
{
    mutex_take(&pool->all->lock);
    const size_t at_end = min_size(pieces_free_at_end(&pool->pieces, request), request->bytes - 1);
    mutex_drop(&pool->all->lock);
    const size_t sizes[] = {round_up(request->bytes - at_end, unit), round_up(request->bytes, unit),
                            round_up(request->bytes + request->alignment - GPUBUF_ALIGNMENT, unit)};
    for (size_t i = 0; i < COUNT_OF(sizes) && !*out; i++) {
        if (i == 0 || sizes[i] != sizes[i - 1]) {
            TRY(grow_and_take(pool, allocator, sizes[i], request, out));
        }
    }
    /* A search misses the new slab if a piece below it becomes usable during the search. That
       happens once for each piece, so this ends. */
    while (!*out) {
        TRY(grow_and_take(pool, allocator, sizes[COUNT_OF(sizes) - 1], request, out));
    }
    return GPUBUF_OK;
}

/* If that fails, the block is free again. */
static gpubuf_status wait_for_earlier_users(struct private_pool *pool, struct piece *block,
                                            const struct piece_request *request)
{
    gpubuf_fence_set pending = {0};
    gpubuf_status status = GPUBUF_OK;
    mutex_take(&pool->all->lock);
    pieces_add_pending(block, &pending);
    mutex_drop(&pool->all->lock);
    for (uint32_t i = 0; i < pending.count && status == GPUBUF_OK; i++) {
        status = timeline_wait(request->timeline, gpubuf_fences(&pending)[i]);
    }
    fences_clear(&pending);
    if (status != GPUBUF_OK) {
        mutex_take(&pool->all->lock);
        unlist(pool, block);
        pieces_give(&pool->pieces, block, request->branch, &pending);
        pool->blocks--;
        mutex_drop(&pool->all->lock);
    }
    return status;
}

static gpubuf_status lock_and_take(struct private_pool *pool, const struct piece_request *request,
                                   enum patience patience, struct piece **out)
{
    mutex_take(&pool->all->lock);
    const gpubuf_status status = take(pool, request, patience, out);
    mutex_drop(&pool->all->lock);
    return status;
}

/* Like the `pool` strategy, it would rather grow than make one stream wait for another. */
static gpubuf_status find_block(struct private_pool *pool, struct allocator *allocator,
                                const struct piece_request *request, struct piece **out)
{
    TRY(lock_and_take(pool, request, KNOWN_TO_BE_DONE, out));
    TRY(*out ? GPUBUF_OK : lock_and_take(pool, request, ASK_THE_DRIVER, out));
    const gpubuf_status status = *out ? GPUBUF_OK : grow(pool, allocator, SLAB_UNIT, request, out);
    if (status != GPUBUF_ERROR_OUT_OF_MEMORY) {
        return status;
    }
    TRY(lock_and_take(pool, request, WAIT, out));
    return *out ? wait_for_earlier_users(pool, *out, request)
                : grow(pool, allocator, GPUBUF_ALIGNMENT, request, out);
}

gpubuf_status private_pool_allocate(struct pool_use use, struct allocator *allocator, size_t bytes,
                                    size_t alignment, void **out)
{
    const struct piece_request request = {.bytes = round_up(bytes, GPUBUF_ALIGNMENT),
                                          .alignment = max_size(alignment, GPUBUF_ALIGNMENT),
                                          .branch = use.branch,
                                          .timeline =
                                              use.branch ? NULL : allocator->request.timeline};
    struct piece *block = NULL;
    TRY(find_block(use.pool, allocator, &request, &block));
    *out = block->address;
    return GPUBUF_OK;
}

static gpubuf_status restore(struct private_pool *pool, void *address, size_t bytes)
{
    struct piece *block = NULL;
    TRY(refuse_during_capture(pool));
    TRY(pieces_stock(&pool->pieces));
    TRY(pieces_take_at(&pool->pieces, address, round_up(bytes, GPUBUF_ALIGNMENT), &block));
    return list_as_live(pool, block, 0);
}

gpubuf_status private_pool_restore(struct private_pool *pool, void *address, size_t bytes)
{
    mutex_take(&pool->all->lock);
    const gpubuf_status status = restore(pool, address, bytes);
    mutex_drop(&pool->all->lock);
    return status;
}

/* The block is in no tree, and so is this thread's. */
static void free_block(struct private_pool *pool, struct piece *block, uint64_t branch,
                       const gpubuf_timeline *own, gpubuf_fence_set *fences, bool is_shared)
{
    if (block->timeline != own) {
        fences_add(fences, timeline_mark(block->timeline));
    }
    if (branch && block->branch == branch && !is_shared) {
        fences_clear(fences); /* only the graph has used it */
    }
    /* A capture may want this memory, and no event can be recorded then. */
    for (uint32_t i = 0; i < fences->count; i++) {
        (void)fence_record(gpubuf_fences(fences)[i]);
    }
    mutex_take(&pool->all->lock);
    const bool is_of_another_branch =
        pieces_branch_is_open(&pool->pieces, block->branch) && block->branch != branch;
    if (pool->captures && (!branch || is_shared || is_of_another_branch)) {
        branch = ++pool->all->latest_branch; /* which no context has */
    }
    pieces_give(&pool->pieces, block, branch, fences);
    pool->blocks--;
    mutex_drop(&pool->all->lock);
    fences_clear(fences);
}

/* The graph may read the block at every launch, so its bytes must stay as they are. */
static gpubuf_status keep_ordinary_block(struct private_pool *pool, struct allocator *allocator,
                                         void *pointer, gpubuf_fence_set *fences)
{
    struct kept_block *const kept = malloc(sizeof *kept);
    if (!kept) {
        fences_clear(fences);
        return fail_malloc("a block's record");
    }
    if (!allocator_rename(allocator, pointer, kept)) {
        free(kept);
        return allocator_free(allocator, pointer, fences); /* which words the error */
    }
    mutex_take(&pool->all->lock);
    *kept = (struct kept_block){.next = pool->kept, .fences = *fences};
    pool->kept = kept;
    pool->table_entries++;
    mutex_drop(&pool->all->lock);
    return GPUBUF_OK;
}

gpubuf_status private_pools_free(struct private_pools *all, struct pool_use use,
                                 struct allocator *allocator, void *pointer,
                                 gpubuf_fence_set *fences, bool is_shared)
{
    mutex_take(&all->lock);
    struct piece *const *const found = tfind(&pointer, &all->blocks, compare_addresses);
    struct piece *const block = found ? *found : NULL;
    struct private_pool *const pool =
        block ? CONTAINER_OF(block->slab->owner, struct private_pool, pieces) : NULL;
    const bool may_free = pool && (!use.branch || pool == use.pool);
    if (may_free) {
        unlist(pool, block);
    }
    mutex_drop(&all->lock);
    if (may_free) {
        free_block(pool, block, use.branch, allocator->request.timeline, fences, is_shared);
        return GPUBUF_OK;
    }
    if (pool) {
        fences_clear(fences);
        return fail(GPUBUF_ERROR_CAPTURING,
                    "gpubuf_free: %p is of another private pool than the capture's; free it once "
                    "the graph is no longer launched",
                    pointer);
    }
    return use.branch ? keep_ordinary_block(use.pool, allocator, pointer, fences)
                      : allocator_free(allocator, pointer, fences);
}

gpubuf_status private_pool_trim(struct private_pool *pool, struct allocator *allocator,
                                gpubuf_fence launches)
{
    struct slab *unused = NULL;
    struct kept_block *kept = NULL;
    gpubuf_fence_set pending = {0};
    mutex_take(&pool->all->lock);
    const gpubuf_status status = refuse_during_capture(pool);
    if (status == GPUBUF_OK) {
        kept = pool->kept;
        pool->kept = NULL;
        pool->table_entries = 0;
        for (struct slab **link = &pool->pieces.slabs; *link;) {
            struct slab *const slab = *link;
            if (pieces_remove_slab(&pool->pieces, link, &pending)) {
                slab->next = unused;
                unused = slab;
            } else {
                pool->table_entries++;
                link = &slab->next;
            }
        }
    }
    mutex_drop(&pool->all->lock);

    fences_add(&pending, launches);
    while (unused) {
        struct slab *const slab = unused;
        gpubuf_fence_set fences = {0};
        unused = slab->next;
        fences_add_all(&fences, &pending);
        give_slab_back(allocator, slab, &fences);
    }
    fences_clear(&pending);
    while (kept) {
        struct kept_block *const block = kept;
        kept = block->next;
        fences_add(&block->fences, launches);
        (void)allocator_free(allocator, block, &block->fences);
        free(block);
    }
    return status;
}

struct private_totals private_pools_totals(struct private_pools *all, int place)
{
    struct private_totals totals = {0};
    mutex_take(&all->lock);
    for (const struct private_pool *pool = all->first; pool; pool = pool->next) {
        if (pool->device == place) {
            totals.used_bytes += pool->pieces.live_bytes;
            totals.free_bytes += pool->pieces.slab_bytes - pool->pieces.live_bytes;
            totals.blocks += pool->blocks;
            totals.table_entries += pool->table_entries;
        }
    }
    mutex_drop(&all->lock);
    return totals;
}
