/* The life of timelines: making them, retiring them, giving them to new users, and closing. */
#include "core/src/order/private.h"

#include <stdlib.h>

enum {
    /* While a new stream may be made instead, asking the driver about more retired ones would only
       make creating a context slower as they pile up. */
    MOST_POLLS = 4,
    /* Contexts that end faster than their work must not add streams for ever. This is far more
       than the GPU's eight hardware queues, so sharing a stream then costs little more. */
    MOST_RETIRED = 64
};

/* Timelines of one device and one kind of stream that have no user, oldest first. */
struct retired_queue {
    gpubuf_timeline *first, *last;
    size_t count;
};

static struct retired_queue *retired_queue_of(struct order *order, int device, bool owns_stream)
{
    assert_locked(&order->lock);
    return &order->retired[2 * (size_t)device + owns_stream];
}

static void enqueue(struct retired_queue *queue, gpubuf_timeline *timeline)
{
    timeline->next_in_list = NULL;
    *(queue->count++ ? &queue->last->next_in_list : &queue->first) = timeline;
    queue->last = timeline;
}

static gpubuf_timeline *dequeue(struct retired_queue *queue)
{
    assert(queue->count > 0 && queue->first);
    gpubuf_timeline *const timeline = queue->first;
    queue->first = timeline->next_in_list;
    queue->count--;
    return timeline;
}

/* NULL if none will do. Only a finished timeline may get another stream. */
static gpubuf_timeline *take_retired(struct order *order, int device, bool owns_stream,
                                     bool accepts_backlog)
{
    assert(owns_stream || !accepts_backlog);
    struct retired_queue *const queue = retired_queue_of(order, device, owns_stream);
    const bool must_reuse =
        accepts_backlog && queue->count >= MOST_RETIRED && !order->expects_collectives;
    for (size_t polls = must_reuse ? queue->count : min_size(queue->count, MOST_POLLS); polls > 0;
         polls--) {
        gpubuf_timeline *const timeline = dequeue(queue);
        if (timeline_pay_last_ticket(timeline) && fence_poll(latest_fence(timeline))) {
            return timeline;
        }
        enqueue(queue, timeline);
    }
    return must_reuse ? dequeue(queue) : NULL;
}

static gpubuf_status make_stream(gpubuf_timeline *timeline)
{
    gpubuf_queue *const queue = &timeline->queue;
    TRY(STRATEGY_CALL(timeline, stream_create, queue->device, &queue->stream));
    uint64_t id = 0;
    const gpubuf_status status = STRATEGY_CALL(timeline, stream_identify, *queue, &id);
    if (status != GPUBUF_OK) {
        STRATEGY_CALL(timeline, stream_destroy, *queue);
    }
    timeline->stream_id = id;
    return status;
}

static gpubuf_status make_retired(struct order *order, int device, bool owns_stream,
                                  gpubuf_timeline **out)
{
    gpubuf_timeline *const timeline = aligned_alloc(CACHE_LINE, sizeof *timeline);
    if (!timeline) {
        return fail_malloc("a timeline");
    }
    *timeline =
        (gpubuf_timeline){.order = order,
                          .queue.device = device,
                          .owns_stream = owns_stream,
                          .whole_stream_wait = MUTEX_INITIALIZER(RANK_WHOLE_STREAM_WAIT),
                          .lock = MUTEX_INITIALIZER(RANK_TIMELINE),
                          .records = {.items = timeline->records.usual, .capacity = USUAL_RECORDS},
                          .retired = true};
    const gpubuf_status status = owns_stream ? make_stream(timeline) : GPUBUF_OK;
    if (status != GPUBUF_OK) {
        free(timeline);
        return status;
    }
    mutex_take(&order->lock);
    timeline->index = order->count++;
    timeline->next = order->all;
    order->all = timeline;
    if (!owns_stream) {
        timeline->next_borrowing = order->borrowing;
        order->borrowing = timeline;
    }
    mutex_drop(&order->lock);
    *out = timeline;
    return GPUBUF_OK;
}

static gpubuf_status obtain(struct order *order, int device, bool owns_stream, unsigned flags,
                            gpubuf_timeline **out)
{
    mutex_take(&order->lock);
    gpubuf_timeline *const timeline =
        take_retired(order, device, owns_stream, owns_stream && (flags & TIMELINE_ACCEPTS_BACKLOG));
    mutex_drop(&order->lock);
    if (!timeline) {
        return make_retired(order, device, owns_stream, out);
    }
    *out = timeline;
    return GPUBUF_OK;
}

static void put_in_use(gpubuf_timeline *timeline, gpubuf_stream stream, uint64_t id, unsigned flags)
{
    mutex_take(&timeline->order->lock);
    mutex_take(&timeline->lock);
    assert(timeline->retired);
    if (!timeline->owns_stream) {
        timeline->queue.stream = stream;
        timeline->stream_id = id;
    }
    timeline->per_thread = id == GPUBUF_STREAM_ID_PER_THREAD;
    timeline->thread = thread_serial();
    timeline->stream_outlives_calls = !timeline->per_thread && !(flags & TIMELINE_STREAM_MAY_GO);
    timeline->stream_outlives_user =
        timeline->owns_stream || (timeline->stream_outlives_calls &&
                                  (is_legacy_stream(stream) || (flags & TIMELINE_STREAM_STAYS)));
    timeline->reasons_to_record =
        !timeline->stream_outlives_calls || (flags & TIMELINE_RECORDS_AT_ONCE);
    timeline->sealed = false;
    timeline->owes_last_ticket = false;
    timeline->retired = false;
    mutex_drop(&timeline->lock);
    timeline->next_in_list = *bucket_of(timeline);
    *bucket_of(timeline) = timeline;
    mutex_drop(&timeline->order->lock);
}

gpubuf_status timeline_create(struct order *order, int device, unsigned flags,
                              gpubuf_timeline **out)
{
    assert(!(flags & TIMELINE_STREAM_MAY_GO));
    TRY(obtain(order, device, true, flags, out));
    put_in_use(*out, (*out)->queue.stream, (*out)->stream_id, flags);
    return GPUBUF_OK;
}

gpubuf_status timeline_borrow(struct order *order, gpubuf_queue queue, unsigned flags,
                              gpubuf_timeline **out)
{
    uint64_t id = 0;
    TRY(GPUBUF_STRATEGY_CALL(order->strategy, stream_identify, queue, &id));
    TRY(obtain(order, queue.device, false, flags, out));
    put_in_use(*out, queue.stream, id, flags);
    return GPUBUF_OK;
}

void timeline_retire(gpubuf_timeline *timeline)
{
    if (!timeline) {
        return;
    }
    /* A last event includes even undeclared work, for the blocks that outlive their context. */
    timeline_record_last(timeline);

    struct order *const order = timeline->order;
    mutex_take(&order->lock);
    gpubuf_timeline **link = bucket_of(timeline);
    while (*link != timeline) {
        link = &(*link)->next_in_list;
    }
    *link = timeline->next_in_list;
    mutex_take(&timeline->lock);
    timeline->retired = true;
    timeline->capturing = false;
    mutex_drop(&timeline->lock);
    mutex_drop(&order->lock);

    /* The caller may destroy a borrowed stream next, so nobody may still be waiting for it. */
    if (!timeline->owns_stream) {
        mutex_take(&timeline->whole_stream_wait);
        mutex_drop(&timeline->whole_stream_wait);
    }

    mutex_take(&order->lock);
    enqueue(retired_queue_of(order, timeline->queue.device, timeline->owns_stream), timeline);
    mutex_drop(&order->lock);
}

void order_init(struct order *order, const gpubuf_strategy_stack *strategy, note_listener *listener,
                void *listener_user)
{
    *order = (struct order){
        .overflow = {.order = order, .stream_id = GPUBUF_STREAM_ID_PER_THREAD, .index = 0},
        .strategy = strategy,
        .listener = listener,
        .listener_user = listener_user,
        .lock = MUTEX_INITIALIZER(RANK_TIMELINE_LISTS),
        .count = 1};
}

gpubuf_status order_start(struct order *order, int device_count)
{
    order->retired = calloc(2 * (size_t)device_count, sizeof *order->retired);
    if (!order->retired) {
        return fail_malloc("a runtime");
    }
    return event_pool_start(&order->events, order->strategy, device_count);
}

/* A later wait for work that has not finished then fails, with no driver call. */
static void close_timeline(gpubuf_timeline *timeline)
{
    if (timeline->owns_stream) {
        STRATEGY_CALL(timeline, stream_destroy, timeline->queue);
    }
    mutex_take(&timeline->lock);
    records_clear(timeline);
    timeline->stream_outlives_user = false;
    timeline->owes_last_ticket = false;
    timeline->retired = true;
    mutex_drop(&timeline->lock);
}

gpubuf_status order_check_may_drain(struct order *order)
{
    for (gpubuf_timeline *timeline = order->all; timeline; timeline = timeline->next) {
        if (fence_record(latest_fence(timeline)) == GPUBUF_ERROR_CAPTURING) {
            return GPUBUF_ERROR_CAPTURING;
        }
    }
    return GPUBUF_OK;
}

bool order_drain(struct order *order)
{
    bool all_finished = true;
    for (gpubuf_timeline *timeline = order->all; timeline; timeline = timeline->next) {
        (void)timeline_pay_last_ticket(timeline);
        if (wait_is_over(fence_wait_at_close(latest_fence(timeline)))) {
            timeline->done = UINT64_MAX;
        } else {
            all_finished = false;
        }
    }
    /* Only now, since one timeline may have borrowed the stream of another. */
    for (gpubuf_timeline *timeline = order->all; timeline; timeline = timeline->next) {
        close_timeline(timeline);
    }
    if (all_finished) {
        order->overflow.done = UINT64_MAX;
    }
    event_pool_destroy(&order->events);
    return all_finished;
}

void order_destroy(struct order *order)
{
    while (order->all) {
        gpubuf_timeline *const timeline = order->all;
        order->all = timeline->next;
        free(timeline->waited);
        free(timeline);
    }
    free(order->retired);
}

void order_stats(struct order *order, int place, gpubuf_stat_visitor *visit, void *user)
{
    static const char *const names[ORDER_COUNTERS] = {
        [EVENTS_CREATED] = "events_created",   [EVENTS_REUSED] = "events_reused",
        [EVENTS_RECORDED] = "events_recorded", [STREAM_WAITS] = "stream_waits",
        [HOST_WAITS] = "host_waits",
    };
    if (place == GPUBUF_HOST) {
        return;
    }
    for (enum order_counter counter = 0; counter < ORDER_COUNTERS; counter++) {
        visit(user, names[counter], order->events.devices[place].counters[counter]);
    }
}
