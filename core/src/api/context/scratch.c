/* A context's scratch areas, and who owns them. */
#include "core/src/api/context/context.h"

static gpubuf_status check_kind(gpubuf_context *context, gpubuf_scratch kind, const char *call)
{
    TRY(context_check(context, call));
    if ((unsigned)kind >= SCRATCH_KINDS) {
        return fail(GPUBUF_ERROR_INVALID, "%s: %d is no kind of scratch", call, (int)kind);
    }
    return GPUBUF_OK;
}

static gpubuf_status check_ownable(gpubuf_context *context, const void *memory)
{
    if (!allocator_knows(&context->allocator, memory)) {
        return fail(GPUBUF_ERROR_INVALID,
                    "a context can own only scratch from gpubuf_malloc, and %p is not", memory);
    }
    return GPUBUF_OK;
}

/* Freeing and allocating may wait for the GPU, so neither is done under the resources' lock. */
static void replace(gpubuf_context *context, gpubuf_scratch kind, void *memory)
{
    struct shared_resources *const resources = context->movable.resources;
    mutex_take(&resources->lock);
    void *const old = resources->scratch[kind];
    const bool frees = old != memory && resources->owns_scratch[kind];
    gpubuf_timeline *const special = resources->special;
    if (old != memory) {
        resources->scratch[kind] = memory;
        resources->owns_scratch[kind] = false;
    }
    mutex_drop(&resources->lock);
    if (frees) {
        /* The caller's transfers on the special stream may be using it too. */
        allocator_free_behind_context(&context->allocator, old, special);
    }
}

void scratch_drop(gpubuf_context *context)
{
    for (gpubuf_scratch kind = 0; (int)kind < SCRATCH_KINDS; kind++) {
        replace(context, kind, NULL);
    }
}

gpubuf_status scratch_give(gpubuf_context *context, const gpubuf_context_options *options)
{
    void *const given[SCRATCH_KINDS] = {
        [GPUBUF_SCRATCH_REDUCTION] = options->reduction_scratch,
        [GPUBUF_SCRATCH_SCALAR] = options->scalar_scratch,
        [GPUBUF_SCRATCH_ALLOCATION] = options->allocation_scratch,
    };
    const bool owns = options->flags & GPUBUF_CONTEXT_OWN_SCRATCH;
    for (int kind = 0; kind < SCRATCH_KINDS; kind++) {
        if (owns && given[kind]) {
            TRY(check_ownable(context, given[kind]));
        }
    }
    for (int kind = 0; kind < SCRATCH_KINDS; kind++) {
        context->movable.resources->scratch[kind] = given[kind];
        context->movable.resources->owns_scratch[kind] = owns && given[kind];
    }
    return GPUBUF_OK;
}

/* Makes `made` the scratch, unless that is NULL or there is one. Returns what there is then. */
static void *share(struct shared_resources *resources, gpubuf_scratch kind, void *made)
{
    mutex_take(&resources->lock);
    if (made && !resources->scratch[kind]) {
        resources->scratch[kind] = made;
        resources->owns_scratch[kind] = true;
    }
    void *const scratch = resources->scratch[kind];
    mutex_drop(&resources->lock);
    return scratch;
}

static gpubuf_status get_shared(gpubuf_context *context, gpubuf_scratch kind, void **out)
{
    void *scratch = share(context->movable.resources, kind, NULL);
    if (!scratch) {
        const bool scalar = kind == GPUBUF_SCRATCH_SCALAR;
        void *made = NULL;
        TRY(context_enter(context, "gpubuf_context_scratch"));
        TRY(allocator_allocate(&context->allocator, scalar ? GPUBUF_HOST : context->lane.place,
                               scalar ? GPUBUF_SCALAR_SCRATCH_BYTES : GPUBUF_DEVICE_SCRATCH_BYTES,
                               GPUBUF_ALIGNMENT, &made));
        scratch = share(context->movable.resources, kind, made);
        if (scratch != made) { /* a copy in another thread was quicker */
            allocator_free_behind_context(&context->allocator, made, NULL);
        }
    }
    *out = scratch;
    return GPUBUF_OK;
}

static gpubuf_status get(gpubuf_context *context, gpubuf_scratch kind, void **out, const char *call)
{
    TRY(check_kind(context, kind, call));
    TRY(check_given(out, "out", call));
    if (context->movable.copy_scratch[kind]) {
        *out = context->movable.copy_scratch[kind];
        return GPUBUF_OK;
    }
    return get_shared(context, kind, out);
}

gpubuf_status gpubuf_context_scratch(gpubuf_context *context, gpubuf_scratch kind, void **out)
{
    return context_record(context, get(context, kind, out, __func__));
}

static gpubuf_status set(gpubuf_context *context, gpubuf_scratch kind, void *memory,
                         const char *call)
{
    TRY(check_kind(context, kind, call));
    TRY(context_enter(context, call));
    if (context->movable.is_copy) {
        context->movable.copy_scratch[kind] = memory;
        return GPUBUF_OK;
    }
    replace(context, kind, memory);
    return GPUBUF_OK;
}

gpubuf_status gpubuf_context_set_scratch(gpubuf_context *context, gpubuf_scratch kind, void *memory)
{
    return context_record(context, set(context, kind, memory, __func__));
}

gpubuf_status gpubuf_context_reset(gpubuf_context *context)
{
    for (gpubuf_scratch kind = 0; (int)kind < SCRATCH_KINDS; kind++) {
        TRY(context_record(context, set(context, kind, NULL, __func__)));
    }
    return gpubuf_context_clear_error(context);
}

bool gpubuf_context_owns_scratch(const gpubuf_context *context, gpubuf_scratch kind)
{
    if (!handle_is(context, CONTEXT_MAGIC) || (unsigned)kind >= SCRATCH_KINDS ||
        context->movable.is_copy) {
        return false;
    }
    mutex_take(&context->movable.resources->lock);
    const bool owns = context->movable.resources->owns_scratch[kind];
    mutex_drop(&context->movable.resources->lock);
    return owns;
}

static gpubuf_status set_owns(gpubuf_context *context, gpubuf_scratch kind, bool owns,
                              const char *call)
{
    TRY(check_kind(context, kind, call));
    if (context->movable.is_copy) {
        return owns ? fail(GPUBUF_ERROR_INVALID, "%s: a copied context never owns", call)
                    : GPUBUF_OK;
    }
    struct shared_resources *const resources = context->movable.resources;
    mutex_take(&resources->lock);
    const gpubuf_status status =
        owns ? check_ownable(context, resources->scratch[kind]) : GPUBUF_OK;
    if (status == GPUBUF_OK) {
        resources->owns_scratch[kind] = owns;
    }
    mutex_drop(&resources->lock);
    return status;
}

gpubuf_status gpubuf_context_set_owns_scratch(gpubuf_context *context, gpubuf_scratch kind,
                                              bool owns)
{
    return context_record(context, set_owns(context, kind, owns, __func__));
}

bool gpubuf_context_is_initialized(const gpubuf_context *context)
{
    if (!handle_is(context, CONTEXT_MAGIC)) {
        return false;
    }
    bool any = false;
    mutex_take(&context->movable.resources->lock);
    for (int kind = 0; kind < SCRATCH_KINDS; kind++) {
        any =
            any || context->movable.resources->scratch[kind] || context->movable.copy_scratch[kind];
    }
    mutex_drop(&context->movable.resources->lock);
    return any;
}
