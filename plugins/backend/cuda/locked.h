/* Page-locked host memory that every device reaches at its host address. Call inside a scope. */
#ifndef CUDA_LOCKED_H
#define CUDA_LOCKED_H

#include "plugins/backend/cuda/instance.h"

/*
 * Sets `pointer` and `cookie` of a block whose `bytes` and `place` are set. It words no failure.
 * Blocks of GPUBUF_HOST keep within host_limit here too, since the core cannot see staging slots.
 */
CUresult locked_alloc(cuda_instance *cuda, gpubuf_block *block);
void locked_free(cuda_instance *cuda, const gpubuf_block *block);

#endif
