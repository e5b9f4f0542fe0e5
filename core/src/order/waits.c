/* Waiting for a fence, on a stream or on the host. */
#include "core/src/order/private.h"

#include <stdlib.h>
#include <string.h>

static void tell_listener(const gpubuf_timeline *timeline, gpubuf_note_kind kind, int other_place)
{
    const gpubuf_note note = {
        .kind = kind, .place = timeline->queue.device, .other_place = other_place};
    timeline->order->listener(timeline->order->listener_user, &note);
}

gpubuf_status fence_record(gpubuf_fence fence)
{
    if (fence_is_done(fence)) {
        return GPUBUF_OK;
    }
    if (fence_is_overflow(fence)) {
        return overflow_for_each(fence, fence_record);
    }
    struct record record;
    mutex_take(&fence.timeline->lock);
    const gpubuf_status status = records_obtain(fence.timeline, fence.ticket, &record);
    mutex_drop(&fence.timeline->lock);
    return status;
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
    return (index < timeline->waited_count && timeline->waited[index] >= fence.ticket) ||
           share_stream(timeline, fence.timeline);
}

/* Forgetting, when malloc fails, costs only a second wait. */
static void remember_wait(gpubuf_timeline *timeline, size_t index, uint64_t ticket)
{
    if (index >= timeline->waited_count) {
        const size_t grown = 2 * (index + 1);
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
    if (timeline_follows(timeline, fence)) {
        return GPUBUF_OK;
    }
    if (!timeline || fence_is_overflow(fence)) {
        return fence_wait(fence);
    }
    if (timeline->order->expects_collectives) {
        TRY(timeline_record_pending(timeline));
    }
    struct record record = {0, NULL};
    mutex_take(&fence.timeline->lock);
    gpubuf_status status = records_obtain(fence.timeline, fence.ticket, &record);
    if (record.event) {
        status = STRATEGY_CALL(timeline, stream_wait, timeline->queue, record.event->handle);
    }
    if (record.event && status == GPUBUF_ERROR_CAPTURING) {
        (void)record_poll(fence.timeline, &record); /* it may be the event that is captured */
    }
    mutex_drop(&fence.timeline->lock);
    if (status == GPUBUF_OK && record.event) {
        remember_wait(timeline, fence.timeline->index, record.ticket);
        timeline_count(timeline, STREAM_WAITS);
        tell_listener(timeline, GPUBUF_NOTE_STREAM_WAIT, fence.timeline->queue.device);
        if (!timeline->stream_outlives_calls) {
            (void)timeline_advance(timeline); /* its records are all that will outlive the stream */
        }
    }
    return status;
}

static gpubuf_status poll_as_status(gpubuf_fence fence)
{
    return fence_poll(fence) ? GPUBUF_OK : GPUBUF_ERROR_BUSY;
}

bool fence_poll(gpubuf_fence fence)
{
    if (fence_is_done(fence)) {
        return true;
    }
    if (fence_is_overflow(fence)) {
        if (overflow_for_each(fence, poll_as_status) == GPUBUF_OK) {
            raise_ticket(&fence.timeline->done, fence.ticket);
        }
        return fence_is_done(fence);
    }
    struct record record;
    mutex_take(&fence.timeline->lock);
    if (!record_would_join_streams(fence) &&
        records_obtain(fence.timeline, fence.ticket, &record) == GPUBUF_OK && record.event) {
        (void)record_poll(fence.timeline, &record);
    }
    mutex_drop(&fence.timeline->lock);
    return fence_is_done(fence);
}

static gpubuf_status query(gpubuf_fence fence)
{
    struct record record = {0, NULL};
    mutex_take(&fence.timeline->lock);
    gpubuf_status status = records_obtain(fence.timeline, fence.ticket, &record);
    if (record.event) {
        status = record_query(fence.timeline, &record);
    }
    mutex_drop(&fence.timeline->lock);
    return status;
}

gpubuf_status fence_query(gpubuf_fence fence, bool *done)
{
    if (!fence_is_done(fence)) {
        TRY(fence_is_overflow(fence) ? overflow_for_each(fence, query) : query(fence));
    }
    *done = fence_is_done(fence) || (fence_is_overflow(fence) && fence_poll(fence));
    return GPUBUF_OK;
}

gpubuf_status wait_for_whole_stream(gpubuf_fence fence, gpubuf_status failure, bool vouched)
{
    if (failure == GPUBUF_ERROR_CAPTURING || failure == GPUBUF_ERROR_DEVICE_FAULT) {
        return failure;
    }
    gpubuf_timeline *const timeline = fence.timeline;
    mutex_take(&timeline->whole_stream_wait);
    mutex_take(&timeline->lock);
    const bool may_wait = vouched || stream_is_usable(timeline);
    const uint64_t latest = is_another_threads(timeline) ? 0 : latest_fence(timeline).ticket;
    mutex_drop(&timeline->lock);
    gpubuf_status status = fence_is_done(fence) ? GPUBUF_OK : failure;
    if (status != GPUBUF_OK && may_wait) {
        status = STRATEGY_CALL(timeline, stream_synchronize, timeline->queue);
        if (status == GPUBUF_OK) {
            raise_ticket(&timeline->done, latest);
        }
    }
    mutex_drop(&timeline->whole_stream_wait);
    return status;
}

/* Blocks without the timeline's lock, so that its user is not held up. */
static gpubuf_status wait_on_host(gpubuf_fence fence, bool is_last_chance)
{
    gpubuf_timeline *const timeline = fence.timeline;
    struct record record = {0, NULL};
    mutex_take(&timeline->lock);
    gpubuf_status status = records_obtain(timeline, fence.ticket, &record);
    if (record.event) {
        atomic_fetch_add_explicit(&record.event->users, 1, memory_order_relaxed);
    }
    mutex_drop(&timeline->lock);
    if (!record.event) {
        return status == GPUBUF_OK ? status : wait_for_whole_stream(fence, status, false);
    }
    timeline_count(timeline, HOST_WAITS);
    status =
        STRATEGY_CALL(timeline, event_synchronize, timeline->queue.device, record.event->handle);
    if (status == GPUBUF_ERROR_CAPTURING) {
        mutex_take(&timeline->lock);
        (void)record_poll(timeline, &record);
        mutex_drop(&timeline->lock);
    }
    event_release(&timeline->order->events, record.event);
    if (status == GPUBUF_OK) {
        raise_ticket(&timeline->done, record.ticket);
    } else if (is_last_chance) {
        status = wait_for_whole_stream(fence, status, false);
    }
    return status;
}

gpubuf_status fence_wait(gpubuf_fence fence)
{
    if (fence_is_done(fence)) {
        return GPUBUF_OK;
    }
    if (fence_is_overflow(fence)) {
        TRY(overflow_for_each(fence, fence_wait));
        raise_ticket(&fence.timeline->done, fence.ticket);
        return GPUBUF_OK;
    }
    tell_listener(fence.timeline, GPUBUF_NOTE_HOST_WAIT_BEGIN, GPUBUF_HOST);
    const gpubuf_status status = wait_on_host(fence, false);
    tell_listener(fence.timeline, GPUBUF_NOTE_HOST_WAIT_END, GPUBUF_HOST);
    return status;
}

gpubuf_status fence_wait_at_close(gpubuf_fence fence)
{
    return fence_is_done(fence) ? GPUBUF_OK : wait_on_host(fence, true);
}
