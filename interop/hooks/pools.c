/* The hooks' private pools: their captures, and their end. */
#include "interop/hooks/pools.h"

#include "interop/hooks/held_back.h"

#include <stdlib.h>

enum {
    /* What a pool takes for its first block, however small. */
    LEAST_POOL_BYTES = 2 << 20
};

struct branch {
    struct branch *next;
    const struct stream *stream;
    gpubuf_context *context;
};

struct gpubuf_hooks_pool {
    gpubuf_private_pool *memory;
    int device;
    atomic_size_t most_bytes; /* that it can be holding: all that was ever asked of it */
    atomic_bool is_released;

    mutex capture_lock; /* protects the next three */
    uint64_t capture;   /* the number of the present one, or of the next */
    struct branch *branches;
    struct block *deferred; /* freed in the capture, and not just by the stream that made them */

    /* Once it is released. Protected by hooks.lock. */
    gpubuf_hooks_pool *next;
    uint64_t released_at; /* a value of hooks.hold_backs */
    size_t counted_bytes; /* its part of the device's `released_bytes` */
};

gpubuf_status gpubuf_hooks_pool_create(int device, gpubuf_hooks_pool **out)
{
    TRY(check_given(out, "the place for the result"));
    TRY(hooks_enter_device(device));
    gpubuf_hooks_pool *const pool = malloc(sizeof *pool);
    if (!pool) {
        return fail_malloc();
    }
    *pool = (gpubuf_hooks_pool){.device = device,
                                .most_bytes = LEAST_POOL_BYTES,
                                .capture_lock = MUTEX_INITIALIZER(RANK_CAPTURE),
                                .capture = 1};
    const gpubuf_status status = gpubuf_private_pool_create(hooks.runtime, device, &pool->memory);
    if (status != GPUBUF_OK) {
        free(pool);
        return status;
    }
    *out = pool;
    return GPUBUF_OK;
}

gpubuf_status pool_check(const gpubuf_hooks_pool *pool, int device)
{
    if (pool->is_released) {
        return fail(GPUBUF_ERROR_INVALID, "the pool was released");
    }
    return pool->device == device ? GPUBUF_OK
                                  : fail(GPUBUF_ERROR_INVALID, "the pool is of device %d, not %d",
                                         pool->device, device);
}

static gpubuf_status allocate(gpubuf_context *context, struct block *made)
{
    TRY(gpubuf_malloc_aligned(context, made->bytes, GPUBUF_HOOKS_ALIGNMENT, &made->pointer));
    made->pool->most_bytes += made->bytes;
    return GPUBUF_OK;
}

gpubuf_status pool_allocate(gpubuf_context *context, struct block *made)
{
    TRY(gpubuf_context_use_pool(context, made->pool->memory));
    const gpubuf_status status = allocate(context, made);
    (void)gpubuf_context_use_pool(context, NULL);
    return status;
}

static struct branch *find_branch(const gpubuf_hooks_pool *pool, const struct stream *stream)
{
    assert_locked(&pool->capture_lock);
    struct branch *branch = pool->branches;
    while (branch && branch->stream != stream) {
        branch = branch->next;
    }
    return branch;
}

static gpubuf_status begin_branch(gpubuf_hooks_pool *pool, struct branch *branch)
{
    TRY(gpubuf_context_create(hooks.runtime, pool->device, &branch->context));
    TRY(gpubuf_context_use_pool(branch->context, pool->memory));
    return gpubuf_context_begin_capture(branch->context);
}

static gpubuf_status allocate_in_capture(gpubuf_hooks_pool *pool, struct block *made)
{
    struct branch *branch = find_branch(pool, made->owner.stream);
    if (!branch) {
        if (!(branch = malloc(sizeof *branch))) {
            return fail_malloc();
        }
        *branch = (struct branch){.next = pool->branches, .stream = made->owner.stream};
        const gpubuf_status status = begin_branch(pool, branch);
        if (status != GPUBUF_OK) {
            (void)gpubuf_context_release(branch->context);
            free(branch);
            return status;
        }
        pool->branches = branch;
    }
    made->capture = pool->capture;
    return allocate(branch->context, made);
}

gpubuf_status pool_allocate_in_capture(struct block *made)
{
    gpubuf_hooks_pool *const pool = made->pool;
    mutex_take(&pool->capture_lock);
    const gpubuf_status status = allocate_in_capture(pool, made);
    mutex_drop(&pool->capture_lock);
    return status;
}

gpubuf_status pool_restore(const struct block *made)
{
    gpubuf_private_pool *const memory = made->pool->memory;
    const gpubuf_status status = gpubuf_private_pool_restore(memory, made->pointer, made->bytes);
    if (status != GPUBUF_ERROR_BUSY) {
        return status;
    }
    TRY(reclaim(made->pool->device)); /* What is in the way may be freed, but held back. */
    return gpubuf_private_pool_restore(memory, made->pointer, made->bytes);
}

static void free_in_capture(gpubuf_hooks_pool *pool, struct block *freed)
{
    /* Since an earlier capture, a handle that does not last may have gone to another stream. */
    const bool knows_owner = freed->owner.stream->lasts || freed->capture == pool->capture;
    const struct branch *const branch =
        knows_owner && !freed->user_count && !freed->has_unknown_user
            ? find_branch(pool, freed->owner.stream)
            : NULL;
    if (branch && gpubuf_free(branch->context, freed->pointer) == GPUBUF_OK) {
        block_destroy(freed);
    } else {
        freed->next = pool->deferred;
        pool->deferred = freed;
    }
}

void pool_free(struct block *freed)
{
    gpubuf_hooks_pool *const pool = freed->pool;
    mutex_take(&pool->capture_lock);
    const bool is_released = pool->is_released;
    const bool is_in_capture = pool->branches && !is_released;
    /* A graph's results are used where it is launched, and nobody records those streams. The wait
       that follows the release covers that work only for the blocks that were freed before it. */
    freed->has_unknown_user |= is_released;
    if (is_in_capture) {
        free_in_capture(pool, freed);
    }
    mutex_drop(&pool->capture_lock);
    if (!is_in_capture) {
        free_or_hold_back(freed);
    }
}

/* Returns the deferred blocks. */
static struct block *end_branches(gpubuf_hooks_pool *pool)
{
    assert_locked(&pool->capture_lock);
    while (pool->branches) {
        struct branch *const branch = pool->branches;
        pool->branches = branch->next;
        (void)gpubuf_context_end_capture(branch->context);
        (void)gpubuf_context_use_pool(branch->context, NULL);
        (void)gpubuf_context_release(branch->context);
        free(branch);
    }
    pool->capture++;
    struct block *const deferred = pool->deferred;
    pool->deferred = NULL;
    return deferred;
}

static gpubuf_status enter_pool(const gpubuf_hooks_pool *pool)
{
    TRY(check_given(pool, "the pool"));
    return hooks_enter();
}

gpubuf_status gpubuf_hooks_pool_end_capture(gpubuf_hooks_pool *pool)
{
    TRY(enter_pool(pool));
    mutex_take(&pool->capture_lock);
    struct block *next = end_branches(pool);
    mutex_drop(&pool->capture_lock);
    while (next) {
        struct block *const freed = next;
        next = freed->next;
        free_or_hold_back(freed);
    }
    return GPUBUF_OK;
}

gpubuf_status gpubuf_hooks_pool_release(gpubuf_hooks_pool *pool)
{
    TRY(enter_pool(pool));
    if (atomic_exchange(&pool->is_released, true)) {
        return fail(GPUBUF_ERROR_INVALID, "the pool was released before");
    }
    struct device *const device = &hooks.devices[pool->device];
    word_lock_take(&hooks.lock);
    pool->released_at = ++hooks.hold_backs;
    pool->counted_bytes = pool->most_bytes;
    device->released_bytes += pool->counted_bytes;
    pool->next = device->released_pools;
    device->released_pools = pool;
    word_lock_drop(&hooks.lock);
    return GPUBUF_OK;
}

gpubuf_status gpubuf_hooks_pool_each_slab(gpubuf_hooks_pool *pool, gpubuf_slab_visitor *visit,
                                          void *user)
{
    TRY(enter_pool(pool));
    return gpubuf_private_pool_each_slab(pool->memory, visit, user);
}

/* True if nothing is left of it. Its launches, and the work on its deferred blocks, are over. */
static bool give_back(gpubuf_hooks_pool *pool)
{
    if (!mutex_try(&pool->capture_lock)) {
        return false;
    }
    struct block *next = end_branches(pool);
    mutex_drop(&pool->capture_lock);
    while (next) {
        struct block *const freed = next;
        next = freed->next;
        (void)gpubuf_free(hooks.host, freed->pointer);
        block_destroy(freed);
    }
    (void)gpubuf_private_pool_trim(hooks.host, pool->memory);
    return gpubuf_private_pool_release(hooks.host, pool->memory) == GPUBUF_OK;
}

void pools_reclaim(int device, uint64_t until)
{
    assert_locked(&hooks.reclaiming);
    struct device *const on = &hooks.devices[device];
    word_lock_take(&hooks.lock);
    gpubuf_hooks_pool *next = on->released_pools;
    on->released_pools = NULL;
    word_lock_drop(&hooks.lock);
    while (next) {
        gpubuf_hooks_pool *const pool = next;
        next = pool->next;
        const bool was_waited_for = pool->released_at <= until;
        const bool is_gone = was_waited_for && give_back(pool);
        word_lock_take(&hooks.lock);
        if (was_waited_for) {
            on->released_bytes -= pool->counted_bytes;
            pool->counted_bytes = 0;
        }
        if (!is_gone) {
            pool->next = on->released_pools;
            on->released_pools = pool;
        }
        word_lock_drop(&hooks.lock);
        if (is_gone) {
            free(pool);
        }
    }
}
