/*
 * One context's gpubuf_malloc and gpubuf_free, once their arguments are known to be good.
 *
 * A block is freed with a fence for each stream that may have used it. The strategy may hand it out
 * again with those fences still pending, and the new owner's stream then waits for them.
 */
#ifndef CORE_SRC_MEMORY_ALLOCATOR_H
#define CORE_SRC_MEMORY_ALLOCATOR_H

#include "common/try.h"
#include "core/src/memory/block_table.h"
#include "core/src/memory/reclaim.h"
#include "core/src/order/timeline.h"

#include <gpubuf/flow.h>

/* Used by one thread at a time, like its context. */
struct allocator {
    const gpubuf_strategy_stack *strategy;
    struct block_table *table;
    struct live_block *spares; /* left by frees, so that a warm allocation needs no malloc */
    struct place_count *count; /* the table's, of the context's place */
    gpubuf_request request;    /* the context's place, lane and timeline */

    struct memory_holder *holder;
    gpubuf_lane *lane; /* for the flow, to make room */
    struct block_tables *all_tables;
    struct block_table *hint; /* where the last block of another context was found */
};

/* Frees the spares, and gives the table back with the blocks that are still live. */
void allocator_destroy(struct allocator *allocator);

/* At any place. Spills buffers if it must. */
gpubuf_status allocator_allocate(struct allocator *allocator, int place, size_t bytes,
                                 size_t alignment, void **out);

/* On the context's device, with no work pending on it. It does not touch the context's stream. */
gpubuf_status allocator_allocate_idle(struct allocator *allocator, size_t bytes, void **out);

/* From now on any context's block is freed by `name`, not by its address. False if there is none.
 */
bool allocator_rename(struct allocator *allocator, const void *pointer, void *name);

/* Frees any context's block behind `fences`, which it clears, and behind the stream that made it.
 */
gpubuf_status allocator_free(struct allocator *allocator, void *pointer, gpubuf_fence_set *fences);

/* Frees a block of the core's own behind the context's stream, and `also` unless that is NULL. */
void allocator_free_behind_context(struct allocator *allocator, void *pointer,
                                   gpubuf_timeline *also);

/* Whether that is a live block of any context. */
bool allocator_knows(struct allocator *allocator, const void *pointer);

/* The rest is the warm path, and its exits. */

/* Spills and asks again if `status` is out of memory; then orders the stream after `pending`. */
gpubuf_status allocator_finish_request(struct allocator *allocator, const gpubuf_request *request,
                                       gpubuf_status status, gpubuf_fence_set pending);

/* allocator_try_free for a block, out of its table, that needs more than a ticket. */
gpubuf_status allocator_free_or_put_back(struct allocator *allocator, struct live_block *removed);

static inline void allocator_keep_spare(struct allocator *allocator, struct live_block *spare)
{
    spare->next = allocator->spares;
    allocator->spares = spare;
}

/* Little is kept across the strategy's call, so that few registers are saved. */
static FAST_PATH gpubuf_status allocator_serve(struct allocator *allocator,
                                               const gpubuf_request *request, size_t alignment,
                                               void **out)
{
    assert(allocator->spares);
    gpubuf_fence_set pending = {0};
    const gpubuf_status status = GPUBUF_STRATEGY_CALL(allocator->strategy, alloc, request,
                                                      &allocator->spares->block, &pending);
    if (UNLIKELY(status != GPUBUF_OK || pending.capacity ||
                 (pending.count && pending.one.timeline != request->timeline))) {
        TRY(allocator_finish_request(allocator, request, status, pending));
    }
    struct live_block *const live = allocator->spares;
    allocator->spares = live->next;
    live->timeline = allocator->request.timeline;
    live->count = request == &allocator->request
                      ? allocator->count
                      : block_table_count(allocator->table, request->place);
    live->address = live->block.pointer;
    if (alignment > GPUBUF_ALIGNMENT) {
        live->address = (char *)live->address + (-(uintptr_t)live->address & (alignment - 1));
    }
    *out = live->address;
    block_table_add(allocator->table, live);
    return GPUBUF_OK;
}

/*
 * Frees a block that this context made on its present stream. For any other pointer it does
 * nothing, and returns GPUBUF_ERROR_INVALID with no words.
 */
static FAST_PATH gpubuf_status allocator_try_free(struct allocator *allocator, void *pointer)
{
    struct live_block *const live = block_table_find(allocator->table, pointer, true);
    if (UNLIKELY(!live)) {
        return GPUBUF_ERROR_INVALID;
    }
    gpubuf_timeline *const timeline = live->timeline;
    const uint32_t lane = allocator->request.lane;
    if (UNLIKELY(timeline != allocator->request.timeline)) {
        return allocator_free_or_put_back(allocator, live);
    }
    if (!timeline) {
        static const gpubuf_fence no_fence; /* a strategy may copy its zero fences */
        GPUBUF_STRATEGY_CALL(allocator->strategy, free, &live->block, lane, &no_fence, 0);
    } else if (LIKELY(!timeline->reasons_to_record)) {
        const gpubuf_fence fence = timeline_next_fence(timeline);
        GPUBUF_STRATEGY_CALL(allocator->strategy, free, &live->block, lane, &fence, 1);
    } else {
        return allocator_free_or_put_back(allocator, live);
    }
    allocator_keep_spare(allocator, live);
    tell_waiters_of_free(&live->block);
    return GPUBUF_OK;
}

#endif
