/* A timeline's records: making them, finding the one for a ticket, and forgetting old ones. */
#include "core/src/order/private.h"

#include <stdlib.h>

static struct record *record_at(gpubuf_timeline *timeline, size_t age)
{
    assert_locked(&timeline->lock);
    const struct records *const records = &timeline->records;
    return &records->items[(records->first + age) & (records->capacity - 1)];
}

static void forget_oldest(gpubuf_timeline *timeline)
{
    struct records *const records = &timeline->records;
    assert(records->count > 0);
    event_release(&timeline->order->events, record_at(timeline, 0)->event);
    records->first++;
    records->count--;
}

static void forget_done(gpubuf_timeline *timeline)
{
    while (timeline->records.count && record_at(timeline, 0)->ticket <= timeline->done) {
        forget_oldest(timeline);
    }
}

static void move_to(struct records *records, struct record *items, size_t capacity)
{
    if (records->items != records->usual) {
        free(records->items);
    }
    records->items = items;
    records->capacity = capacity;
    records->first = 0;
}

void records_clear(gpubuf_timeline *timeline)
{
    assert_locked(&timeline->lock);
    while (timeline->records.count) {
        forget_oldest(timeline);
    }
    move_to(&timeline->records, timeline->records.usual, USUAL_RECORDS);
}

/* A record that raced with the start of a capture went into the graph, and will never finish. */
static void discard(gpubuf_timeline *timeline, const struct event *event)
{
    size_t kept = 0;
    for (size_t age = 0; age < timeline->records.count; age++) {
        const struct record record = *record_at(timeline, age);
        if (record.event == event) {
            event_release(&timeline->order->events, record.event);
        } else {
            *record_at(timeline, kept++) = record;
        }
    }
    timeline->records.count = kept;
}

gpubuf_status record_query(gpubuf_timeline *timeline, const struct record *record)
{
    assert_locked(&timeline->lock);
    bool done = false;
    const gpubuf_status status =
        STRATEGY_CALL(timeline, event_query, timeline->queue.device, record->event->handle, &done);
    if (status == GPUBUF_ERROR_CAPTURING) {
        discard(timeline, record->event);
    }
    if (status == GPUBUF_OK && done) {
        raise_ticket(&timeline->done, record->ticket);
    }
    return status;
}

bool record_poll(gpubuf_timeline *timeline, const struct record *record)
{
    const uint64_t ticket = record->ticket; /* the query may discard the record */
    return record_query(timeline, record) == GPUBUF_OK && timeline->done >= ticket;
}

/* Makes room for one more record without merging any, since a collective may lie between two. */
static gpubuf_status make_room_exactly(gpubuf_timeline *timeline)
{
    struct records *const records = &timeline->records;
    if (records->count < records->capacity) {
        return GPUBUF_OK;
    }
    /* Asking about the middle one frees half the ring for one driver call. */
    if (record_poll(timeline, record_at(timeline, records->count / 2))) {
        forget_done(timeline);
        return GPUBUF_OK;
    }
    struct record *const items = malloc(2 * records->capacity * sizeof *items);
    if (!items) {
        return fail_malloc("a stream's events");
    }
    for (size_t age = 0; age < records->count; age++) {
        items[age] = *record_at(timeline, age);
    }
    move_to(records, items, 2 * records->capacity);
    return GPUBUF_OK;
}

static gpubuf_status record_now(gpubuf_timeline *timeline)
{
    struct order *const order = timeline->order;
    struct records *const records = &timeline->records;
    forget_done(timeline);
    TRY(order->expects_collectives ? make_room_exactly(timeline) : GPUBUF_OK);
    struct record record = {latest_fence(timeline).ticket, NULL};
    TRY(event_acquire(&order->events, timeline->queue.device, &record.event));
    const gpubuf_status status =
        STRATEGY_CALL(timeline, event_record, timeline->queue, record.event->handle);
    if (status != GPUBUF_OK) {
        event_release(&order->events, record.event);
        return status;
    }
    timeline_count(timeline, EVENTS_RECORDED);
    if (records->count == records->capacity) {
        forget_oldest(timeline); /* the next oldest serves its tickets too */
    }
    *record_at(timeline, records->count++) = record;
    return GPUBUF_OK;
}

const struct record *records_latest(gpubuf_timeline *timeline)
{
    assert_locked(&timeline->lock);
    return timeline->records.count ? record_at(timeline, timeline->records.count - 1) : NULL;
}

bool records_serve(gpubuf_timeline *timeline, uint64_t ticket)
{
    const struct record *const latest = records_latest(timeline);
    return timeline->done >= ticket || (latest && latest->ticket >= ticket);
}

gpubuf_status records_include(gpubuf_timeline *timeline, uint64_t ticket)
{
    assert_locked(&timeline->lock);
    if (records_serve(timeline, ticket)) {
        return GPUBUF_OK;
    }
    const gpubuf_status status = record_now(timeline);
    if (status != GPUBUF_OK) {
        timeline->unrecorded = ticket;
        timeline->record_failure = status;
    }
    return status;
}

void records_withdraw_ticket(gpubuf_timeline *timeline, uint64_t former_unrecorded)
{
    assert_locked(&timeline->lock);
    /* In either case, every ticket is taken under the lock. */
    assert(!timeline->stream_outlives_calls || timeline->owes_last_ticket);
    timeline->ticket--;
    timeline->unrecorded = former_unrecorded;
}

gpubuf_status records_fail(const gpubuf_timeline *timeline)
{
    assert_locked(&timeline->lock);
    const int device = timeline->queue.device;
    if (timeline->record_failure == GPUBUF_ERROR_DEVICE_FAULT) {
        return fail(GPUBUF_ERROR_DEVICE_FAULT, "device %d was lost with work pending", device);
    }
    if (timeline->capturing || timeline->record_failure == GPUBUF_ERROR_CAPTURING) {
        return fail(GPUBUF_ERROR_CAPTURING,
                    "a stream of device %d was capturing a graph when its work needed an event; "
                    "end the capture, then call gpubuf_context_synchronize on its context",
                    device);
    }
    return fail(GPUBUF_ERROR_DRIVER,
                "no event could be recorded after the work on a borrowed stream of device %d; call "
                "gpubuf_context_synchronize on its context",
                device);
}

/* The earliest record that serves the ticket, since a later one waits for unrelated work. */
static const struct record *earliest_record(gpubuf_timeline *timeline, uint64_t ticket)
{
    size_t low = 0;
    size_t high = timeline->records.count - 1;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (record_at(timeline, middle)->ticket >= ticket) {
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    assert(record_at(timeline, low)->ticket >= ticket);
    return record_at(timeline, low);
}

gpubuf_status records_obtain(gpubuf_timeline *timeline, uint64_t ticket, struct record *out)
{
    if (!records_serve(timeline, ticket)) {
        TRY(stream_is_usable(timeline) ? records_include(timeline, ticket)
                                       : records_fail(timeline));
    }
    *out = timeline->done >= ticket ? (struct record){ticket, NULL}
                                    : *earliest_record(timeline, ticket);
    return GPUBUF_OK;
}
