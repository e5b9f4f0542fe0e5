/* Queues moves with the fewest driver calls. Call inside cuda_enter_stream(). */
#ifndef PLUGINS_BACKEND_CUDA_COPY_H
#define PLUGINS_BACKEND_CUDA_COPY_H

#include "plugins/backend/cuda/instance.h"

/* Addresses are unified, so the driver tells the direction: peers and managed memory included. */
gpubuf_status copy_queue(const cuda_instance *cuda, gpubuf_queue queue, const gpubuf_move *moves,
                         size_t count);

/* Counts a 2D copy or memset that must go row by row, and warns of each device's first. */
void copy_count_refusal(const cuda_instance *cuda, int device, const gpubuf_move *move);

#endif
