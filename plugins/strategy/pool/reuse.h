/* Finds memory that one heap already has, and decides whether it is worth waiting for. */
#ifndef PLUGINS_STRATEGY_POOL_REUSE_H
#define PLUGINS_STRATEGY_POOL_REUSE_H

#include "plugins/strategy/pool/filter.h"
#include "plugins/strategy/pool/heap.h"

typedef struct reuse_result {
    block *found;         /* a free block that fits, or NULL */
    bool passed_over;     /* some would have fitted but for the work pending on them */
    size_t pending_bytes; /* of those */
} reuse_result;

/* The best free block that the filter accepts, after looking at about `most_tries`. */
reuse_result reuse_find(heap *owner, block_filter filter, size_t size, size_t most_tries);

/* A free or deferred block for which the request's stream, or the CPU, need not wait. */
reuse_result reuse_without_wait(heap *owner, allocation *wanted);

/* After that has failed: a block that needs a wait, if too much is pending to grow. Or NULL. */
block *reuse_if_much_is_pending(heap *owner, allocation *wanted, size_t pending_bytes);

/* Any block whose work can be waited for, or NULL. */
block *reuse_with_wait(heap *owner, allocation *wanted);

/* The best fit of all the heap's memory, whatever work has to be waited for. */
reuse_result reuse_best_fit(heap *owner, allocation *wanted);

/* Makes the start of a free block the request's result. It needs a spare record. */
static inline void reuse_take(block *found, allocation *wanted)
{
    wanted->result = heap_take(found->heap, found, wanted->size, wanted->stream, wanted->pending);
}

#endif
