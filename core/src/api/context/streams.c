/* A context's streams: its own, the special one, and graph capture. */
#include "core/src/api/context/context.h"

gpubuf_stream gpubuf_context_stream(gpubuf_context *context)
{
    return handle_is(context, CONTEXT_MAGIC) && context->lane.timeline
               ? context->lane.timeline->queue.stream
               : NULL;
}

gpubuf_status gpubuf_context_make_current(gpubuf_context *context)
{
    TRY(context_check(context, __func__));
    if (!context->lane.timeline) {
        return GPUBUF_OK;
    }
    return context_record(context, GPUBUF_STRATEGY_CALL(&context->runtime->strategy, make_current,
                                                        context->lane.place));
}

gpubuf_status gpubuf_context_synchronize(gpubuf_context *context)
{
    gpubuf_status status = context_enter(context, __func__);
    if (status == GPUBUF_OK) {
        status = fence_wait(timeline_advance(context->lane.timeline));
    }
    return context_record(context, status);
}

enum special_use {
    GET_STREAM,
    BEGIN_TRANSFER,
    COMMIT_TRANSFER
};

/* The resources' lock makes this thread the special timeline's one user. */
static gpubuf_status use_special_locked(gpubuf_context *context, enum special_use use,
                                        gpubuf_stream *out)
{
    struct shared_resources *const resources = context->movable.resources;
    assert_locked(&resources->lock);
    if (use == COMMIT_TRANSFER) {
        return resources->special ? GPUBUF_FLOW_CALL(&context->runtime->flow, commit_transfer,
                                                     &context->lane, resources->special)
                                  : GPUBUF_OK;
    }
    if (!resources->special) {
        TRY(timeline_create(&context->runtime->order, context->lane.place, 0, &resources->special));
    }
    if (use == BEGIN_TRANSFER) {
        return timeline_wait(resources->special, timeline_advance(context->lane.timeline));
    }
    *out = resources->special->queue.stream;
    return GPUBUF_OK;
}

static gpubuf_status use_special(gpubuf_context *context, enum special_use use, gpubuf_stream *out,
                                 const char *call)
{
    TRY(use == GET_STREAM ? context_check(context, call) : context_enter(context, call));
    TRY(check_given(out, "out", call));
    if (!context->lane.timeline) {
        *out = NULL;
        return GPUBUF_OK;
    }
    mutex_take(&context->movable.resources->lock);
    const gpubuf_status status = use_special_locked(context, use, out);
    mutex_drop(&context->movable.resources->lock);
    return status;
}

gpubuf_status gpubuf_context_special_stream(gpubuf_context *context, gpubuf_stream *out)
{
    return context_record(context, use_special(context, GET_STREAM, out, __func__));
}

gpubuf_status gpubuf_begin_transfer(gpubuf_context *context)
{
    gpubuf_stream unused;
    return context_record(context, use_special(context, BEGIN_TRANSFER, &unused, __func__));
}

gpubuf_status gpubuf_commit_transfer(gpubuf_context *context)
{
    gpubuf_stream unused;
    return context_record(context, use_special(context, COMMIT_TRANSFER, &unused, __func__));
}

static gpubuf_status begin_capture(gpubuf_context *context, const char *call)
{
    TRY(context_enter(context, call));
    gpubuf_timeline *const timeline = context->lane.timeline;
    TRY(timeline ? timeline_begin_capture(timeline) : GPUBUF_OK);
    context->capturing = true;
    context->actions_before_capture = context->open_actions;
    if (context->pool_use.pool) {
        private_pool_begin_capture(&context->pool_use);
    }
    context_refresh(context);
    return GPUBUF_OK;
}

gpubuf_status gpubuf_context_begin_capture(gpubuf_context *context)
{
    return context_record(context, begin_capture(context, __func__));
}

static gpubuf_status end_capture(gpubuf_context *context, const char *call)
{
    TRY(context_check(context, call));
    if (!context->capturing) {
        return fail(GPUBUF_ERROR_INVALID, "%s: the context is not capturing", call);
    }
    if (context->open_actions != context->actions_before_capture) {
        return fail(GPUBUF_ERROR_BUSY, "%s: register the captured actions first", call);
    }
    context->capturing = false;
    if (context->pool_use.pool) {
        private_pool_end_capture(&context->pool_use);
    }
    if (context->lane.timeline) {
        timeline_end_capture(context->lane.timeline);
    }
    context_refresh(context);
    return GPUBUF_OK;
}

gpubuf_status gpubuf_context_end_capture(gpubuf_context *context)
{
    return context_record(context, end_capture(context, __func__));
}
