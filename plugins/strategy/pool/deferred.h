/*
 * Freed blocks that are kept out of the bins, unmerged, because another stream may still be using
 * them. A merged block has the fences of all its parts, so merging such a block would make
 * whoever wants its neighbours wait for that stream too.
 */
#ifndef PLUGINS_STRATEGY_POOL_DEFERRED_H
#define PLUGINS_STRATEGY_POOL_DEFERRED_H

#include "plugins/strategy/pool/filter.h"
#include "plugins/strategy/pool/heap.h"

/*
 * Makes `stream` the heap's. For a while after a change, that stream's blocks are deferred too:
 * otherwise each stream's small free would put its fence on the idle memory that the other needs.
 */
void deferred_note_stream(heap *owner, gpubuf_timeline *stream);

/* Frees a block, or defers it if it is behind any stream but the heap's. No driver call. */
void deferred_free_or_defer(heap *owner, block *freed);

/* Defers a free block that the filter refuses, and says whether it did. */
bool deferred_defer_if_refused(heap *owner, block *candidate, block_filter filter);

/* heap_insert, after deferring each free neighbour that the filter refuses. */
block *deferred_merge_accepted(heap *owner, block *freed, block_filter filter);

/* Frees blocks that the filter accepts: all that are finished, and others until `size` fits. */
void deferred_free_accepted(heap *owner, block_filter filter, size_t size);

/*
 * Frees blocks of the stream that holds the most, oldest first, until one fits `size`, and returns
 * it. NULL if none does by the time that no more than `allowance` bytes are pending.
 */
block *deferred_free_oldest(heap *owner, block_filter filter, size_t size, size_t allowance);

/* Frees every block that the filter accepts. */
void deferred_flush(heap *owner, block_filter filter);

/* The sum of their block_pending_bytes(). */
size_t deferred_pending_bytes(const heap *owner);

#endif
