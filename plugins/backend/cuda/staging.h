/* Moves pageable memory through the ring. The caller has entered the queue's device. */
#ifndef CUDA_STAGING_H
#define CUDA_STAGING_H

#include "plugins/backend/cuda/instance.h"

typedef enum staging_direction {
    STAGING_UP,  /* `from` is pageable */
    STAGING_DOWN /* `to` is pageable */
} staging_direction;

/* The pageable memory is not touched after the call returns, whether it succeeds or fails. */
gpubuf_status staging_move(cuda_instance *cuda, gpubuf_queue queue, staging_direction direction,
                           const gpubuf_move *moves, size_t count);

#endif
