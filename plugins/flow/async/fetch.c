/* Choosing the sources of a copy's stale bytes. */
#include "plugins/flow/async/fetch.h"

#include "plugins/flow/async/copies.h"
#include "plugins/flow/async/publish.h"
#include "plugins/flow/async/unlocking.h"

/* Sources are tried in this order. */
enum distance {
    SAME_PLACE,
    OVER_THE_LINK, /* between the host and a device */
    FROM_A_PEER,
    THROUGH_THE_HOST,
    DISTANCES
};

static bool is_at(enum distance distance, int from, int to)
{
    if (from == to) {
        return distance == SAME_PLACE;
    }
    if (from == GPUBUF_HOST || to == GPUBUF_HOST) {
        return distance == OVER_THE_LINK;
    }
    return distance == FROM_A_PEER || distance == THROUGH_THE_HOST;
}

/* One pass over the sources of a region's missing bytes. */
struct fetch {
    struct requester *requester;
    struct copy *target;
    const struct box *box;
    struct pieces missing;
    struct pieces taken; /* from the source in hand */
};

/* The first answer for a pair of devices may map memory for the peer. */
static bool can_peer_unlocking(struct requester *requester, const struct copy *source,
                               const struct copy *target)
{
    const gpubuf_strategy_stack *const strategy = requester->flow->strategy;
    if (!strategy->ops.can_peer) {
        return false;
    }
    buffer_drop_lock(target->buffer);
    const bool can = GPUBUF_STRATEGY_CALL(strategy, can_peer, target->place, source->place);
    buffer_retake_lock(target->buffer);
    requester->plan_is_old = true;
    return can;
}

static gpubuf_status take_from_unlocking(struct fetch *fetch, struct copy *source,
                                         enum distance distance)
{
    struct requester *const requester = fetch->requester;
    if (distance == FROM_A_PEER && !can_peer_unlocking(requester, source, fetch->target)) {
        return GPUBUF_OK;
    }
    fetch->taken.count = 0;
    fetch->taken.may_overlap = false;
    if (!plan_take(source, &fetch->missing, &fetch->taken)) {
        return fail_malloc(requester->flow);
    }
    if (!fetch->taken.count) {
        return GPUBUF_OK;
    }
    if (distance == THROUGH_THE_HOST) { /* the next pass finds them there */
        return transfer_to_host_unlocking(requester, source, &fetch->taken, fetch->box);
    }
    if (distance == SAME_PLACE && source->place == GPUBUF_HOST && requester->is_prefetch) {
        requester->gave_way = true; /* the CPU would have to wait for the source's download */
        return GPUBUF_OK;
    }
    if (distance == SAME_PLACE && requester->context && requester->context->guesses) {
        requester->gave_way = true; /* it is quick, but would hold up uploads behind kernels */
        return GPUBUF_OK;
    }
    return transfer_unlocking(requester, source, fetch->target, &fetch->taken, fetch->box);
}

static gpubuf_status take_at_unlocking(struct fetch *fetch, enum distance distance)
{
    const gpubuf_region bounds = box_bounds(fetch->box);
    struct copy_search search = copies_overlapping(fetch->target->buffer, &bounds);
    for (struct copy *source; fetch->missing.count && (source = copies_next(&search));) {
        if (source != fetch->target && is_at(distance, source->place, fetch->target->place)) {
            copy_begin_transfer(source);
            const gpubuf_status status = take_from_unlocking(fetch, source, distance);
            copy_end_transfer(fetch->requester->flow, fetch->requester->context, source);
            TRY(status);
        }
    }
    return GPUBUF_OK;
}

/* Plans what is missing, and takes it from the sources nearer than `limit`. */
static gpubuf_status make_pass_unlocking(struct requester *requester, struct copy *target,
                                         const struct box *box, enum distance limit)
{
    TRY(publish_postponed(requester->flow, target->buffer));
    struct fetch fetch = {.requester = requester, .target = target, .box = box};
    requester->plan_is_old = false;
    gpubuf_status status =
        plan_missing(target, box, &fetch.missing) ? GPUBUF_OK : fail_malloc(requester->flow);
    copy_begin_transfer(target);
    for (enum distance distance = 0; distance < limit && status == GPUBUF_OK; distance++) {
        status = take_at_unlocking(&fetch, distance);
    }
    copy_end_transfer(requester->flow, requester->context, target);
    pieces_free(&fetch.missing);
    pieces_free(&fetch.taken);
    return status;
}

gpubuf_status fetch_unlocking(struct requester *requester, struct copy *target,
                              const gpubuf_region *region)
{
    const struct box box = box_of(region);
    return fetch_box_unlocking(requester, target, &box);
}

gpubuf_status fetch_box_unlocking(struct requester *requester, struct copy *target,
                                  const struct box *box)
{
    assert_locked(&target->buffer->lock);
    requester->gave_way = false;
    /* While the lock is dropped, bytes may move to a source that the pass has already tried. */
    while (box_intersects_set(box, &target->stale) && !requester->gave_way) {
        TRY(make_pass_unlocking(requester, target, box, DISTANCES));
        if (!requester->plan_is_old && !requester->gave_way) {
            /* What is left was never written, and any bytes will do for it. */
            return publish_box_replica(target, box) ? GPUBUF_OK : fail_malloc(requester->flow);
        }
    }
    return GPUBUF_OK;
}

gpubuf_status fetch_within_host_unlocking(struct flow *flow, struct copy *target)
{
    assert(target->place == GPUBUF_HOST);
    struct requester requester = {.flow = flow};
    const struct box all = copy_box(target);
    return make_pass_unlocking(&requester, target, &all, SAME_PLACE + 1);
}
