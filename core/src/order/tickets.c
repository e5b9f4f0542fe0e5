/* Taking a ticket when that is more than counting: it is recorded at once, or not by the user. */
#include "core/src/order/private.h"

uint64_t thread_serial(void)
{
    static atomic_uint_least64_t threads;
    static _Thread_local uint64_t serial;
    if (!serial) {
        serial = ++threads;
    }
    return serial;
}

/* Tickets finish in order only if each thread's stream waits for that of the thread before. */
static gpubuf_status follow_former_thread(gpubuf_timeline *timeline)
{
    if (!is_another_threads(timeline)) {
        return GPUBUF_OK;
    }
    const struct record *const latest = records_latest(timeline);
    const uint64_t recorded = latest ? latest->ticket : 0;
    if (timeline->unrecorded > recorded && timeline->unrecorded > timeline->done) {
        return records_fail(timeline);
    }
    if (latest) {
        TRY(STRATEGY_CALL(timeline, stream_wait, timeline->queue, latest->event->handle));
    }
    timeline->thread = thread_serial();
    return GPUBUF_OK;
}

gpubuf_status timeline_enter_thread(gpubuf_timeline *timeline)
{
    mutex_take(&timeline->lock);
    const gpubuf_status status = follow_former_thread(timeline);
    mutex_drop(&timeline->lock);
    return status;
}

/* A fence that is recorded now, or can be later. Whoever waits for it hears of a failure. */
static gpubuf_fence mark_without_waiting(gpubuf_timeline *timeline)
{
    assert_locked(&timeline->lock);
    const gpubuf_fence fence = timeline_next_fence(timeline);
    if (timeline->reasons_to_record && stream_is_usable(timeline)) {
        (void)records_include(timeline, fence.ticket);
    }
    return fence;
}

/* Nobody may record on this stream later, so waiting for it is the only way past a failure. */
static void drop_lock_and_make_up_for(gpubuf_status record_status, gpubuf_fence fence)
{
    mutex_drop(&fence.timeline->lock);
    if (record_status != GPUBUF_OK) {
        (void)wait_for_whole_stream(fence, record_status, true);
    }
}

gpubuf_fence timeline_advance_and_record(gpubuf_timeline *timeline)
{
    mutex_take(&timeline->lock);
    if (timeline->stream_outlives_calls || timeline->capturing ||
        follow_former_thread(timeline) != GPUBUF_OK) {
        const gpubuf_fence fence = mark_without_waiting(timeline);
        mutex_drop(&timeline->lock);
        return fence;
    }
    const gpubuf_fence fence = timeline_next_fence(timeline);
    drop_lock_and_make_up_for(records_include(timeline, fence.ticket), fence);
    return fence;
}

static gpubuf_status mark(gpubuf_timeline *timeline, bool vouched, gpubuf_fence *out)
{
    if (!timeline) {
        *out = (gpubuf_fence){NULL, 0};
        return GPUBUF_OK;
    }
    mutex_take(&timeline->lock);
    const bool takes_work = !timeline->retired && !timeline->sealed && !timeline->capturing;
    const bool exists = timeline->per_thread ? !is_another_threads(timeline) : vouched;
    const uint64_t unrecorded = timeline->unrecorded;
    gpubuf_status status = GPUBUF_OK;
    if (timeline->owes_last_ticket) {
        (void)timeline_next_fence(timeline); /* somebody does care for the undeclared work */
        timeline->owes_last_ticket = false;
    }
    gpubuf_fence fence = latest_fence(timeline);
    if (takes_work && timeline->stream_outlives_calls) {
        fence = mark_without_waiting(timeline);
    } else if (takes_work && exists) {
        fence = timeline_next_fence(timeline);
        status = records_include(timeline, fence.ticket);
    }
    if (status == GPUBUF_OK || !vouched) {
        drop_lock_and_make_up_for(status, fence);
        *out = fence;
        return GPUBUF_OK;
    }
    records_withdraw_ticket(timeline, unrecorded);
    mutex_drop(&timeline->lock);
    status = wait_for_whole_stream((gpubuf_fence){timeline, UINT64_MAX}, status, true);
    if (!wait_is_over(status)) {
        return status;
    }
    *out = (gpubuf_fence){NULL, 0};
    return GPUBUF_OK;
}

gpubuf_fence timeline_mark(gpubuf_timeline *timeline)
{
    gpubuf_fence fence = {NULL, 0};
    (void)mark(timeline, false, &fence); /* it refuses only a caller who vouches */
    return fence;
}

gpubuf_status timeline_mark_vouched(gpubuf_timeline *timeline, gpubuf_fence *out)
{
    return mark(timeline, true, out);
}

/* A ticket that cannot be recorded would hold up the runtime's end, though nobody may need it. */
static void record_or_owe_last_ticket(gpubuf_timeline *timeline)
{
    assert(timeline->stream_outlives_user);
    const uint64_t unrecorded = timeline->unrecorded;
    timeline->owes_last_ticket =
        records_include(timeline, timeline_next_fence(timeline).ticket) != GPUBUF_OK;
    if (timeline->owes_last_ticket) {
        records_withdraw_ticket(timeline, unrecorded);
    }
}

bool timeline_pay_last_ticket(gpubuf_timeline *timeline)
{
    mutex_take(&timeline->lock);
    if (timeline->owes_last_ticket) {
        record_or_owe_last_ticket(timeline);
    }
    const bool paid = !timeline->owes_last_ticket;
    mutex_drop(&timeline->lock);
    return paid;
}

void timeline_record_last(gpubuf_timeline *timeline)
{
    mutex_take(&timeline->lock);
    const bool exists =
        timeline->per_thread ? !is_another_threads(timeline) : timeline->stream_outlives_calls;
    if (!exists || timeline->sealed || timeline->capturing) {
        mutex_drop(&timeline->lock);
        return;
    }
    if (timeline->stream_outlives_user) {
        record_or_owe_last_ticket(timeline);
        mutex_drop(&timeline->lock);
        return;
    }
    timeline->sealed = true; /* or another thread's free could take a ticket that gets no record */
    const gpubuf_fence fence = timeline_next_fence(timeline);
    drop_lock_and_make_up_for(records_include(timeline, fence.ticket), fence);
}

static void set_sealed(gpubuf_timeline *timeline, bool sealed)
{
    mutex_take(&timeline->lock);
    timeline->sealed = sealed;
    mutex_drop(&timeline->lock);
}

gpubuf_status timeline_seal(gpubuf_timeline *timeline)
{
    if (!timeline || timeline->stream_outlives_user) {
        return GPUBUF_OK;
    }
    /* Any other stream that does not outlive calls may be gone already. */
    gpubuf_fence last;
    TRY(mark(timeline, timeline->per_thread, &last));
    set_sealed(timeline, true); /* first, so that the record is of the last ticket of all */
    gpubuf_status status = fence_record(latest_fence(timeline));
    if (status != GPUBUF_OK) {
        status = wait_for_whole_stream(latest_fence(timeline), status, false);
    }
    set_sealed(timeline, wait_is_over(status));
    return wait_is_over(status) ? GPUBUF_OK : status;
}

void timeline_unseal(gpubuf_timeline *timeline)
{
    if (timeline) {
        set_sealed(timeline, false);
    }
}
