/* A context's scratch areas, and who owns them. */
#include "handles/context.h"
#include "handles/ledger.h"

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
    if (!ledgers_search(context->runtime->handles, memory, false, &context->ledger_hint)) {
        return fail(GPUBUF_ERROR_INVALID,
                    "a context can own only scratch from gpubuf_malloc, and %p is not", memory);
    }
    return GPUBUF_OK;
}

/* With the equipment's lock held, or as its last user. */
static void replace(gpubuf_context *context, gpubuf_scratch kind, void *memory)
{
    struct equipment *const equipment = context->own.equipment;
    if (equipment->scratch[kind] == memory) {
        return;
    }
    if (equipment->owns_scratch[kind]) {
        /* The caller's transfers may be using it too. */
        (void)block_free_behind(context, equipment->scratch[kind],
                                timeline_mark(equipment->special));
    }
    equipment->scratch[kind] = memory;
    equipment->owns_scratch[kind] = false;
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
        context->own.equipment->scratch[kind] = given[kind];
        context->own.equipment->owns_scratch[kind] = owns && given[kind];
    }
    return GPUBUF_OK;
}

static gpubuf_status get_shared(gpubuf_context *context, gpubuf_scratch kind, void **out)
{
    struct equipment *const equipment = context->own.equipment;
    if (!equipment->scratch[kind]) {
        const bool scalar = kind == GPUBUF_SCRATCH_SCALAR;
        TRY(context_enter(context, "gpubuf_context_scratch"));
        TRY(block_allocate(context, scalar ? GPUBUF_HOST : context->lane.place,
                           scalar ? GPUBUF_SCALAR_SCRATCH_BYTES : GPUBUF_DEVICE_SCRATCH_BYTES,
                           GPUBUF_ALIGNMENT, &equipment->scratch[kind]));
        equipment->owns_scratch[kind] = true;
    }
    *out = equipment->scratch[kind];
    return GPUBUF_OK;
}

static gpubuf_status get(gpubuf_context *context, gpubuf_scratch kind, void **out, const char *call)
{
    TRY(check_kind(context, kind, call));
    TRY(check_given(out, "out", call));
    if (context->own.copy_scratch[kind]) {
        *out = context->own.copy_scratch[kind];
        return GPUBUF_OK;
    }
    pthread_mutex_lock(&context->own.equipment->lock);
    const gpubuf_status status = get_shared(context, kind, out);
    pthread_mutex_unlock(&context->own.equipment->lock);
    return status;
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
    if (context->own.is_copy) {
        context->own.copy_scratch[kind] = memory;
        return GPUBUF_OK;
    }
    pthread_mutex_lock(&context->own.equipment->lock);
    replace(context, kind, memory);
    pthread_mutex_unlock(&context->own.equipment->lock);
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
        context->own.is_copy) {
        return false;
    }
    pthread_mutex_lock(&context->own.equipment->lock);
    const bool owns = context->own.equipment->owns_scratch[kind];
    pthread_mutex_unlock(&context->own.equipment->lock);
    return owns;
}

static gpubuf_status set_owns(gpubuf_context *context, gpubuf_scratch kind, bool owns,
                              const char *call)
{
    TRY(check_kind(context, kind, call));
    if (context->own.is_copy) {
        return owns ? fail(GPUBUF_ERROR_INVALID, "%s: a copied context never owns", call)
                    : GPUBUF_OK;
    }
    struct equipment *const equipment = context->own.equipment;
    pthread_mutex_lock(&equipment->lock);
    const gpubuf_status status =
        owns ? check_ownable(context, equipment->scratch[kind]) : GPUBUF_OK;
    if (status == GPUBUF_OK) {
        equipment->owns_scratch[kind] = owns;
    }
    pthread_mutex_unlock(&equipment->lock);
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
    pthread_mutex_lock(&context->own.equipment->lock);
    for (int kind = 0; kind < SCRATCH_KINDS; kind++) {
        any = any || context->own.equipment->scratch[kind] || context->own.copy_scratch[kind];
    }
    pthread_mutex_unlock(&context->own.equipment->lock);
    return any;
}
