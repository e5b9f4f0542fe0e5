/* Page-locked host memory that every device reaches at its host address. Call inside a scope. */
#ifndef CUDA_LOCKED_H
#define CUDA_LOCKED_H

#include "plugins/cuda/instance.h"

/* Sets `pointer` and `cookie` of a block whose `bytes` is set. It words no failure. */
CUresult locked_alloc(const cuda_instance *cuda, gpubuf_block *block);
void locked_free(const cuda_instance *cuda, const gpubuf_block *block);

#endif
