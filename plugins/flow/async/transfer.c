/* Ordering one transfer among the other work on its two copies. */
#include "plugins/flow/async/transfer.h"

#include "plugins/flow/async/copies.h"
#include "plugins/flow/async/fixes.h"
#include "plugins/flow/async/guess.h"
#include "plugins/flow/async/hazards.h"
#include "plugins/flow/async/holds.h"
#include "plugins/flow/async/host_copies.h"
#include "plugins/flow/async/moves.h"
#include "plugins/flow/async/publish.h"
#include "plugins/flow/async/streams.h"
#include "plugins/flow/async/unlocking.h"
#include "plugins/flow/async/widen.h"

/* More pieces than this are ordered as the one box that bounds them, to keep hazards few. */
enum {
    MOST_ORDERED_APART = 4
};

static bool any_overlaps(const gpubuf_region *regions, size_t count, const gpubuf_region *region)
{
    for (size_t i = 0; i < count; i++) {
        if (region_overlaps(&regions[i], region)) {
            return true;
        }
    }
    return false;
}

/* A transfer is ordered as this many parts, which contain its pieces. */
static size_t part_count(const struct transfer *transfer)
{
    return transfer->bounds ? 1 : transfer->pieces->count;
}

static struct box part_of(const struct transfer *transfer, size_t index)
{
    return transfer->bounds ? *transfer->bounds : box_of(&transfer->pieces->items[index]);
}

void transfers_overtake(struct buffer *buffer, const gpubuf_region *region)
{
    assert_locked(&buffer->lock);
    for (struct transfer *transfer = buffer->transfers; transfer; transfer = transfer->next) {
        transfer->overtaken |=
            any_overlaps(transfer->pieces->items, transfer->pieces->count, region);
    }
}

bool transfers_conflict(const struct copy *copy, const gpubuf_region *region, bool writes)
{
    assert_locked(&copy->buffer->lock);
    for (const struct transfer *other = copy->buffer->transfers; other; other = other->next) {
        if ((other->target == copy || (writes && other->source == copy)) &&
            (other->bounds ? box_overlaps_region(other->bounds, region)
                           : any_overlaps(other->pieces->items, other->pieces->count, region))) {
            return true;
        }
    }
    return false;
}

static struct transfer transfer_of(const struct copy *source, const struct copy *target,
                                   const struct pieces *pieces, const struct box *bounds)
{
    return (struct transfer){.source = source,
                             .target = target,
                             .pieces = pieces,
                             .bounds = pieces->count > MOST_ORDERED_APART ? bounds : NULL};
}

static bool conflicts_with_others(const struct transfer *transfer)
{
    for (size_t i = 0; i < part_count(transfer); i++) {
        const struct box part = part_of(transfer, i);
        const gpubuf_region bounds = box_bounds(&part);
        if (transfers_conflict(transfer->source, &bounds, false) ||
            transfers_conflict(transfer->target, &bounds, true)) {
            return true;
        }
    }
    return false;
}

/* Whether an open action is writing any of the pieces in either copy. */
static bool is_being_written(const struct copy *source, const struct copy *target,
                             const struct pieces *pieces)
{
    for (size_t i = 0; i < pieces->count; i++) {
        struct hold_search writes = holds_conflicting(source->buffer, &pieces->items[i], false);
        for (const struct hold *hold; (hold = holds_next(&writes));) {
            if (hold->started && (hold->copy == source || hold->copy == target)) {
                return true;
            }
        }
    }
    return false;
}

/*
 * Whether a guess must put a transfer off. One of pageable memory is left to a thread that may
 * block. A download would keep others off the buffer until its writers have finished, so that
 * thread first waits for them by itself; they are left in its context's `waits`.
 */
static bool would_block(const struct requester *requester, struct copy *source,
                        const struct transfer *transfer)
{
    struct context *const context = requester->context;
    const struct copy *const target = transfer->target;
    if (!context || !context->guesses || !(source->pageable || target->pageable)) {
        return false;
    }
    for (size_t i = 0; !context->never_blocks && target->pageable && i < part_count(transfer);
         i++) {
        const struct box part = part_of(transfer, i);
        hazards_gather_box(requester->flow, source, &part, false, NULL, &context->waits);
    }
    const bool blocks = context->never_blocks || context->waits.count;
    context->would_block |= blocks;
    return blocks;
}

/*
 * Whether a writable address of the pieces has gone out in the source while the lock was dropped.
 * The program may write there at any moment, and nothing would order that with the transfer.
 */
static bool has_met_an_address(const struct requester *requester, const struct copy *source,
                               const struct pieces *pieces)
{
    for (size_t i = 0; requester->is_unasked && source->fix_count && i < pieces->count; i++) {
        if (fixes_write_in(source, &pieces->items[i])) {
            return true;
        }
    }
    return false;
}

/* Sleeps until nothing conflicts, and leaves in `pieces` what is then still to be moved. */
static gpubuf_status await_turn_unlocking(struct requester *requester, struct copy *source,
                                          const struct copy *target, struct pieces *pieces,
                                          const struct box *bounds)
{
    for (;;) {
        if (requester->plan_is_old) {
            TRY(publish_postponed(requester->flow, target->buffer));
            if (!pieces_keep(pieces, &source->stale, false) ||
                !pieces_keep(pieces, &target->stale, true)) {
                return fail_malloc(requester->flow);
            }
        }
        const struct transfer transfer = transfer_of(source, target, pieces, bounds);
        const bool conflicts = conflicts_with_others(&transfer);
        if ((conflicts && requester->is_prefetch) || would_block(requester, source, &transfer) ||
            has_met_an_address(requester, source, pieces) ||
            (!requester->task && is_being_written(source, target, pieces))) {
            requester->gave_way = true;
            pieces->count = 0;
            return GPUBUF_OK;
        }
        if (!conflicts) {
            return GPUBUF_OK;
        }
        buffer_sleep_unlocking(target->buffer);
        requester->plan_is_old = true;
    }
}

static void account(struct flow *flow, const struct transfer *transfer, size_t bytes)
{
    const int from = transfer->source->place;
    const int to = transfer->target->place;
    if (from != to && from == GPUBUF_HOST) {
        count_up(flow, to, BYTES_TO_DEVICE, bytes);
    } else if (from != to && to == GPUBUF_HOST) {
        count_up(flow, from, BYTES_TO_HOST, bytes);
    } else if (from != to) {
        count_up(flow, to, BYTES_BETWEEN_DEVICES, bytes);
    } else if (from == GPUBUF_HOST) {
        return;
    }
    send_note(flow, (gpubuf_note){GPUBUF_NOTE_COPY, to, from, bytes,
                                  transfer->target->buffer->storage->label});
}

/*
 * Pageable memory is touched only inside the strategy's call, so nothing stays pending on it. A
 * call that fails may have failed to wait, though.
 */
static void record_transfer(const struct flow *flow, struct copy *copy, const struct hazard *hazard,
                            gpubuf_status queued)
{
    if (!copy->pageable || copy->place != GPUBUF_HOST || queued != GPUBUF_OK) {
        hazards_supersede(flow, &copy->hazards, hazard);
    }
}

/* The stream that the transfer runs on; NULL within the host, where the CPU does it. */
static gpubuf_status begin_stream(const struct requester *requester,
                                  const struct transfer *transfer, struct transfer_stream **out)
{
    const int from = transfer->source->place;
    const int to = transfer->target->place;
    if (to != GPUBUF_HOST) {
        return stream_begin(requester->flow, requester->context, to, UPLOAD, out);
    }
    if (from != GPUBUF_HOST) {
        return stream_begin(requester->flow, requester->context, from,
                            requester->in_background ? DOWNLOAD_IN_BACKGROUND : DOWNLOAD_NOW, out);
    }
    *out = NULL;
    return GPUBUF_OK;
}

/* What became of the part of a transfer that runs without the lock. */
struct outcome {
    gpubuf_status ordered, queued, recorded;
    gpubuf_fence fence;
};

static struct outcome run(const struct flow *flow, const struct transfer *transfer,
                          gpubuf_fence_set *waits, gpubuf_timeline *timeline)
{
    struct outcome outcome = {.ordered = wait_for_fences(flow, waits, timeline)};
    if (outcome.ordered == GPUBUF_OK) {
        outcome.queued =
            moves_queue(flow, timeline, transfer->source, transfer->target, transfer->pieces);
    }
    outcome.fence = flow->services->timeline_advance(timeline);
    if (outcome.ordered == GPUBUF_OK && outcome.queued == GPUBUF_OK) {
        /* Recorded now, or whoever waits for it would wait for later transfers too. */
        outcome.recorded = flow->services->fence_record(outcome.fence);
    }
    return outcome;
}

/* Queues a transfer that is listed in its buffer, and leaves its hazards. */
static struct outcome queue_unlocking(struct requester *requester, const struct transfer *transfer,
                                      struct copy *source, struct copy *target)
{
    struct flow *const flow = requester->flow;
    struct transfer_stream *stream = NULL;
    const gpubuf_status begun = begin_stream(requester, transfer, &stream);
    if (begun != GPUBUF_OK) {
        return (struct outcome){.ordered = begun};
    }
    gpubuf_timeline *const timeline = stream ? stream->timeline : NULL;
    gpubuf_fence_set waits = {0};
    for (size_t i = 0; i < part_count(transfer); i++) {
        const struct box part = part_of(transfer, i);
        hazards_gather_box(flow, source, &part, false, timeline, &waits);
        hazards_gather_box(flow, target, &part, true, timeline, &waits);
    }
    buffer_drop_lock(target->buffer);
    const struct outcome outcome = run(flow, transfer, &waits, timeline);
    flow->services->fences_clear(&waits);
    buffer_retake_lock(target->buffer);
    requester->plan_is_old = true;

    /* A batch that fails may be partly queued, so its hazards count either way. */
    for (size_t i = 0; stream && outcome.ordered == GPUBUF_OK && i < part_count(transfer); i++) {
        const struct box part = part_of(transfer, i);
        const struct hazard read = hazard_of(&part, outcome.fence, false, true);
        const struct hazard write = hazard_of(&part, outcome.fence, true, true);
        record_transfer(flow, source, &read, outcome.queued);
        record_transfer(flow, target, &write, outcome.queued);
    }
    if (stream) {
        stream_end(flow, stream, outcome.fence);
    }
    return outcome;
}

/* One region is cheaper to remember than the many pieces that mixed strides may have cut it into.
 */
static bool publish_pieces(struct copy *target, const struct transfer *transfer)
{
    const struct pieces *const pieces = transfer->pieces;
    if (transfer->bounds && plan_is_all_that_is_stale(target, transfer->bounds, pieces)) {
        return publish_box_replica(target, transfer->bounds);
    }
    bool ok = true;
    for (size_t i = 0; ok && i < pieces->count; i++) {
        ok = publish_replica(target, &pieces->items[i]);
    }
    return ok;
}

static gpubuf_status move_unlocking(struct requester *requester, struct transfer *transfer,
                                    struct copy *source, struct copy *target)
{
    const struct pieces *const pieces = transfer->pieces;
    struct flow *const flow = requester->flow;
    const struct outcome outcome = queue_unlocking(requester, transfer, source, target);
    TRY(outcome.ordered);
    TRY(outcome.queued);
    requester->queued_any = true;
    account(flow, transfer, pieces_size(pieces));
    if (requester->context && requester->context->guesses && target->place != GPUBUF_HOST) {
        guess_count_fetch(flow, target, pieces_size(pieces));
    }
    TRY(publish_postponed(flow, target->buffer));
    requester->was_overtaken |= transfer->overtaken;
    if (!transfer->overtaken && !publish_pieces(target, transfer)) {
        return fail_malloc(flow);
    }
    return outcome.recorded;
}

gpubuf_status transfer_unlocking(struct requester *requester, struct copy *source,
                                 struct copy *target, struct pieces *pieces,
                                 const struct box *bounds)
{
    struct buffer *const buffer = target->buffer;
    assert_locked(&buffer->lock);
    assert(source->transfer_count && target->transfer_count);
    TRY(await_turn_unlocking(requester, source, target, pieces, bounds));
    if (!pieces->count) {
        return GPUBUF_OK;
    }
    /* A writer of the extra bytes must not be able to spoil the transfer again and again. */
    if (!requester->was_overtaken) {
        widen_pieces(source, target, requester->task, bounds, pieces);
    }
    struct transfer transfer = transfer_of(source, target, pieces, bounds);
    transfer.next = buffer->transfers;
    buffer->transfers = &transfer;
    buffer->only_current_copy = NULL; /* so that every write meanwhile is seen */
    choose_path(buffer);

    const gpubuf_status status = move_unlocking(requester, &transfer, source, target);

    struct transfer **link = &buffer->transfers;
    while (*link != &transfer) {
        link = &(*link)->next;
    }
    *link = transfer.next;
    choose_path(buffer);
    return status;
}

gpubuf_status transfer_to_host_unlocking(struct requester *requester, struct copy *source,
                                         struct pieces *pieces, const struct box *bounds)
{
    const gpubuf_region region = pieces->count == 1 ? pieces->items[0] : pieces_span(pieces);
    struct copy *host = host_copy_find(source->buffer, &region);
    if (!host) {
        requester->plan_is_old = true;
        TRY(host_copy_make_unlocking(requester->flow, requester->context, source->buffer, &region,
                                     &host));
    }
    copy_begin_transfer(host);
    const gpubuf_status status = transfer_unlocking(requester, source, host, pieces, bounds);
    copy_end_transfer(requester->flow, requester->context, host);
    return status;
}
