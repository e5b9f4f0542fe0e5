/* What an arena does when a heap cannot simply grow, and when it is asked to shrink. */
#ifndef PLUGINS_STRATEGY_POOL_PRESSURE_H
#define PLUGINS_STRATEGY_POOL_PRESSURE_H

#include "plugins/strategy/pool/arena.h"

/*
 * Serves a request from any heap's free memory, behind its fences; or else gives enough free memory
 * back for `target` to grow. It neither waits nor unmaps unless that can succeed.
 */
gpubuf_status pressure_alloc(arena *self, heap *target, allocation *wanted);

/* Gives back all that can be, waiting for the work on it. */
void pressure_trim(arena *self);

#endif
