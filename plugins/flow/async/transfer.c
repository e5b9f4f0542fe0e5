/* Queueing transfers: each reads its source and writes its target, like any other work. */
#include "plugins/flow/async/transfer.h"

#include "plugins/flow/async/copies.h"
#include "plugins/flow/async/hazards.h"
#include "plugins/flow/async/publish.h"
#include "plugins/flow/async/streams.h"

#include <stdlib.h>

/* More pieces than this are ordered as the one region that bounds them. */
enum {
    MOST_ORDERED_APART = 4
};

/* Writes the moves to `moves`, unless it is NULL, and returns how many they are. */
static size_t list_moves(const struct copy *source, const struct copy *target,
                         const struct pieces *pieces, gpubuf_move *moves)
{
    size_t count = 0;
    for (const gpubuf_region *piece = pieces->items; piece != pieces->items + pieces->count;
         piece++) {
        const size_t to_pitch = copy_pitch(target, piece);
        const size_t from_pitch = copy_pitch(source, piece);
        const size_t parts = to_pitch && from_pitch ? 1 : piece->rows;
        for (size_t part = 0; moves && part < parts; part++) {
            const size_t offset = piece->offset + part * piece->stride;
            moves[count + part] = (gpubuf_move){.to = copy_address(target, offset),
                                                .from = copy_address(source, offset),
                                                .bytes = piece->bytes,
                                                .rows = piece->rows / parts,
                                                .to_pitch = max_size(to_pitch, piece->bytes),
                                                .from_pitch = max_size(from_pitch, piece->bytes)};
        }
        count += parts;
    }
    return count;
}

static gpubuf_status queue_moves(const struct flow *flow, gpubuf_timeline *timeline,
                                 const struct copy *source, const struct copy *target,
                                 const struct pieces *pieces)
{
    gpubuf_move one;
    const size_t count = list_moves(source, target, pieces, NULL);
    gpubuf_move *const moves = count > 1 ? malloc(count * sizeof *moves) : &one;
    if (!moves) {
        return fail_malloc(flow);
    }
    list_moves(source, target, pieces, moves);
    const gpubuf_queue queue = flow->services->timeline_queue(timeline);
    gpubuf_status status;
    if (source->place == GPUBUF_HOST) {
        status = GPUBUF_STRATEGY_CALL(flow->strategy, set_data, queue, moves, count,
                                      source->pageable ? GPUBUF_MOVE_PAGEABLE : 0);
    } else if (target->place == GPUBUF_HOST) {
        status = GPUBUF_STRATEGY_CALL(flow->strategy, copy_to_host, queue, moves, count,
                                      target->pageable ? GPUBUF_MOVE_PAGEABLE : 0);
    } else {
        status =
            GPUBUF_STRATEGY_CALL(flow->strategy, copy_device, queue, source->place, moves, count);
    }
    if (moves != &one) {
        free(moves);
    }
    return status;
}

static void account(struct flow *flow, const struct copy *source, const struct copy *target,
                    const struct pieces *pieces)
{
    const size_t bytes = pieces_size(pieces);
    if (source->place == GPUBUF_HOST) {
        count_up(flow, target->place, BYTES_TO_DEVICE, bytes);
    } else if (target->place == GPUBUF_HOST) {
        count_up(flow, source->place, BYTES_TO_HOST, bytes);
    } else if (source->place != target->place) {
        count_up(flow, target->place, BYTES_BETWEEN_DEVICES, bytes);
    }
    send_note(flow, (gpubuf_note){GPUBUF_NOTE_COPY, target->place, source->place, bytes,
                                  target->buffer->storage->label});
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

gpubuf_status transfer_pieces(struct requester *requester, struct copy *source, struct copy *target,
                              const struct pieces *pieces, const gpubuf_region *bounds)
{
    assert_locked(&target->buffer->lock);
    struct flow *const flow = requester->flow;
    const enum route download = requester->in_background ? DOWNLOAD_IN_BACKGROUND : DOWNLOAD_NOW;
    struct transfer_stream *stream = NULL;
    TRY(target->place == GPUBUF_HOST
            ? stream_begin(flow, requester->context, source->place, download, &stream)
            : stream_begin(flow, requester->context, target->place, UPLOAD, &stream));
    gpubuf_timeline *const timeline = stream->timeline;

    const bool apart = pieces->count <= MOST_ORDERED_APART;
    const gpubuf_region *const ordered = apart ? pieces->items : bounds;
    const size_t ordered_count = apart ? pieces->count : 1;
    gpubuf_fence_set waits = {0};
    for (size_t i = 0; i < ordered_count; i++) {
        hazards_gather(flow, source, &ordered[i], false, timeline, &waits);
        hazards_gather(flow, target, &ordered[i], true, timeline, &waits);
    }
    gpubuf_status status = wait_for_fences(flow, &waits, timeline);
    flow->services->fences_clear(&waits);
    if (status != GPUBUF_OK) {
        (void)stream_end(flow, stream);
        return status;
    }

    /* A batch that fails may be partly queued, so its hazards count either way. */
    status = queue_moves(flow, timeline, source, target, pieces);
    const gpubuf_fence fence = stream_end(flow, stream);
    for (size_t i = 0; i < ordered_count; i++) {
        record_transfer(flow, source, &(struct hazard){ordered[i], fence, false, true}, status);
        record_transfer(flow, target, &(struct hazard){ordered[i], fence, true, true}, status);
    }
    TRY(status);
    requester->queued_any = true;
    account(flow, source, target, pieces);
    for (size_t i = 0; i < pieces->count; i++) {
        if (!publish_replica(target, &pieces->items[i])) {
            return fail_malloc(flow);
        }
    }
    /* Recorded now, or whoever waits for it would wait for later transfers too. */
    return flow->services->fence_record(fence);
}

/* Sources are tried in this order. */
enum nearness {
    SAME_DEVICE,
    OVER_THE_LINK,
    FROM_A_PEER,
    THROUGH_THE_HOST,
    NEARNESSES
};

/* The last way takes every other device, since can_peer may change its answer in between. */
static bool is_reached(const struct flow *flow, int from, int to, enum nearness nearness)
{
    if (from == to) {
        return nearness == SAME_DEVICE;
    }
    if (from == GPUBUF_HOST || to == GPUBUF_HOST) {
        return nearness == OVER_THE_LINK;
    }
    return nearness == THROUGH_THE_HOST ||
           (nearness == FROM_A_PEER && flow->strategy->ops.can_peer &&
            GPUBUF_STRATEGY_CALL(flow->strategy, can_peer, to, from));
}

static gpubuf_status fetch_from(struct requester *requester, struct copy *source,
                                struct copy *target, enum nearness nearness,
                                const gpubuf_region *region, struct pieces *taken)
{
    if (nearness == THROUGH_THE_HOST) {
        struct copy *host = NULL;
        TRY(copy_on_host(requester->flow, requester->context, target->buffer, &host));
        TRY(transfer_pieces(requester, source, host, taken, region));
        source = host;
    } else if (nearness == OVER_THE_LINK) {
        plan_widen(source, target, requester->task, taken);
    }
    return transfer_pieces(requester, source, target, taken, region);
}

static gpubuf_status fetch_missing(struct requester *requester, struct copy *target,
                                   const gpubuf_region *region, struct pieces *missing)
{
    struct pieces taken = {0};
    gpubuf_status status = GPUBUF_OK;
    for (enum nearness nearness = 0; nearness < NEARNESSES; nearness++) {
        for (struct copy *source = target->buffer->copies;
             source && missing->count && status == GPUBUF_OK; source = source->next) {
            if (source == target || !region_spans_overlap(&source->extent, region) ||
                !is_reached(requester->flow, source->place, target->place, nearness)) {
                continue;
            }
            taken.count = 0;
            if (!plan_take(source, missing, &taken)) {
                status = fail_malloc(requester->flow);
            } else if (taken.count) {
                status = fetch_from(requester, source, target, nearness, region, &taken);
            }
        }
    }
    pieces_free(&taken);
    return status;
}

gpubuf_status transfer_fetch(struct requester *requester, struct copy *target,
                             const gpubuf_region *region)
{
    assert_locked(&target->buffer->lock);
    if (!ranges_intersect(&target->stale, region)) {
        return GPUBUF_OK;
    }
    struct pieces missing = {0};
    const gpubuf_status status = plan_missing(target, region, &missing)
                                     ? fetch_missing(requester, target, region, &missing)
                                     : fail_malloc(requester->flow);
    pieces_free(&missing);
    TRY(status);
    /* What is left was never written, and any bytes will do for it. */
    return publish_replica(target, region) ? GPUBUF_OK : fail_malloc(requester->flow);
}
