/* gpubuf_malloc and gpubuf_free: their checks, and the choice of the allocator's warm path. */
#include "core/src/api/context/context.h"

/* context_enter, but a capture with a private pool is let through. */
static gpubuf_status enter_for_memory(gpubuf_context *context, const char *call)
{
    TRY(context_check(context, call));
    if (context->capturing && !context->pool_use.pool) {
        return fail(GPUBUF_ERROR_CAPTURING,
                    "%s: the context's stream is capturing a graph, which would go on using freed "
                    "memory; call gpubuf_context_use_pool before gpubuf_context_begin_capture",
                    call);
    }
    return context->capturing ? GPUBUF_OK : context_enter(context, call);
}

static gpubuf_status check_and_allocate(gpubuf_context *context, size_t bytes, size_t alignment,
                                        void **out, const char *call)
{
    TRY(enter_for_memory(context, call));
    TRY(check_given(out, "out", call));
    if (alignment == 0 || (alignment & (alignment - 1))) {
        return fail(GPUBUF_ERROR_INVALID, "%s: the alignment %zu is not a power of two", call,
                    alignment);
    }
    if (bytes > PTRDIFF_MAX || alignment > PTRDIFF_MAX - bytes) {
        return fail(GPUBUF_ERROR_RANGE, "%s: %zu bytes aligned to %zu overflow the address space",
                    call, bytes, alignment);
    }
    if (bytes == 0) {
        *out = NULL;
        return GPUBUF_OK;
    }
    if (context->pool_use.pool) {
        return private_pool_allocate(context->pool_use, &context->allocator, bytes, alignment, out);
    }
    const gpubuf_strategy_stack *const strategy = context->allocator.strategy;
    if (context->lane.place == GPUBUF_HOST && strategy->ops.start_page_locking) {
        TRY(strategy->ops.start_page_locking(
            strategy->owners[GPUBUF_SLOT(gpubuf_strategy, start_page_locking)]));
    }
    return allocator_allocate(&context->allocator, context->lane.place, bytes, alignment, out);
}

static NOT_INLINED gpubuf_status malloc_with_checks(gpubuf_context *context, size_t bytes,
                                                    void **out)
{
    return context_record(
        context, check_and_allocate(context, bytes, GPUBUF_ALIGNMENT, out, "gpubuf_malloc"));
}

gpubuf_status gpubuf_malloc(gpubuf_context *context, size_t bytes, void **out)
{
    if (UNLIKELY(!context_allows_fast_path(context) || !context->allocator.spares || !out ||
                 bytes == 0 || bytes > PTRDIFF_MAX - GPUBUF_ALIGNMENT)) {
        return malloc_with_checks(context, bytes, out);
    }
    struct allocator *const allocator = &context->allocator;
    allocator->request.bytes = bytes;
    const gpubuf_status status =
        allocator_serve(allocator, &allocator->request, GPUBUF_ALIGNMENT, out);
    return LIKELY(status == GPUBUF_OK) ? GPUBUF_OK : context_record(context, status);
}

static gpubuf_status try_malloc(gpubuf_context *context, size_t bytes, void **out, const char *call)
{
    TRY(context_allows_fast_path(context) ? GPUBUF_OK : context_enter(context, call));
    if (context->lane.place == GPUBUF_HOST || context->pool_use.pool) {
        return fail(GPUBUF_ERROR_UNSUPPORTED,
                    "%s: host memory and private pools may need a wait; use gpubuf_malloc", call);
    }
    struct allocator *const allocator = &context->allocator;
    allocator->request.bytes = bytes;
    allocator->request.flags = GPUBUF_REQUEST_NO_WAIT;
    const gpubuf_status status =
        allocator->spares && out && bytes && bytes <= PTRDIFF_MAX - GPUBUF_ALIGNMENT
            ? allocator_serve(allocator, &allocator->request, GPUBUF_ALIGNMENT, out)
            : check_and_allocate(context, bytes, GPUBUF_ALIGNMENT, out, call);
    allocator->request.flags = 0;
    return status;
}

gpubuf_status gpubuf_try_malloc(gpubuf_context *context, size_t bytes, void **out)
{
    const gpubuf_status status = try_malloc(context, bytes, out, __func__);
    return status == GPUBUF_OK || status == GPUBUF_ERROR_OUT_OF_MEMORY
               ? status
               : context_record(context, status);
}

gpubuf_status gpubuf_malloc_aligned(gpubuf_context *context, size_t bytes, size_t alignment,
                                    void **out)
{
    return context_record(context, check_and_allocate(context, bytes, alignment, out, __func__));
}

static gpubuf_status refuse_to_free(gpubuf_status status, const char *call)
{
    return fail(status, "%s: the block is still live, so free it again later: %s", call,
                gpubuf_last_error());
}

/* Clears `fences`. `is_shared` says that other contexts were named as users. */
static FAST_PATH gpubuf_status free_behind(gpubuf_context *context, void *pointer,
                                           gpubuf_fence_set *fences, bool is_shared)
{
    struct private_pools *const pools = &context->runtime->private_pools;
    if (pools->block_count || context->capturing) {
        return private_pools_free(pools, context->pool_use, &context->allocator, pointer, fences,
                                  is_shared);
    }
    return allocator_free(&context->allocator, pointer, fences);
}

static gpubuf_status check_and_free(gpubuf_context *context, void *pointer,
                                    gpubuf_context *const *users, size_t count, const char *call)
{
    TRY(enter_for_memory(context, call));
    TRY(count ? check_given(users, "users", call) : GPUBUF_OK);
    bool is_shared = false;
    for (size_t i = 0; i < count; i++) {
        TRY(context_check(users[i], call));
        is_shared |= users[i] != context;
        if (users[i]->runtime != context->runtime) {
            return fail(GPUBUF_ERROR_INVALID, "%s: user %zu belongs to another runtime", call, i);
        }
    }
    if (!pointer) {
        return GPUBUF_OK;
    }
    gpubuf_fence_set fences = {0};
    for (size_t i = 0; i <= count; i++) {
        const gpubuf_context *const user = i < count ? users[i] : context;
        gpubuf_fence fence;
        const gpubuf_status status = timeline_mark_vouched(user->lane.timeline, &fence);
        if (status != GPUBUF_OK) {
            fences_clear(&fences);
            return refuse_to_free(status, call);
        }
        fences_add(&fences, fence);
    }
    return free_behind(context, pointer, &fences, is_shared);
}

gpubuf_status gpubuf_free_after(gpubuf_context *context, void *pointer,
                                gpubuf_context *const *users, size_t count)
{
    return context_record(context, check_and_free(context, pointer, users, count, __func__));
}

static gpubuf_status free_many(gpubuf_context *context, void **pointers, size_t count,
                               const char *call)
{
    TRY(enter_for_memory(context, call));
    if (count == 0) {
        return GPUBUF_OK;
    }
    TRY(check_given(pointers, "pointers", call));
    gpubuf_fence fence;
    const gpubuf_status status = timeline_mark_vouched(context->lane.timeline, &fence);
    if (status != GPUBUF_OK) {
        return refuse_to_free(status, call);
    }
    for (size_t i = 0; i < count; i++) {
        if (pointers[i]) {
            gpubuf_fence_set fences = {0};
            fences_add(&fences, fence);
            TRY(free_behind(context, pointers[i], &fences, false));
            pointers[i] = NULL;
        }
    }
    return GPUBUF_OK;
}

gpubuf_status gpubuf_free_many(gpubuf_context *context, void **pointers, size_t count)
{
    return context_record(context, free_many(context, pointers, count, __func__));
}

/* `tried` is what allocator_try_free said, or would have. */
static NOT_INLINED gpubuf_status free_slowly(gpubuf_context *context, void *pointer,
                                             gpubuf_status tried)
{
    return context_record(context, tried == GPUBUF_ERROR_INVALID
                                       ? check_and_free(context, pointer, NULL, 0, "gpubuf_free")
                                       : refuse_to_free(tried, "gpubuf_free"));
}

gpubuf_status gpubuf_free(gpubuf_context *context, void *pointer)
{
    const gpubuf_status status = LIKELY(context_allows_fast_path(context))
                                     ? allocator_try_free(&context->allocator, pointer)
                                     : GPUBUF_ERROR_INVALID;
    return LIKELY(status == GPUBUF_OK) ? GPUBUF_OK : free_slowly(context, pointer, status);
}
