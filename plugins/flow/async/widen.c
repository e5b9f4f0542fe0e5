/* Pricing the ways to move some pieces, and choosing the cheapest that is safe. */
#include "plugins/flow/async/widen.h"

#include "plugins/flow/async/copies.h"
#include "plugins/flow/async/holds.h"
#include "plugins/flow/async/transfer.h"

/* Costs are in bytes: how many the link would move in the same time, at about 50 GB/s. */
enum {
    /* Queueing a copy takes about 3 microseconds. */
    COST_OF_A_COPY = 128 << 10,
    /* A copy engine takes 1.5 to 3.5 ns for each row of a 2D copy; this errs toward exact moves. */
    COST_OF_A_ROW = 64,
    /* Below these, moving exactly costs so little that the simpler promise is worth more. */
    FEWEST_ROWS_TO_WIDEN = 1024,
    MOST_EXACT_PIECES = 16
};

/* The search for the cheapest way. */
struct choice {
    const struct copy *source, *target;
    const gpubuf_task *task;
    struct pieces *best;
    size_t best_cost;
    struct pieces trial;
    size_t trial_cost;
};

static size_t cost_of(const struct choice *choice, const gpubuf_region *piece)
{
    const bool is_one_copy = copy_pitch(choice->source, piece) && copy_pitch(choice->target, piece);
    return region_size(piece) + (is_one_copy ? COST_OF_A_COPY + piece->rows * COST_OF_A_ROW
                                             : piece->rows * COST_OF_A_COPY);
}

static bool is_unwritten(void *buffer, const gpubuf_region *piece)
{
    return !ranges_intersect(&((struct buffer *)buffer)->written, piece);
}

static bool is_held_by_others(const struct choice *choice, const gpubuf_region *piece)
{
    struct hold_search holds = holds_conflicting(choice->target->buffer, piece, true);
    for (const struct hold *hold; (hold = holds_next(&holds));) {
        if (hold->task != choice->task) {
            return true;
        }
    }
    return false;
}

static bool has_room_for(const struct copy *copy, const gpubuf_region *piece)
{
    const struct box boxes[] = {copy_box(copy), box_of(piece)};
    return box_contains(&boxes[0], &boxes[1]);
}

static bool is_safe(const struct choice *choice, const gpubuf_region *piece)
{
    const struct copy *const source = choice->source;
    const struct copy *const target = choice->target;
    /* A byte that was never written is stale everywhere, and any value will do for it. */
    return has_room_for(source, piece) && has_room_for(target, piece) &&
           !is_held_by_others(choice, piece) && !transfers_conflict(source, piece, false) &&
           !transfers_conflict(target, piece, true) &&
           ranges_walk(&source->stale, piece, true, is_unwritten, source->buffer);
}

/* Stops the walk once the trial is no better than the best. */
static bool add_to_trial(void *user, const gpubuf_region *piece)
{
    struct choice *const choice = user;
    choice->trial_cost += cost_of(choice, piece);
    return choice->trial_cost < choice->best_cost && pieces_add(&choice->trial, piece);
}

static void end_trial(struct choice *choice, bool is_cheaper)
{
    bool is_better = is_cheaper;
    for (size_t i = 0; is_better && i < choice->trial.count; i++) {
        is_better = is_safe(choice, &choice->trial.items[i]);
    }
    if (is_better) {
        const struct pieces beaten = *choice->best;
        *choice->best = choice->trial;
        choice->best_cost = choice->trial_cost;
        choice->trial = beaten;
    }
    choice->trial.count = 0;
    choice->trial_cost = 0;
}

static void try_region(struct choice *choice, const gpubuf_region *region)
{
    choice->trial.may_overlap = false;
    end_trial(choice, add_to_trial(choice, region));
}

/* Each layer of a set is what some operands left there, so this tries moving those whole. */
static void try_layers(struct choice *choice, const ranges *set, bool member,
                       const gpubuf_region *region)
{
    choice->trial.may_overlap = true;
    end_trial(choice, ranges_walk_roughly(set, region, member, add_to_trial, choice));
}

/* The rows of `bounds` that reach into the span, or the span itself if `bounds` is one row. */
static gpubuf_region rows_within(const gpubuf_region *bounds, const gpubuf_region *span)
{
    if (bounds->rows == 1) {
        return *span;
    }
    const size_t first = (span->offset - bounds->offset) / bounds->stride;
    const size_t last = (region_end(span) - 1 - bounds->offset) / bounds->stride;
    return region_of_rows(bounds->offset + first * bounds->stride, bounds->bytes, last - first + 1,
                          bounds->stride);
}

/* `stride` is the one that the operand has, or zero. */
static bool strides_mix(const struct choice *choice, const gpubuf_region *region, size_t stride)
{
    return ranges_have_other_stride(&choice->target->stale, region, &stride) ||
           ranges_have_other_stride(&choice->source->stale, region, &stride) ||
           ranges_have_other_stride(&choice->target->buffer->written, region, &stride);
}

/* Only between the host and a device, and only for an action, which is waiting for it. */
static bool is_fine_stride(const struct choice *choice, const gpubuf_region *piece)
{
    const bool crosses_link =
        (choice->source->place == GPUBUF_HOST) != (choice->target->place == GPUBUF_HOST);
    return choice->task && crosses_link && piece->rows >= FEWEST_ROWS_TO_WIDEN &&
           piece->stride - piece->bytes <= COST_OF_A_ROW;
}

/*
 * Pieces of one shape in every plane are one copy, so what a box's pieces cost is judged by how
 * many there are to a plane. The only other way to move them is the whole box.
 */
static void try_box(struct choice *choice, const struct box *box)
{
    const size_t copies = choice->best->count / box->planes;
    const gpubuf_region span = pieces_span(choice->best);
    if (copies <= MOST_EXACT_PIECES || !strides_mix(choice, &span, box->plane.stride) ||
        box_size(box) > pieces_size(choice->best) + copies * COST_OF_A_COPY) {
        return;
    }
    bool is_listed = true;
    for (size_t index = 0; is_listed && index < box->planes; index++) {
        const gpubuf_region plane = box_plane(box, index);
        is_listed = pieces_add(&choice->trial, &plane);
    }
    end_trial(choice, is_listed);
    pieces_free(&choice->trial);
}

void widen_pieces(const struct copy *source, const struct copy *target, const gpubuf_task *task,
                  const struct box *bounds, struct pieces *pieces)
{
    assert_locked(&target->buffer->lock);
    assert(pieces->count > 0);
    struct choice choice = {.source = source, .target = target, .task = task, .best = pieces};
    size_t rows = 0;
    for (size_t i = 0; i < pieces->count; i++) {
        rows += pieces->items[i].rows;
    }
    /* Whoever has a raw address may be using any byte, without a hold. */
    if (target->buffer->fix_count ||
        (pieces->count <= MOST_EXACT_PIECES && rows < FEWEST_ROWS_TO_WIDEN)) {
        return;
    }
    if (bounds->planes > 1) {
        try_box(&choice, bounds);
        return;
    }
    const gpubuf_region span = pieces_span(pieces);
    if (pieces->count == 1) {
        if (is_fine_stride(&choice, pieces->items) && is_safe(&choice, &span)) {
            pieces->items[0] = span;
        }
        return;
    }
    const gpubuf_region region = rows_within(&bounds->plane, &span);
    if (!strides_mix(&choice, &region, region.rows > 1 ? region.stride : 0)) {
        return;
    }
    for (size_t i = 0; i < pieces->count; i++) {
        choice.best_cost += cost_of(&choice, &pieces->items[i]);
    }
    /* Each contains the pieces: they are stale in the target, current in the source, and written.
     */
    try_region(&choice, &span);
    try_region(&choice, &region);
    try_layers(&choice, &target->stale, true, &region);
    try_layers(&choice, &source->stale, false, &region);
    try_layers(&choice, &target->buffer->written, true, &region);
    pieces_free(&choice.trial);
}
