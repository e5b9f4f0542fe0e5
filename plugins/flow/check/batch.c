/* Gathers runs of bytes into strided moves, and hands them to the strategy. */
#include "plugins/flow/check/batch.h"

#include "common/lock.h"

#include <string.h>

static gpubuf_status queue_moves(const copy_batch *batch)
{
    assert_no_locks_held();
    const gpubuf_strategy_stack *strategy = batch->services->strategy;
    const gpubuf_queue queue = batch->services->timeline_queue(batch->timeline);
    if (batch->uploads) {
        return GPUBUF_STRATEGY_CALL(strategy, set_data, queue, batch->moves, batch->count,
                                    GPUBUF_MOVE_PAGEABLE);
    }
    return GPUBUF_STRATEGY_CALL(strategy, copy_to_host, queue, batch->moves, batch->count,
                                GPUBUF_MOVE_PAGEABLE);
}

gpubuf_status batch_finish(copy_batch *batch)
{
    if (batch->count > 0 && batch->status == GPUBUF_OK) {
        batch->status = queue_moves(batch);
    }
    batch->count = 0;
    return batch->status;
}

/* Adds a run to a move if it continues the move's one row, or is its next row. */
static bool extend(gpubuf_move *move, const void *to, const void *from, size_t bytes)
{
    if ((uintptr_t)to < (uintptr_t)move->to || (uintptr_t)from < (uintptr_t)move->from) {
        return false;
    }
    const size_t to_distance = (uintptr_t)to - (uintptr_t)move->to;
    const size_t from_distance = (uintptr_t)from - (uintptr_t)move->from;
    if (move->rows == 1 && to_distance == move->bytes && from_distance == move->bytes) {
        move->bytes += bytes;
        return true;
    }
    if (bytes != move->bytes) {
        return false;
    }
    if (move->rows == 1) {
        move->to_pitch = to_distance;
        move->from_pitch = from_distance;
    }
    if (to_distance != move->rows * move->to_pitch ||
        from_distance != move->rows * move->from_pitch) {
        return false;
    }
    move->rows++;
    return true;
}

void batch_add(copy_batch *batch, void *to, const void *from, size_t bytes)
{
    if (!batch->timeline) {
        memcpy(to, from, bytes);
        return;
    }
    if (batch->count > 0 && extend(&batch->moves[batch->count - 1], to, from, bytes)) {
        return;
    }
    if (batch->count == BATCH_MOVES) {
        batch_finish(batch);
    }
    batch->moves[batch->count++] = (gpubuf_move){.to = to, .from = from, .bytes = bytes, .rows = 1};
}
