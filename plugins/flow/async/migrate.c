/* Prefetching managed pages. Nothing here decides which bytes a kernel sees, only how soon. */
#include "plugins/flow/async/migrate.h"

#include "plugins/flow/async/copies.h"
#include "plugins/flow/async/hazards.h"
#include "plugins/flow/async/streams.h"
#include "plugins/flow/async/unlocking.h"

#include <stdlib.h>

/* Pages move whole, and the driver moves this many bytes of them at a time. */
enum {
    LONGEST_GAP_TAKEN_ALONG = 64 << 10
};

/* Queues one call of the strategy for all the pieces, which may then join them by pages. */
static gpubuf_status queue_prefetch(const struct requester *requester, const struct hold *hold,
                                    gpubuf_timeline *timeline, gpubuf_fence_set *waits,
                                    const struct pieces *pieces)
{
    struct flow *const flow = requester->flow;
    TRY(wait_for_fences(flow, waits, timeline));
    gpubuf_move *const moves = malloc(pieces->count * sizeof *moves);
    if (!moves) {
        return fail_malloc(flow);
    }
    for (size_t i = 0; i < pieces->count; i++) {
        const gpubuf_region *const piece = &pieces->items[i];
        char *const address = copy_address(hold->copy, piece->offset);
        moves[i] =
            (gpubuf_move){address, NULL, piece->bytes, piece->rows, piece->stride, piece->stride};
    }
    const gpubuf_status status =
        GPUBUF_STRATEGY_CALL(flow->strategy, prefetch, flow->services->timeline_queue(timeline),
                             requester->context->lane->place, moves, pieces->count);
    free(moves);
    return status;
}

static gpubuf_status prefetch_unlocking(struct requester *requester, const struct hold *hold,
                                        int device, const struct pieces *pieces)
{
    struct flow *const flow = requester->flow;
    const int place = requester->context->lane->place;
    const enum route download = requester->in_background ? DOWNLOAD_IN_BACKGROUND : DOWNLOAD_NOW;
    struct transfer_stream *stream = NULL;
    TRY(stream_begin(flow, requester->context, device, place == GPUBUF_HOST ? download : UPLOAD,
                     &stream));

    /* Pages taken from under a running kernel would only fault back. */
    gpubuf_fence_set waits = {0};
    const struct box box = hold_box(hold);
    hazards_gather_box(flow, hold->copy, &box, false, stream->timeline, &waits);
    buffer_drop_lock(hold->buffer);
    const gpubuf_status status = queue_prefetch(requester, hold, stream->timeline, &waits, pieces);
    const gpubuf_fence fence = flow->services->timeline_advance(stream->timeline);
    flow->services->fences_clear(&waits);
    stream_end(flow, stream, fence);
    buffer_retake_lock(hold->buffer);

    /* As a write, so that the access waits for its pages instead of faulting on them. */
    const struct hazard hazard = hazard_of(&box, fence, true, true);
    hazards_append(flow, &hold->copy->hazards, &hazard);
    TRY(status);

    const size_t bytes = pieces_size(pieces);
    requester->queued_any = true;
    count_up(flow, device, BYTES_PREFETCHED, bytes);
    if (hold->mode & GPUBUF_READ) {
        count_up(flow, device, place == GPUBUF_HOST ? BYTES_TO_HOST : BYTES_TO_DEVICE, bytes);
    }
    send_note(flow,
              (gpubuf_note){GPUBUF_NOTE_COPY, place, place == GPUBUF_HOST ? device : GPUBUF_HOST,
                            bytes, hold->buffer->storage->label});
    return flow->services->fence_record(fence);
}

/* Prefetches, on a stream of `device`, the part of the hold that is or is not on that device. */
static gpubuf_status prefetch_part_unlocking(struct requester *requester, const struct hold *hold,
                                             int device, bool is_there)
{
    struct pieces pieces = {0};
    gpubuf_status status = GPUBUF_OK;
    const struct box box = hold_box(hold);
    if (!pieces_add_from_box(&pieces, &hold->buffer->migrated[place_index(device)], &box,
                             is_there)) {
        status = fail_malloc(requester->flow);
    } else if (pieces.count) {
        status = prefetch_unlocking(requester, hold, device, &pieces);
    }
    pieces_free(&pieces);
    return status;
}

gpubuf_status migrate_unlocking(struct requester *requester, const struct hold *hold)
{
    assert_locked(&hold->buffer->lock);
    const struct flow *const flow = requester->flow;
    const int place = requester->context->lane->place;
    ranges *const migrated = hold->buffer->migrated;
    const struct box box = hold_box(hold);
    if (box_is_in_set(&box, &migrated[place_index(place)])) {
        return GPUBUF_OK;
    }
    if (place != GPUBUF_HOST) {
        TRY(prefetch_part_unlocking(requester, hold, place, false));
    }
    for (int device = 0; place == GPUBUF_HOST && device < flow->info.device_count; device++) {
        TRY(prefetch_part_unlocking(requester, hold, device, true));
    }
    const bool takes_gaps = hold->region.stride - hold->region.bytes <= LONGEST_GAP_TAKEN_ALONG;
    const gpubuf_region gone = takes_gaps ? region_span(&hold->region) : hold->region;
    for (size_t index = 0; index < hold->buffer->place_count; index++) {
        if (!(index == place_index(place) ? box_add_to_set(&box, &migrated[index])
                                          : ranges_remove(&migrated[index], &gone))) {
            return fail_malloc(flow);
        }
    }
    return GPUBUF_OK;
}
