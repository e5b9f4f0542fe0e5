/* The life of timelines: making, retiring and recycling them; and the services that name them. */
#include "base/checks.h"
#include "order/events.h"
#include "order/timeline.h"
#include "runtime.h"

#include <stdlib.h>
#include <string.h>

enum {
    /* Asking the driver about more would make creating a context cost more as they grow. */
    MOST_POLLS = 4,
    /* Past this, a new context queues behind an ended one's work rather than add a stream. */
    MOST_RETIRED = 64
};

struct timelines {
    pthread_mutex_t lock; /* protects the rest; taken before any timeline's */
    gpubuf_timeline *all;
    size_t count;
    gpubuf_timeline *retired; /* oldest first */
    gpubuf_timeline **retired_end;
    size_t retired_count;
};

static gpubuf_fence latest(gpubuf_timeline *timeline)
{
    return (gpubuf_fence){timeline, timeline->ticket};
}

static void append_retired(struct timelines *registry, gpubuf_timeline *timeline)
{
    timeline->next_retired = NULL;
    *registry->retired_end = timeline;
    registry->retired_end = &timeline->next_retired;
    registry->retired_count++;
}

static gpubuf_timeline *unlink_retired(struct timelines *registry, gpubuf_timeline **link)
{
    gpubuf_timeline *const timeline = *link;
    *link = timeline->next_retired;
    registry->retired_count--;
    if (!*link) {
        registry->retired_end = link;
    }
    return timeline;
}

/* Only a finished timeline gets another stream: all that it ran, and followed, is then done. */
static gpubuf_timeline *take_retired(struct timelines *registry, int device, bool owns_stream)
{
    gpubuf_timeline *first_unfinished = NULL;
    int polls = 0;
    for (gpubuf_timeline **link = &registry->retired;
         *link && *link != first_unfinished && polls < MOST_POLLS;) {
        if ((*link)->queue.device != device || (*link)->owns_stream != owns_stream) {
            link = &(*link)->next_retired;
            continue;
        }
        gpubuf_timeline *const timeline = unlink_retired(registry, link);
        if (fence_poll(latest(timeline)) ||
            (owns_stream && registry->retired_count >= MOST_RETIRED)) {
            return timeline;
        }
        append_retired(registry, timeline);
        first_unfinished = first_unfinished ? first_unfinished : timeline;
        polls++;
    }
    return NULL;
}

static gpubuf_status make_stream(gpubuf_timeline *timeline)
{
    const gpubuf_strategy_stack *const strategy = &timeline->runtime->strategy;
    gpubuf_queue *const queue = &timeline->queue;
    TRY(GPUBUF_STRATEGY_CALL(strategy, stream_create, queue->device, &queue->stream));
    uint64_t id = 0;
    const gpubuf_status status = GPUBUF_STRATEGY_CALL(strategy, stream_identify, *queue, &id);
    if (status != GPUBUF_OK) {
        GPUBUF_STRATEGY_CALL(strategy, stream_destroy, *queue);
    }
    timeline->stream_id = id;
    return status;
}

static gpubuf_status make_retired(gpubuf_runtime *runtime, int device, bool owns_stream,
                                  gpubuf_timeline **out)
{
    gpubuf_timeline *const timeline = aligned_alloc(CACHE_LINE, sizeof *timeline);
    if (!timeline) {
        return fail_heap("a timeline");
    }
    *timeline = (gpubuf_timeline){.runtime = runtime,
                                  .queue.device = device,
                                  .owns_stream = owns_stream,
                                  .lock = PTHREAD_MUTEX_INITIALIZER,
                                  .retired = true};
    const gpubuf_status status = owns_stream ? make_stream(timeline) : GPUBUF_OK;
    if (status != GPUBUF_OK) {
        free(timeline);
        return status;
    }
    struct timelines *const registry = runtime->timelines;
    pthread_mutex_lock(&registry->lock);
    timeline->index = registry->count++;
    timeline->next = registry->all;
    registry->all = timeline;
    pthread_mutex_unlock(&registry->lock);
    *out = timeline;
    return GPUBUF_OK;
}

static gpubuf_status obtain(gpubuf_runtime *runtime, int device, bool owns_stream,
                            gpubuf_timeline **out)
{
    TRY(events_prepare(runtime->events));
    pthread_mutex_lock(&runtime->timelines->lock);
    gpubuf_timeline *const timeline = take_retired(runtime->timelines, device, owns_stream);
    pthread_mutex_unlock(&runtime->timelines->lock);
    if (!timeline) {
        return make_retired(runtime, device, owns_stream, out);
    }
    *out = timeline;
    return GPUBUF_OK;
}

gpubuf_status timeline_create(gpubuf_runtime *runtime, int device, bool at_once,
                              gpubuf_timeline **out)
{
    TRY(obtain(runtime, device, true, out));
    pthread_mutex_lock(&(*out)->lock);
    (*out)->records_at_once = at_once;
    (*out)->retired = false;
    pthread_mutex_unlock(&(*out)->lock);
    return GPUBUF_OK;
}

gpubuf_status timeline_borrow(gpubuf_runtime *runtime, gpubuf_queue queue, bool at_once,
                              gpubuf_timeline **out)
{
    uint64_t id = 0;
    TRY(GPUBUF_STRATEGY_CALL(&runtime->strategy, stream_identify, queue, &id));
    TRY(obtain(runtime, queue.device, false, out));
    gpubuf_timeline *const timeline = *out;
    pthread_mutex_lock(&timeline->lock);
    timeline->queue.stream = queue.stream;
    timeline->stream_id = id;
    timeline->per_thread = id == GPUBUF_STREAM_ID_PER_THREAD;
    timeline->records_at_once = at_once || timeline->per_thread;
    timeline->thread = thread_serial();
    timeline->retired = false;
    pthread_mutex_unlock(&timeline->lock);
    return GPUBUF_OK;
}

void timeline_retire(gpubuf_timeline *timeline)
{
    if (!timeline) {
        return;
    }
    /* A last event covers even untracked work, for the blocks that outlive their context. */
    pthread_mutex_lock(&timeline->lock);
    const bool is_ours = timeline->per_thread ? timeline->thread == thread_serial()
                                              : timeline_stream_is_lasting(timeline);
    if (is_ours && !timeline->capturing) {
        (void)timeline_cover(timeline, atomic_fetch_add(&timeline->ticket, 1) + 1);
    }
    timeline->retired = true;
    timeline->capturing = false;
    pthread_mutex_unlock(&timeline->lock);

    struct timelines *const registry = timeline->runtime->timelines;
    pthread_mutex_lock(&registry->lock);
    append_retired(registry, timeline);
    pthread_mutex_unlock(&registry->lock);
}

void timeline_set_gate(gpubuf_timeline *timeline, uint32_t *gate)
{
    if (timeline) {
        pthread_mutex_lock(&timeline->lock);
        timeline->gate = gate;
        pthread_mutex_unlock(&timeline->lock);
    }
}

static gpubuf_status set_capturing(gpubuf_timeline *timeline, bool capturing)
{
    gpubuf_status status = GPUBUF_OK;
    pthread_mutex_lock(&timeline->lock);
    if (capturing && !timeline->retired && !timeline->capturing) {
        status = timeline_cover(timeline, atomic_fetch_add(&timeline->ticket, 1) + 1);
    }
    timeline->capturing = capturing && !timeline->retired;
    if (timeline->capturing && timeline->gate) {
        *timeline->gate = 0;
    }
    pthread_mutex_unlock(&timeline->lock);
    return status;
}

gpubuf_status timeline_set_capturing(gpubuf_timeline *timeline, bool capturing)
{
    struct timelines *const registry = timeline->runtime->timelines;
    gpubuf_status status = GPUBUF_OK;
    pthread_mutex_lock(&registry->lock);
    for (gpubuf_timeline *other = registry->all; other && status == GPUBUF_OK;
         other = other->next) {
        if (other == timeline ||
            (!timeline->per_thread && other->stream_id == timeline->stream_id &&
             other->queue.device == timeline->queue.device)) {
            status = set_capturing(other, capturing);
        }
    }
    pthread_mutex_unlock(&registry->lock);
    return status;
}

gpubuf_status order_open(gpubuf_runtime *runtime)
{
    runtime->events = events_create(runtime);
    runtime->timelines = malloc(sizeof *runtime->timelines);
    if (runtime->timelines) {
        *runtime->timelines = (struct timelines){.lock = PTHREAD_MUTEX_INITIALIZER,
                                                 .retired_end = &runtime->timelines->retired};
    }
    return runtime->events && runtime->timelines ? GPUBUF_OK : fail_heap("a runtime");
}

void order_drain(gpubuf_runtime *runtime)
{
    for (gpubuf_timeline *timeline = runtime->timelines ? runtime->timelines->all : NULL; timeline;
         timeline = timeline->next) {
        (void)fence_wait(latest(timeline)); /* fails only if its work will never run */
        timeline->done = UINT64_MAX;
        timeline_forget_done(timeline);
        if (timeline->owns_stream) {
            GPUBUF_STRATEGY_CALL(&runtime->strategy, stream_destroy, timeline->queue);
        }
    }
    if (runtime->events) {
        events_drain(runtime->events);
    }
}

void order_close(gpubuf_runtime *runtime)
{
    while (runtime->timelines && runtime->timelines->all) {
        gpubuf_timeline *const timeline = runtime->timelines->all;
        runtime->timelines->all = timeline->next;
        pthread_mutex_destroy(&timeline->lock);
        free(timeline->waited);
        free(timeline);
    }
    free(runtime->timelines);
    free(runtime->events);
}

void order_stats(gpubuf_runtime *runtime, int place, gpubuf_stat_visitor *visit, void *user)
{
    static const char *const names[ORDER_COUNTERS] = {
        [EVENTS_CREATED] = "events_created",   [EVENTS_REUSED] = "events_reused",
        [EVENTS_RECORDED] = "events_recorded", [STREAM_WAITS] = "stream_waits",
        [HOST_WAITS] = "host_waits",
    };
    for (enum order_counter counter = 0; place != GPUBUF_HOST && counter < ORDER_COUNTERS;
         counter++) {
        visit(user, names[counter], events_counted(runtime->events, place, counter));
    }
}

static gpubuf_status create_for_plugin(const gpubuf_services *services, int device,
                                       gpubuf_timeline **out)
{
    gpubuf_runtime *const runtime = runtime_of_services(services);
    if (!gpubuf_has_device(runtime)) {
        return fail(GPUBUF_ERROR_NO_DEVICE, "there are no streams without a GPU");
    }
    TRY(runtime_resolve_device(runtime, device, &device));
    return timeline_create(runtime, device, false, out);
}

static gpubuf_queue queue_of(const gpubuf_timeline *timeline)
{
    return timeline->queue;
}

void order_provide(gpubuf_runtime *runtime, gpubuf_services *services)
{
    services->events = runtime->events;
    services->timeline_create = create_for_plugin;
    services->timeline_retire = timeline_retire;
    services->timeline_queue = queue_of;
    services->timeline_advance = timeline_advance;
    services->timeline_mark = timeline_mark;
    services->timeline_wait = timeline_wait;
    services->timeline_follows = timeline_follows;
    services->fence_record = fence_record;
    services->fence_is_done = fence_is_done;
    services->fence_poll = fence_poll;
    services->fence_wait = fence_wait;
    services->fences_add = fences_add;
    services->fences_clear = fences_clear;
}
