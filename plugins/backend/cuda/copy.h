/* Queues moves with the fewest driver calls. Call inside cuda_enter_stream(). */
#ifndef CUDA_COPY_H
#define CUDA_COPY_H

#include "plugins/backend/cuda/instance.h"

/* The same move as one row, if its rows touch on both sides. */
static inline gpubuf_move move_flattened(gpubuf_move move)
{
    if (move.rows > 1 && move.to_pitch == move.bytes && move.from_pitch == move.bytes) {
        move.bytes *= move.rows;
        move.rows = 1;
    }
    return move;
}

/* Addresses are unified, so the driver tells the direction: peers and managed memory included. */
gpubuf_status copy_queue(const cuda_instance *cuda, gpubuf_queue queue, const gpubuf_move *moves,
                         size_t count);

/* Counts a 2D copy or memset that must go row by row, and warns of each device's first. */
void copy_count_refusal(const cuda_instance *cuda, int device, const gpubuf_move *move);

#endif
