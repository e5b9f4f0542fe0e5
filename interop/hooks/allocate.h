/* Allocating off the warm path. */
#ifndef INTEROP_HOOKS_ALLOCATE_H
#define INTEROP_HOOKS_ALLOCATE_H

#include "interop/hooks/state.h"

/* gpubuf_hooks_allocate() for any request. */
gpubuf_status allocate_slowly(const gpubuf_hooks_request *request, enum waiting waiting,
                              void **out);

/* Swaps a block that gpubuf_malloc() gave on that context for one that is aligned as promised. */
gpubuf_status realign(gpubuf_context *context, size_t bytes, enum waiting waiting, void **pointer);

static FAST_PATH gpubuf_status allocate_aligned(gpubuf_context *context, size_t bytes,
                                                enum waiting waiting, void **pointer)
{
    TRY(waiting == WITHOUT_WAITING ? gpubuf_try_malloc(context, bytes, pointer)
                                   : gpubuf_malloc(context, bytes, pointer));
    return UNLIKELY((uintptr_t)*pointer % GPUBUF_HOOKS_ALIGNMENT)
               ? realign(context, bytes, waiting, pointer)
               : GPUBUF_OK;
}

/* A gpubuf_reclaimer. */
void reclaim_for_runtime(void *unused, int device);

#endif
