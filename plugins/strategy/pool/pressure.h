/* What an arena does when it may not simply grow: it borrows, gives memory back, or fails. */
#ifndef PLUGINS_STRATEGY_POOL_PRESSURE_H
#define PLUGINS_STRATEGY_POOL_PRESSURE_H

#include "plugins/strategy/pool/arena.h"

/*
 * Serves a request from any heap's free memory, behind its fences, or else trades free memory for
 * room in `target`. It neither waits nor unmaps unless that can succeed. No lock may be held.
 */
gpubuf_status pressure_alloc(arena *pool, heap *target, const gpubuf_request *request, size_t size,
                             block **out, gpubuf_fence_set *pending);

/* Gives back all that can be, waiting for the work on it. No lock may be held. */
void pressure_trim(arena *pool);

#endif
