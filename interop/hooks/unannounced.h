/*
 * Allocating for a framework that tells nobody of its captures.
 *
 * Such a capture gets a private pool at its first allocation. The graph owns the pool, as a CUDA
 * user object, so the pool is released when the graph and every executable made from it are gone.
 */
#ifndef INTEROP_HOOKS_UNANNOUNCED_H
#define INTEROP_HOOKS_UNANNOUNCED_H

#include "interop/hooks/state.h"

/* gpubuf_hooks_allocate(), for a request with no pool. It gives it one if the stream captures. */
gpubuf_status allocate_noticing_capture(gpubuf_hooks_request *request, enum waiting waiting,
                                        void **out);

#endif
