/*
 * Private pools for streams that have no context.
 *
 * A stream that is capturing can no longer be given a context, since asking for its id would end
 * the capture. But in a capture gpubuf only needs to tell streams apart. So each one gets a
 * *branch*: a context on a spare stream, which is declared to be capturing in its place.
 */
#ifndef INTEROP_HOOKS_POOLS_H
#define INTEROP_HOOKS_POOLS_H

#include "interop/hooks/state.h"

/* An error unless blocks of that device may be asked of it. */
gpubuf_status pool_check(const gpubuf_hooks_pool *pool, int device);

/* Each sets the pointer of a block that has its size, owner and pool. */
gpubuf_status pool_allocate(gpubuf_context *context, struct block *made);
gpubuf_status pool_allocate_in_capture(struct block *made);

/* For a block that has its pointer too. */
gpubuf_status pool_restore(const struct block *made);

/* Frees a pool's block that is out of the table, now or once that is safe. */
void pool_free(struct block *freed);

/*
 * Gives back what it can of the pools that were released when hooks.hold_backs was `until` or less.
 * The device has been waited for since, and the caller holds hooks.reclaiming.
 */
void pools_reclaim(int device, uint64_t until);

#endif
