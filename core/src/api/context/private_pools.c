/* The public calls on private pools: their handles and checks. */
#include "core/src/api/context/context.h"

#include <gpubuf/private_pool.h>
#include <stdlib.h>

struct gpubuf_private_pool {
    struct handle handle;
    gpubuf_runtime *runtime;
    atomic_size_t contexts; /* that use it */
    struct private_pool memory;
};

static gpubuf_status pool_check(gpubuf_private_pool *pool, const char *call)
{
    TRY(handle_check(pool, PRIVATE_POOL_MAGIC, "private pool", call));
    return runtime_check(pool->runtime, call);
}

/* Both are good, and the context is not capturing. */
static gpubuf_status enter_with_pool(gpubuf_context *context, gpubuf_private_pool *pool,
                                     const char *call)
{
    TRY(context_enter(context, call));
    TRY(pool_check(pool, call));
    if (pool->runtime != context->runtime) {
        return fail(GPUBUF_ERROR_INVALID, "%s: the private pool belongs to another runtime", call);
    }
    return GPUBUF_OK;
}

static gpubuf_status name_the_call(gpubuf_status status, const char *call)
{
    return status == GPUBUF_OK ? status : fail(status, "%s: %s", call, gpubuf_last_error());
}

gpubuf_status gpubuf_private_pool_create(gpubuf_runtime *runtime, int device,
                                         gpubuf_private_pool **out)
{
    TRY(runtime_check(runtime, __func__));
    TRY(check_given(out, "out", __func__));
    if (device == GPUBUF_HOST) {
        return fail(GPUBUF_ERROR_INVALID, "%s: a private pool is of a device, not of the host",
                    __func__);
    }
    TRY(runtime_resolve_device(runtime, device, &device));
    gpubuf_private_pool *const pool = malloc(sizeof *pool);
    if (!pool) {
        return fail_malloc("a private pool");
    }
    *pool = (gpubuf_private_pool){.handle.magic = PRIVATE_POOL_MAGIC, .runtime = runtime};
    private_pool_start(&pool->memory, &runtime->private_pools, device);
    runtime_retain(runtime);
    *out = pool;
    return GPUBUF_OK;
}

void context_leave_pool(gpubuf_context *context)
{
    struct pool_use *const use = &context->pool_use;
    if (use->branch) { /* its thread has ended in mid-capture */
        private_pool_end_capture(use);
    }
    if (use->pool) {
        CONTAINER_OF(use->pool, gpubuf_private_pool, memory)->contexts--;
        use->pool = NULL;
    }
}

static gpubuf_status use_pool(gpubuf_context *context, gpubuf_private_pool *pool, const char *call)
{
    TRY(pool ? enter_with_pool(context, pool, call) : context_enter(context, call));
    if (pool && pool->memory.device != context->lane.place) {
        return fail(GPUBUF_ERROR_INVALID,
                    "%s: the private pool is of device %d, and the context is not", call,
                    pool->memory.device);
    }
    if (pool) {
        pool->contexts++; /* first, since it may be the pool that the context has */
    }
    context_leave_pool(context);
    context->pool_use.pool = pool ? &pool->memory : NULL;
    context_refresh(context);
    return GPUBUF_OK;
}

gpubuf_status gpubuf_context_use_pool(gpubuf_context *context, gpubuf_private_pool *pool)
{
    return context_record(context, use_pool(context, pool, __func__));
}

static gpubuf_status trim(gpubuf_context *context, gpubuf_private_pool *pool, const char *call)
{
    gpubuf_fence launches;
    TRY(enter_with_pool(context, pool, call));
    TRY(name_the_call(timeline_mark_vouched(context->lane.timeline, &launches), call));
    return name_the_call(private_pool_trim(&pool->memory, &context->allocator, launches), call);
}

gpubuf_status gpubuf_private_pool_trim(gpubuf_context *context, gpubuf_private_pool *pool)
{
    return context_record(context, trim(context, pool, __func__));
}

static gpubuf_status release(gpubuf_context *context, gpubuf_private_pool *pool, const char *call)
{
    TRY(enter_with_pool(context, pool, call));
    gpubuf_runtime *const runtime = pool->runtime;
    const bool is_used_here = context->pool_use.pool == &pool->memory;
    /* Under one lock: another thread may allocate and leave the pool, or join it and free. */
    mutex_take(&runtime->private_pools.lock);
    const size_t other_contexts = pool->contexts - is_used_here;
    const size_t blocks = pool->memory.blocks;
    mutex_drop(&runtime->private_pools.lock);
    if (blocks) {
        return fail(GPUBUF_ERROR_BUSY, "%s: the pool has %zu live block(s); free them first", call,
                    blocks);
    }
    if (other_contexts) {
        return fail(GPUBUF_ERROR_BUSY,
                    "%s: %zu other context(s) use the pool; release them, or give "
                    "gpubuf_context_use_pool NULL",
                    call, other_contexts);
    }
    TRY(trim(context, pool, call));
    if (is_used_here) {
        context_leave_pool(context);
        context_refresh(context);
    }
    private_pool_end(&pool->memory);
    handle_quarantine(runtime, &pool->handle, NULL);
    return GPUBUF_OK;
}

gpubuf_status gpubuf_private_pool_release(gpubuf_context *context, gpubuf_private_pool *pool)
{
    if (!pool) {
        return GPUBUF_OK;
    }
    TRY(context_record(context, release(context, pool, __func__)));
    runtime_release(context->runtime);
    return GPUBUF_OK;
}

gpubuf_status gpubuf_private_pool_restore(gpubuf_private_pool *pool, void *address, size_t bytes)
{
    TRY(pool_check(pool, __func__));
    if ((uintptr_t)address % GPUBUF_ALIGNMENT || bytes == 0 || bytes > PTRDIFF_MAX) {
        return fail(GPUBUF_ERROR_INVALID,
                    "%s: %zu bytes at %p cannot be a block, which has some bytes and starts at a "
                    "multiple of %d",
                    __func__, bytes, address, GPUBUF_ALIGNMENT);
    }
    return name_the_call(private_pool_restore(&pool->memory, address, bytes), __func__);
}

gpubuf_status gpubuf_private_pool_each_slab(gpubuf_private_pool *pool, gpubuf_slab_visitor *visit,
                                            void *user)
{
    TRY(pool_check(pool, __func__));
    if (!visit) {
        return fail(GPUBUF_ERROR_INVALID, "%s: `visit` is NULL", __func__);
    }
    mutex_take(&pool->runtime->private_pools.lock);
    for (const struct slab *slab = pool->memory.pieces.slabs; slab; slab = slab->next) {
        const size_t bytes = pieces_run_bytes(slab);
        if (bytes) {
            visit(user, slab->address, bytes);
        }
    }
    mutex_drop(&pool->runtime->private_pools.lock);
    return GPUBUF_OK;
}
