/* Page-locked host memory that every device reaches at its host address. */
#ifndef PLUGINS_BACKEND_CUDA_PAGE_LOCKED_H
#define PLUGINS_BACKEND_CUDA_PAGE_LOCKED_H

#include "plugins/backend/cuda/instance.h"

typedef enum page_use {
    PAGES_FOR_ANY_USE,
    PAGES_FOR_STAGING /* only copied, so not mapped for kernels; the stand-in knows slots by that */
} page_use;

/*
 * Sets `pointer` and `cookie` of a block whose other fields are set. Blocks of GPUBUF_HOST keep
 * within host_limit here too, since the core cannot see staging slots.
 */
gpubuf_status page_locked_alloc(cuda_instance *cuda, gpubuf_block *block, page_use use);
void page_locked_free(cuda_instance *cuda, const gpubuf_block *block);

/*
 * Under `early_lock`, before a device's context is first used: locks the blocks that have waited
 * for one. After a failure they still wait.
 */
gpubuf_status page_lock_early_blocks(cuda_instance *cuda, CUcontext context);

#endif
