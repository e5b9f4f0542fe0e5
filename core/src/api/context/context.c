/* The life of a context: making, copying, moving and releasing it. */
#include "core/src/api/context/context.h"

#include "core/src/api/context/open_actions.h"

#include <stdlib.h>

gpubuf_status context_check(gpubuf_context *context, const char *call)
{
    TRY(handle_check(context, CONTEXT_MAGIC, "context", call));
    return runtime_check(context->runtime, call);
}

gpubuf_status context_enter(gpubuf_context *context, const char *call)
{
    TRY(context_check(context, call));
    if (context_is_capturing(context)) {
        return fail(GPUBUF_ERROR_CAPTURING,
                    "%s: the context's stream is capturing a graph; do this before "
                    "gpubuf_context_begin_capture or after gpubuf_context_end_capture",
                    call);
    }
    gpubuf_timeline *const timeline = context->lane.timeline;
    if (timeline && timeline->per_thread) {
        return timeline_enter_thread(timeline);
    }
    /* The capture of another context on its stream has ended. */
    if (!context_allows_fast_path(context) && !context->pool_use.pool) {
        context_refresh(context);
    }
    return GPUBUF_OK;
}

void context_refresh(gpubuf_context *context)
{
    const gpubuf_lane *const lane = &context->lane;
    timeline_set_fast_path_key(lane->timeline, &context->fast_path_key);
    const bool is_plain =
        !context->pool_use.pool && !(lane->timeline && lane->timeline->per_thread);
    context->fast_path_key = is_plain ? CONTEXT_MAGIC + fork_generation : 0;
    /* Last, since another thread that begins a capture on this stream clears the key too. */
    if (context_is_capturing(context)) {
        context->fast_path_key = 0;
    }
    context->allocator.request =
        (gpubuf_request){.place = lane->place, .lane = lane->index, .timeline = lane->timeline};
}

/* A context with no resources or timeline yet. */
static gpubuf_status make_bare(gpubuf_runtime *runtime, int place, gpubuf_context **out)
{
    struct handles *const handles = &runtime->handles;
    runtime->used = true;
    gpubuf_context *const context = aligned_alloc(CACHE_LINE, sizeof *context);
    struct block_table *const table = context ? block_tables_take(&runtime->block_tables) : NULL;
    if (!table) {
        free(context);
        return fail_malloc("a context");
    }
    *context = (gpubuf_context){.handle.magic = CONTEXT_MAGIC,
                                .runtime = runtime,
                                .allocator = {.strategy = &runtime->strategy,
                                              .table = table,
                                              .count = block_table_count(table, place),
                                              .holder = &runtime->holder,
                                              .lane = &context->lane,
                                              .all_tables = &runtime->block_tables},
                                .lane = {.place = place, .index = table->index}};
    *out = context;
    mutex_take(&handles->lock);
    context->next = handles->contexts;
    if (context->next) {
        context->next->previous = context;
    }
    handles->contexts = context;
    mutex_drop(&handles->lock);
    return GPUBUF_OK;
}

/* Undoes make_bare, and lets go of whatever timeline and resources it has been given. */
static void unmake(gpubuf_context *context)
{
    struct handles *const handles = &context->runtime->handles;
    struct shared_resources *const resources = context->movable.resources;
    timeline_set_fast_path_key(context->lane.timeline, NULL);
    if (context->movable.is_copy && context->leaves_timeline) {
        mutex_take(&resources->lock);
        context->lane.timeline->next_of_user = resources->of_ended_copies;
        resources->of_ended_copies = context->lane.timeline;
        mutex_drop(&resources->lock);
    } else if (context->movable.is_copy) {
        timeline_retire(context->lane.timeline);
    }
    if (resources && atomic_fetch_sub(&resources->users, 1) == 1) {
        /* Every user's work is on the one stream, so any of its timelines will do. */
        context->lane.timeline = resources->timeline;
        context->allocator.request.timeline = resources->timeline;
        scratch_drop(context);
        while (resources->of_ended_copies) {
            gpubuf_timeline *const timeline = resources->of_ended_copies;
            resources->of_ended_copies = timeline->next_of_user;
            timeline_retire(timeline);
        }
        timeline_retire(resources->special);
        timeline_retire(resources->timeline);
        free(resources);
    }
    context_drop_actions(context);
    context_leave_pool(context);
    allocator_destroy(&context->allocator);

    mutex_take(&handles->lock);
    *(context->previous ? &context->previous->next : &handles->contexts) = context->next;
    if (context->next) {
        context->next->previous = context->previous;
    }
    mutex_drop(&handles->lock);
    context->fast_path_key = 0;
    handle_quarantine(context->runtime, &context->handle, NULL);
}

void context_destroy(gpubuf_context *context)
{
    GPUBUF_FLOW_CALL(&context->runtime->flow, detach_context, &context->lane);
    unmake(context);
}

static unsigned timeline_flags(const gpubuf_context *context, bool at_once, bool stream_may_go)
{
    const bool records = at_once || context->runtime->records_every_action;
    return TIMELINE_ACCEPTS_BACKLOG | (records ? TIMELINE_RECORDS_AT_ONCE : 0) |
           (stream_may_go ? TIMELINE_STREAM_MAY_GO : 0);
}

static gpubuf_status make_resources(gpubuf_context *context, const gpubuf_context_options *options)
{
    struct shared_resources *const resources = malloc(sizeof *resources);
    if (!resources) {
        return fail_malloc("a context");
    }
    *resources =
        (struct shared_resources){.users = 1, .lock = MUTEX_INITIALIZER(RANK_SHARED_RESOURCES)};
    context->movable.resources = resources;
    const int place = context->lane.place;
    struct order *const order = &context->runtime->order;
    const bool at_once = options->flags & GPUBUF_CONTEXT_RECORD_AT_ONCE;
    if (options->flags & GPUBUF_CONTEXT_BORROW_STREAM) {
        TRY(timeline_borrow(order, (gpubuf_queue){options->stream, place},
                            timeline_flags(context, at_once, at_once), &resources->timeline));
    } else if (place != GPUBUF_HOST && gpubuf_has_device(context->runtime)) {
        TRY(timeline_create(order, place, timeline_flags(context, at_once, false),
                            &resources->timeline));
    }
    context->lane.timeline = resources->timeline;
    return GPUBUF_OK;
}

/* Shows a new context to the flow; unmakes it if that fails, or `status` is a failure. */
static gpubuf_status attach(gpubuf_context *context, gpubuf_status status, gpubuf_context **out)
{
    if (status == GPUBUF_OK) {
        context_refresh(context);
        status = GPUBUF_FLOW_CALL(&context->runtime->flow, attach_context, &context->lane);
    }
    if (status != GPUBUF_OK) {
        unmake(context);
        return status;
    }
    *out = context;
    return GPUBUF_OK;
}

gpubuf_status context_make(gpubuf_runtime *runtime, int place,
                           const gpubuf_context_options *options, gpubuf_context **out)
{
    gpubuf_context *context = NULL;
    TRY(make_bare(runtime, place, &context));
    TRY(attach(context, make_resources(context, options), &context));
    const gpubuf_status status = scratch_give(context, options);
    if (status != GPUBUF_OK) {
        context_destroy(context);
        return status;
    }
    *out = context;
    return GPUBUF_OK;
}

static gpubuf_status check_flags(const gpubuf_runtime *runtime, int place, uint32_t flags,
                                 const char *call)
{
    const uint32_t known =
        GPUBUF_CONTEXT_BORROW_STREAM | GPUBUF_CONTEXT_RECORD_AT_ONCE | GPUBUF_CONTEXT_OWN_SCRATCH;
    const bool borrows = flags & GPUBUF_CONTEXT_BORROW_STREAM;
    if (flags & ~known) {
        return fail(GPUBUF_ERROR_INVALID, "%s: unknown flags 0x%x", call, flags & ~known);
    }
    if (borrows && place == GPUBUF_HOST) {
        return fail(GPUBUF_ERROR_INVALID, "%s: a host context has no stream", call);
    }
    if (borrows && !gpubuf_has_device(runtime)) {
        return fail(GPUBUF_ERROR_NO_DEVICE,
                    "%s: there is no stream to borrow without a GPU; use gpubuf_context_create",
                    call);
    }
    return GPUBUF_OK;
}

static gpubuf_status create(gpubuf_runtime *runtime, int place, const gpubuf_context_options *given,
                            gpubuf_context **out, const char *call)
{
    gpubuf_context_options options;
    TRY(runtime_check(runtime, call));
    TRY(check_given(out, "out", call));
    TRY(options_read(&options, sizeof options, given, call));
    if (place != GPUBUF_HOST) {
        TRY(runtime_resolve_device(runtime, place, &place));
    }
    TRY(check_flags(runtime, place, options.flags, call));
    TRY(context_make(runtime, place, &options, out));
    runtime_retain(runtime);
    return GPUBUF_OK;
}

gpubuf_status gpubuf_context_create_with(gpubuf_runtime *runtime, int device,
                                         const gpubuf_context_options *options,
                                         gpubuf_context **out)
{
    return create(runtime, device, options, out, __func__);
}

gpubuf_status gpubuf_context_create(gpubuf_runtime *runtime, int device, gpubuf_context **out)
{
    return create(runtime, device, NULL, out, __func__);
}

gpubuf_status gpubuf_context_borrow(gpubuf_runtime *runtime, int device, gpubuf_stream stream,
                                    gpubuf_context **out)
{
    const gpubuf_context_options options = {
        .size = sizeof options, .flags = GPUBUF_CONTEXT_BORROW_STREAM, .stream = stream};
    return create(runtime, device, &options, out, __func__);
}

gpubuf_status gpubuf_context_host(gpubuf_runtime *runtime, gpubuf_context **out)
{
    return create(runtime, GPUBUF_HOST, NULL, out, __func__);
}

static gpubuf_status share_resources(gpubuf_context *copy, const gpubuf_context *source)
{
    copy->movable.is_copy = true;
    copy->movable.resources = source->movable.resources;
    atomic_fetch_add(&copy->movable.resources->users, 1);
    for (int kind = 0; kind < SCRATCH_KINDS; kind++) {
        copy->movable.copy_scratch[kind] = source->movable.copy_scratch[kind];
    }
    /* A timeline has one user, and the copy may go to another thread. */
    const gpubuf_timeline *const shared = source->lane.timeline;
    if (!shared) {
        return GPUBUF_OK;
    }
    return timeline_borrow(&copy->runtime->order, shared->queue,
                           timeline_flags(copy, false, !shared->stream_outlives_calls) |
                               (shared->stream_outlives_user ? TIMELINE_STREAM_STAYS : 0),
                           &copy->lane.timeline);
}

static gpubuf_status copy(gpubuf_context *source, gpubuf_context **out, const char *call)
{
    gpubuf_context *context = NULL;
    TRY(context_enter(source, call));
    TRY(check_given(out, "out", call));
    TRY(make_bare(source->runtime, source->lane.place, &context));
    TRY(attach(context, share_resources(context, source), out));
    runtime_retain(source->runtime);
    return GPUBUF_OK;
}

gpubuf_status gpubuf_context_copy(gpubuf_context *source, gpubuf_context **out)
{
    return context_record(source, copy(source, out, __func__));
}

static gpubuf_status check_idle(gpubuf_context *context, const char *call)
{
    if (context_open_actions(context)) {
        return fail(GPUBUF_ERROR_BUSY,
                    "%s: the context has %zu open action(s); register or cancel them first", call,
                    context_open_actions(context));
    }
    return GPUBUF_OK;
}

static gpubuf_status move(gpubuf_context *source, gpubuf_context **out, const char *call)
{
    TRY(context_enter(source, call));
    TRY(check_idle(source, call));
    TRY(create(source->runtime, source->lane.place, NULL, out, call));
    gpubuf_context *const target = *out;
    const struct movable_state fresh = target->movable;
    gpubuf_timeline *const fresh_timeline = target->lane.timeline;
    target->movable = source->movable;
    target->lane.timeline = source->lane.timeline;
    source->movable = fresh;
    source->lane.timeline = fresh_timeline;
    context_refresh(target);
    context_refresh(source);
    return GPUBUF_OK;
}

gpubuf_status gpubuf_context_move(gpubuf_context *source, gpubuf_context **out)
{
    return context_record(source, move(source, out, __func__));
}

/* Seals, or unseals, every timeline of the stream that its last user has. */
static gpubuf_status seal_all(gpubuf_context *context, bool seals)
{
    const struct shared_resources *const resources = context->movable.resources;
    gpubuf_timeline *timeline = resources->timeline;
    if (timeline) {
        timeline->next_of_user = resources->of_ended_copies;
    }
    if (timeline && context->movable.is_copy) {
        context->lane.timeline->next_of_user = timeline;
        timeline = context->lane.timeline;
    }
    for (; timeline; timeline = timeline->next_of_user) {
        if (seals) {
            TRY(timeline_seal(timeline));
        } else {
            timeline_unseal(timeline);
        }
    }
    return GPUBUF_OK;
}

/* A borrowed stream may be destroyed after its last user, so its work needs an event first. */
static gpubuf_status seal_timelines(gpubuf_context *context)
{
    if (context->movable.resources->users > 1) {
        /* A deleter may release a copy at any time, and cannot be told to come back. */
        context->leaves_timeline =
            context->movable.is_copy && timeline_seal(context->lane.timeline) != GPUBUF_OK;
        return GPUBUF_OK;
    }
    const gpubuf_status status = seal_all(context, true);
    if (status != GPUBUF_OK) {
        (void)seal_all(context, false);
    }
    return status;
}

gpubuf_status gpubuf_context_release(gpubuf_context *context)
{
    if (!context) {
        return GPUBUF_OK;
    }
    TRY(context_check(context, __func__));
    if (context->is_default) {
        return GPUBUF_OK;
    }
    TRY(check_idle(context, __func__));
    if (context->capturing || (context_is_capturing(context) && !context->movable.is_copy)) {
        return context_enter(context, __func__);
    }
    const gpubuf_status status = seal_timelines(context);
    if (status != GPUBUF_OK) {
        return fail(status, "%s: the context is still live, so release it again later: %s",
                    __func__, gpubuf_last_error());
    }
    gpubuf_runtime *const runtime = context->runtime;
    context_destroy(context);
    runtime_release(runtime);
    return GPUBUF_OK;
}

gpubuf_runtime *gpubuf_context_runtime(const gpubuf_context *context)
{
    return handle_is(context, CONTEXT_MAGIC) ? context->runtime : NULL;
}

int gpubuf_context_device(const gpubuf_context *context)
{
    return handle_is(context, CONTEXT_MAGIC) ? context->lane.place : GPUBUF_HOST;
}

bool runtime_has_orphans(gpubuf_runtime *runtime)
{
    if (!runtime->handles.has_had_orphans) {
        return false;
    }
    mutex_take(&runtime->handles.lock);
    const gpubuf_context *context = runtime->handles.contexts;
    while (context && !(context->orphaned && context_open_actions(context))) {
        context = context->next;
    }
    mutex_drop(&runtime->handles.lock);
    return context != NULL;
}

size_t contexts_at(gpubuf_runtime *runtime, int place)
{
    size_t count = 0;
    mutex_take(&runtime->handles.lock);
    for (const gpubuf_context *context = runtime->handles.contexts; context;
         context = context->next) {
        count += context->lane.place == place;
    }
    mutex_drop(&runtime->handles.lock);
    return count;
}
