/* Turning fences into events, and waiting for them on a stream or on the host. */
#include "order/timeline.h"

#include "base/checks.h"
#include "order/events.h"
#include "runtime.h"

#include <stdlib.h>
#include <string.h>

#define STRATEGY(timeline, ...) GPUBUF_STRATEGY_CALL(&(timeline)->runtime->strategy, __VA_ARGS__)

static void count(const gpubuf_timeline *timeline, enum order_counter counter)
{
    events_count(timeline->runtime->events, timeline->queue.device, counter);
}

static void note(const gpubuf_timeline *timeline, gpubuf_note_kind kind, int other_place)
{
    runtime_note(
        timeline->runtime,
        &(gpubuf_note){.kind = kind, .place = timeline->queue.device, .other_place = other_place});
}

static void set_done(gpubuf_timeline *timeline, uint64_t ticket)
{
    uint64_t done = atomic_load_explicit(&timeline->done, memory_order_relaxed);
    while (done < ticket && !atomic_compare_exchange_weak(&timeline->done, &done, ticket)) {
    }
}

static struct record *record_at(gpubuf_timeline *timeline, unsigned age)
{
    return &timeline->records[(timeline->first_record + age) % TIMELINE_RECORDS];
}

static void forget_oldest(gpubuf_timeline *timeline)
{
    event_let_go(timeline->runtime->events, record_at(timeline, 0)->event);
    timeline->first_record = (timeline->first_record + 1) % TIMELINE_RECORDS;
    timeline->record_count--;
}

void timeline_forget_done(gpubuf_timeline *timeline)
{
    while (timeline->record_count && record_at(timeline, 0)->ticket <= timeline->done) {
        forget_oldest(timeline);
    }
}

static gpubuf_status record_now(gpubuf_timeline *timeline, struct record *out)
{
    timeline_forget_done(timeline);
    struct record record = {atomic_load_explicit(&timeline->ticket, memory_order_acquire), NULL};
    TRY(event_take(timeline->runtime->events, timeline->queue.device, &record.event));
    const gpubuf_status status =
        STRATEGY(timeline, event_record, timeline->queue, record.event->handle);
    if (status != GPUBUF_OK) {
        event_let_go(timeline->runtime->events, record.event);
        return status;
    }
    count(timeline, EVENTS_RECORDED);
    if (timeline->record_count == TIMELINE_RECORDS) {
        forget_oldest(timeline); /* the next oldest covers its tickets too */
    }
    *record_at(timeline, timeline->record_count++) = record;
    *out = record;
    return GPUBUF_OK;
}

/* The earliest record that covers the ticket, since a later one waits for unrelated work. */
static bool find_record(gpubuf_timeline *timeline, uint64_t ticket, struct record *out)
{
    for (unsigned age = 0; age < timeline->record_count; age++) {
        if (record_at(timeline, age)->ticket >= ticket) {
            *out = *record_at(timeline, age);
            return true;
        }
    }
    return false;
}

static bool may_name_stream(const gpubuf_timeline *timeline)
{
    return !timeline->retired && timeline_stream_is_lasting(timeline) && !timeline->capturing;
}

/* With the lock held. `out->event` is NULL if the ticket turns out to be done. */
static gpubuf_status need_record(gpubuf_timeline *timeline, uint64_t ticket, struct record *out)
{
    *out = (struct record){ticket, NULL};
    if (timeline->done >= ticket || find_record(timeline, ticket, out)) {
        return GPUBUF_OK;
    }
    if (!may_name_stream(timeline)) {
        /* Its user could neither record nor synchronize, which only a lost device explains. */
        return fail(GPUBUF_ERROR_DEVICE_FAULT, "device %d was lost with work pending",
                    timeline->queue.device);
    }
    return record_now(timeline, out);
}

static gpubuf_status finish_stream(gpubuf_timeline *timeline)
{
    const uint64_t ticket = atomic_load_explicit(&timeline->ticket, memory_order_acquire);
    TRY(STRATEGY(timeline, stream_synchronize, timeline->queue));
    set_done(timeline, ticket);
    return GPUBUF_OK;
}

uint64_t thread_serial(void)
{
    static atomic_uint_least64_t threads;
    static _Thread_local uint64_t serial;
    if (!serial) {
        serial = ++threads;
    }
    return serial;
}

/* With the lock held. Tickets finish in order only if each thread's stream follows the last's. */
static gpubuf_status follow_former_thread(gpubuf_timeline *timeline)
{
    if (!timeline->per_thread || timeline->thread == thread_serial()) {
        return GPUBUF_OK;
    }
    if (timeline->record_count) {
        const struct record *const latest = record_at(timeline, timeline->record_count - 1);
        TRY(STRATEGY(timeline, stream_wait, timeline->queue, latest->event->handle));
    }
    timeline->thread = thread_serial();
    return GPUBUF_OK;
}

gpubuf_status timeline_cover(gpubuf_timeline *timeline, uint64_t ticket)
{
    if (follow_former_thread(timeline) != GPUBUF_OK) {
        TRY(follow_former_thread(timeline)); /* a free or a register cannot be told to try again */
    }
    struct record record;
    if (timeline->done >= ticket || find_record(timeline, ticket, &record) ||
        record_now(timeline, &record) == GPUBUF_OK) {
        return GPUBUF_OK;
    }
    return finish_stream(timeline);
}

void fence_cover(gpubuf_fence fence)
{
    pthread_mutex_lock(&fence.timeline->lock);
    (void)timeline_cover(fence.timeline, fence.ticket); /* whoever waits for it is told */
    pthread_mutex_unlock(&fence.timeline->lock);
}

gpubuf_status fence_record(gpubuf_fence fence)
{
    if (fence_is_done(fence)) {
        return GPUBUF_OK;
    }
    struct record record;
    pthread_mutex_lock(&fence.timeline->lock);
    const gpubuf_status status = need_record(fence.timeline, fence.ticket, &record);
    pthread_mutex_unlock(&fence.timeline->lock);
    return status;
}

/* With the lock held: the latest ticket that others can wait for without naming the stream. */
static uint64_t latest_covered(gpubuf_timeline *timeline)
{
    const unsigned records = timeline->record_count;
    return records ? record_at(timeline, records - 1)->ticket : timeline->done;
}

static gpubuf_fence mark(gpubuf_timeline *timeline, bool named)
{
    if (!timeline) {
        return (gpubuf_fence){NULL, 0};
    }
    gpubuf_fence fence = {timeline, 0};
    pthread_mutex_lock(&timeline->lock);
    if (may_name_stream(timeline)) {
        fence.ticket = atomic_fetch_add(&timeline->ticket, 1) + 1;
    } else if (!timeline->capturing && !timeline->retired &&
               (timeline->per_thread ? timeline->thread == thread_serial() : named)) {
        fence.ticket = atomic_fetch_add(&timeline->ticket, 1) + 1;
        (void)timeline_cover(timeline, fence.ticket);
    } else {
        fence.ticket = latest_covered(timeline);
    }
    pthread_mutex_unlock(&timeline->lock);
    return fence;
}

gpubuf_fence timeline_mark(gpubuf_timeline *timeline)
{
    return mark(timeline, false);
}

gpubuf_fence timeline_mark_named(gpubuf_timeline *timeline)
{
    return mark(timeline, true);
}

bool timeline_follows(const gpubuf_timeline *timeline, gpubuf_fence fence)
{
    if (fence.timeline == timeline || fence_is_done(fence)) {
        return true;
    }
    if (!timeline) {
        return false;
    }
    const size_t index = fence.timeline->index;
    if (index < timeline->waited_count && timeline->waited[index] >= fence.ticket) {
        return true;
    }
    /* Two contexts may borrow one stream. */
    return !timeline->per_thread && timeline->stream_id == fence.timeline->stream_id &&
           timeline->queue.device == fence.timeline->queue.device;
}

/* Forgetting, when the heap is full, costs only a second wait. */
static void remember_wait(gpubuf_timeline *timeline, size_t index, uint64_t ticket)
{
    if (index >= timeline->waited_count) {
        const size_t grown = 2 * index + 8;
        uint64_t *const waited = realloc(timeline->waited, grown * sizeof *waited);
        if (!waited) {
            return;
        }
        memset(waited + timeline->waited_count, 0,
               (grown - timeline->waited_count) * sizeof *waited);
        timeline->waited = waited;
        timeline->waited_count = grown;
    }
    timeline->waited[index] = ticket;
}

gpubuf_status timeline_wait(gpubuf_timeline *timeline, gpubuf_fence fence)
{
    if (!timeline) {
        return fence_wait(fence);
    }
    if (timeline_follows(timeline, fence)) {
        return GPUBUF_OK;
    }
    struct record record;
    pthread_mutex_lock(&fence.timeline->lock);
    gpubuf_status status = need_record(fence.timeline, fence.ticket, &record);
    if (status == GPUBUF_OK && record.event) {
        status = STRATEGY(timeline, stream_wait, timeline->queue, record.event->handle);
    }
    pthread_mutex_unlock(&fence.timeline->lock);
    if (status == GPUBUF_OK && record.event) {
        remember_wait(timeline, fence.timeline->index, record.ticket);
        count(timeline, STREAM_WAITS);
        note(timeline, GPUBUF_NOTE_STREAM_WAIT, fence.timeline->queue.device);
        if (!timeline_stream_is_lasting(timeline)) {
            (void)timeline_advance(timeline); /* its records are all that will outlive the stream */
        }
    }
    return status;
}

gpubuf_status timeline_enter_thread(gpubuf_timeline *timeline)
{
    pthread_mutex_lock(&timeline->lock);
    const gpubuf_status status = follow_former_thread(timeline);
    pthread_mutex_unlock(&timeline->lock);
    return status;
}

bool fence_poll(gpubuf_fence fence)
{
    if (fence_is_done(fence)) {
        return true;
    }
    gpubuf_timeline *const timeline = fence.timeline;
    struct record record;
    bool done = false;
    pthread_mutex_lock(&timeline->lock);
    if (need_record(timeline, fence.ticket, &record) == GPUBUF_OK && record.event &&
        STRATEGY(timeline, event_query, timeline->queue.device, record.event->handle, &done) ==
            GPUBUF_OK &&
        done) {
        set_done(timeline, record.ticket);
    }
    pthread_mutex_unlock(&timeline->lock);
    return fence_is_done(fence);
}

/* Blocks without the lock, so that the timeline's user is not held up. */
static gpubuf_status wait_once(gpubuf_timeline *timeline, uint64_t ticket)
{
    struct record record;
    pthread_mutex_lock(&timeline->lock);
    gpubuf_status status = need_record(timeline, ticket, &record);
    if (status == GPUBUF_OK && record.event) {
        atomic_fetch_add_explicit(&record.event->users, 1, memory_order_relaxed);
    } else if (status != GPUBUF_OK && may_name_stream(timeline)) {
        status = finish_stream(timeline);
    }
    pthread_mutex_unlock(&timeline->lock);
    if (status != GPUBUF_OK || !record.event) {
        return status;
    }
    count(timeline, HOST_WAITS);
    status = STRATEGY(timeline, event_synchronize, timeline->queue.device, record.event->handle);
    event_let_go(timeline->runtime->events, record.event);
    if (status == GPUBUF_OK) {
        set_done(timeline, record.ticket);
    }
    return status;
}

gpubuf_status fence_wait(gpubuf_fence fence)
{
    if (fence_is_done(fence)) {
        return GPUBUF_OK;
    }
    note(fence.timeline, GPUBUF_NOTE_HOST_WAIT_BEGIN, GPUBUF_HOST);
    gpubuf_status status = wait_once(fence.timeline, fence.ticket);
    if (status == GPUBUF_ERROR_DRIVER) {
        /* A free cannot report a failure, and must not go ahead early. */
        status = wait_once(fence.timeline, fence.ticket);
    }
    note(fence.timeline, GPUBUF_NOTE_HOST_WAIT_END, GPUBUF_HOST);
    return status;
}
