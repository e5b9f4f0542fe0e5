/* Allocating off the warm path. */
#ifndef INTEROP_HOOKS_ALLOCATE_H
#define INTEROP_HOOKS_ALLOCATE_H

#include "interop/hooks/state.h"

/* gpubuf_hooks_allocate() for any request. */
gpubuf_status allocate_slowly(const gpubuf_hooks_request *request, void **out);

/* Swaps a block that gpubuf_malloc() gave on that context for one that is aligned as promised. */
gpubuf_status realign(gpubuf_context *context, size_t bytes, void **pointer);

/* A gpubuf_reclaimer. */
void reclaim_for_runtime(void *unused, int device);

#endif
