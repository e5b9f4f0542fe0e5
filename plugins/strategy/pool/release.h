/*
 * Gives free memory back to the upstream, in whole chunks and slabs. Blocks are claimed under the
 * heaps' locks; then the claim is either cancelled, or begun and carried out with no lock held.
 */
#ifndef PLUGINS_STRATEGY_POOL_RELEASE_H
#define PLUGINS_STRATEGY_POOL_RELEASE_H

#include "plugins/strategy/pool/filter.h"
#include "plugins/strategy/pool/heap.h"

/* All zero is empty. */
typedef struct release {
    block *claimed; /* of any of one arena's heaps, chained by `next` */
    size_t bytes;
    bool keeps_slabs; /* since freeing one would wait for the GPU */
} release;

/* Claims what the filter accepts, the smallest blocks first, until it has `wanted` bytes in all. */
void release_claim(release *self, heap *owner, block_filter filter, size_t wanted);

/* Adds the fences of all that is claimed to `set`. */
void release_export_fences(const release *self, gpubuf_fence_set *set);

/* Frees all that is claimed again. The locks have been held since the claims. */
void release_cancel(release *self);

/* Comes before the locks are dropped for release_perform(). */
void release_begin(const release *self, supply *to);

/* Sleeps until as much has been given back as other threads have begun to. It chases no more. */
void release_await_others(supply *from);

/*
 * Waits for the work on each block and gives it back, or frees it again if the wait fails. Up to
 * `kept` of the bytes stay committed, to the caller; it returns how many do.
 */
size_t release_perform(release *self, driver_answers *answers, size_t kept);

#endif
