/* Calling the strategy to move bytes between two copies. */
#include "plugins/flow/async/moves.h"

#include "plugins/flow/async/copies.h"

#include <stdlib.h>
#include <string.h>

enum {
    /* Fewer are a call each in any order. */
    FEWEST_TILES_TO_GROUP = 4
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

static void move_on_cpu(const gpubuf_move *moves, size_t count)
{
    for (const gpubuf_move *move = moves; move != moves + count; move++) {
        for (size_t row = 0; row < move->rows; row++) {
            memcpy((char *)move->to + row * move->to_pitch,
                   (const char *)move->from + row * move->from_pitch, move->bytes);
        }
    }
}

static gpubuf_status call_strategy(const struct flow *flow, gpubuf_queue queue,
                                   const struct copy *source, const struct copy *target,
                                   const gpubuf_move *moves, size_t count)
{
    if (source->place == GPUBUF_HOST) {
        return GPUBUF_STRATEGY_CALL(flow->strategy, set_data, queue, moves, count,
                                    source->pageable ? GPUBUF_MOVE_PAGEABLE : 0);
    }
    if (target->place == GPUBUF_HOST) {
        return GPUBUF_STRATEGY_CALL(flow->strategy, copy_to_host, queue, moves, count,
                                    target->pageable ? GPUBUF_MOVE_PAGEABLE : 0);
    }
    return GPUBUF_STRATEGY_CALL(flow->strategy, copy_device, queue, source->place, moves, count);
}

static int compare_shapes(const void *first, const void *second)
{
    const gpubuf_move *const a = first;
    const gpubuf_move *const b = second;
    const uintptr_t keys[][2] = {{a->rows, b->rows},
                                 {a->bytes, b->bytes},
                                 {a->to_pitch, b->to_pitch},
                                 {(uintptr_t)a->to, (uintptr_t)b->to}};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        if (keys[i][0] != keys[i][1]) {
            return keys[i][0] < keys[i][1] ? -1 : 1;
        }
    }
    return 0;
}

/* A box's planes are cut up alike. Side by side, a strategy can make their parts one 3D copy. */
static void group_by_shape(gpubuf_move *moves, size_t count)
{
    size_t tiles = 0;
    for (size_t i = 0; i < count; i++) {
        tiles += moves[i].rows > 1;
    }
    if (tiles >= FEWEST_TILES_TO_GROUP) {
        qsort(moves, count, sizeof *moves, compare_shapes);
    }
}

static gpubuf_status queue_disjoint(const struct flow *flow, gpubuf_timeline *timeline,
                                    const struct copy *source, const struct copy *target,
                                    const struct pieces *pieces)
{
    gpubuf_move one = {0};
    const size_t count = list_moves(source, target, pieces, NULL);
    gpubuf_move *const moves = count > 1 ? calloc(count, sizeof *moves) : &one;
    if (!moves) {
        return fail_malloc(flow);
    }
    list_moves(source, target, pieces, moves);
    gpubuf_status status = GPUBUF_OK;
    if (timeline) {
        group_by_shape(moves, count);
        status = call_strategy(flow, flow->services->timeline_queue(timeline), source, target,
                               moves, count);
    } else {
        move_on_cpu(moves, count);
    }
    if (moves != &one) {
        free(moves);
    }
    return status;
}

/* The pieces from `first` on that are sure not to overlap. */
static struct pieces disjoint_from(const struct pieces *pieces, size_t first)
{
    struct pieces group = {.items = &pieces->items[first], .count = 1};
    while (first + group.count < pieces->count &&
           (!pieces->may_overlap ||
            group.items[group.count].offset >= region_end(&group.items[group.count - 1]))) {
        group.count++;
    }
    return group;
}

/* A strategy may do the moves of one call at the same time, so those must not overlap. */
gpubuf_status moves_queue(const struct flow *flow, gpubuf_timeline *timeline,
                          const struct copy *source, const struct copy *target,
                          const struct pieces *pieces)
{
    assert_no_locks_held();
    for (size_t done = 0; done < pieces->count;) {
        const struct pieces group = disjoint_from(pieces, done);
        TRY(queue_disjoint(flow, timeline, source, target, &group));
        done += group.count;
    }
    return GPUBUF_OK;
}
