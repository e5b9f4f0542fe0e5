/* What must reach every timeline of one stream: graph captures and collectives. */
#include "core/src/order/private.h"

typedef gpubuf_status timeline_operation(gpubuf_timeline *timeline);

/* Applies `operation` to each, under its lock, until one fails. The caller vouches for the stream.
 */
static gpubuf_status for_each_on_stream(gpubuf_timeline *timeline, timeline_operation *operation)
{
    gpubuf_status status = GPUBUF_OK;
    mutex_take(&timeline->order->lock);
    for (gpubuf_timeline *other = *bucket_of(timeline); other && status == GPUBUF_OK;
         other = other->next_in_list) {
        if (share_stream(timeline, other)) {
            mutex_take(&other->lock);
            status = operation(other);
            mutex_drop(&other->lock);
        }
    }
    mutex_drop(&timeline->order->lock);
    return status;
}

static gpubuf_status record_pending(gpubuf_timeline *timeline)
{
    return timeline->capturing ? GPUBUF_OK
                               : records_include(timeline, latest_fence(timeline).ticket);
}

gpubuf_status timeline_record_pending(gpubuf_timeline *timeline)
{
    TRY(for_each_on_stream(timeline, record_pending));
    for (gpubuf_timeline *other = timeline->owns_stream ? NULL : timeline->order->borrowing; other;
         other = other->next_borrowing) {
        if (other->queue.device != timeline->queue.device) {
            continue;
        }
        mutex_take(&other->lock);
        const gpubuf_status status = stream_is_usable(other) ? record_pending(other) : GPUBUF_OK;
        mutex_drop(&other->lock);
        TRY(status == GPUBUF_ERROR_CAPTURING ? GPUBUF_OK : status);
    }
    return GPUBUF_OK;
}

bool record_would_join_streams(gpubuf_fence fence)
{
    gpubuf_timeline *const timeline = fence.timeline;
    assert_locked(&timeline->lock);
    if (!is_legacy_stream(timeline->queue.stream) || records_serve(timeline, fence.ticket)) {
        return false;
    }
    for (const gpubuf_timeline *other = timeline->order->borrowing; other;
         other = other->next_borrowing) {
        if (other->queue.device == timeline->queue.device && !share_stream(timeline, other)) {
            return true;
        }
    }
    return false;
}

gpubuf_status timeline_begin_collective(gpubuf_timeline *timeline)
{
    timeline->order->expects_collectives = true;
    /* Raised first, so that a ticket which another thread takes meanwhile is not missed. */
    mutex_take(&timeline->lock);
    timeline->reasons_to_record++;
    mutex_drop(&timeline->lock);
    const gpubuf_status status = timeline_record_pending(timeline);
    if (status != GPUBUF_OK) {
        timeline_end_collective(timeline);
    }
    return status;
}

void timeline_end_collective(gpubuf_timeline *timeline)
{
    mutex_take(&timeline->lock);
    assert(timeline->reasons_to_record > 0);
    timeline->reasons_to_record--;
    mutex_drop(&timeline->lock);
}

static gpubuf_status begin_capture(gpubuf_timeline *timeline)
{
    if (timeline->capturing) {
        return GPUBUF_OK;
    }
    const uint64_t unrecorded = timeline->unrecorded;
    const gpubuf_status status = records_include(timeline, timeline_next_fence(timeline).ticket);
    if (status != GPUBUF_OK) {
        if (!timeline->stream_outlives_calls) {
            records_withdraw_ticket(timeline, unrecorded);
        }
        return status;
    }
    timeline->capturing = true;
    if (timeline->fast_path_key) {
        *timeline->fast_path_key = 0;
    }
    return GPUBUF_OK;
}

static gpubuf_status end_capture(gpubuf_timeline *timeline)
{
    timeline->capturing = false;
    return GPUBUF_OK;
}

gpubuf_status timeline_begin_capture(gpubuf_timeline *timeline)
{
    const gpubuf_status status = for_each_on_stream(timeline, begin_capture);
    if (status != GPUBUF_OK) {
        timeline_end_capture(timeline);
    }
    return status;
}

void timeline_end_capture(gpubuf_timeline *timeline)
{
    (void)for_each_on_stream(timeline, end_capture);
}

void timeline_set_fast_path_key(gpubuf_timeline *timeline, atomic_uint *key)
{
    if (timeline) {
        mutex_take(&timeline->lock);
        timeline->fast_path_key = key;
        mutex_drop(&timeline->lock);
    }
}
