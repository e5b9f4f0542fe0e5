/* Allocating and freeing off the warm path. */
#include "core/src/memory/allocator.h"

#include "core/src/base/checks.h"

#include <stdlib.h>

void allocator_destroy(struct allocator *allocator)
{
    while (allocator->spares) {
        struct live_block *const spare = allocator->spares;
        allocator->spares = spare->next;
        free(spare);
    }
    block_tables_give_back(allocator->all_tables, allocator->table);
}

/* With nothing left to spill, a capture may turn out to be all that is in the way. */
static gpubuf_status try_a_last_time(const struct allocator *allocator, gpubuf_request request,
                                     gpubuf_block *block, gpubuf_fence_set *pending)
{
    struct saved_error refusal;
    error_save(&refusal);
    request.flags |= GPUBUF_REQUEST_LAST_TRY;
    const gpubuf_status status =
        GPUBUF_STRATEGY_CALL(allocator->strategy, alloc, &request, block, pending);
    return status == GPUBUF_OK || status == GPUBUF_ERROR_CAPTURING
               ? status
               : error_restore(GPUBUF_ERROR_OUT_OF_MEMORY, &refusal);
}

/* After a refusal: reclaims idle memory and spills, until there is room or nothing more can go. */
static gpubuf_status make_room_and_allocate(const struct allocator *allocator,
                                            const gpubuf_request *request, gpubuf_block *block,
                                            gpubuf_fence_set *pending)
{
    struct memory_holder *const holder = allocator->holder;
    gpubuf_status status = reclaim_and_allocate(holder, CALLER_IS_CORE, request, block, pending);
    while (status == GPUBUF_ERROR_OUT_OF_MEMORY) {
        if (request->place != GPUBUF_HOST) {
            status = GPUBUF_FLOW_CALL(holder->flow, make_room, allocator->lane, request->bytes);
        }
        if (status != GPUBUF_OK) {
            return status == GPUBUF_ERROR_OUT_OF_MEMORY
                       ? try_a_last_time(allocator, *request, block, pending)
                       : status;
        }
        status = GPUBUF_STRATEGY_CALL(allocator->strategy, alloc, request, block, pending);
    }
    return status;
}

/* If that fails, the block goes back with the fences that it came with. */
static gpubuf_status follow_earlier_users(const struct allocator *allocator,
                                          const gpubuf_request *request, const gpubuf_block *block,
                                          const gpubuf_fence_set *pending)
{
    const gpubuf_fence *const fences = gpubuf_fences(pending);
    for (uint32_t i = 0; i < pending->count; i++) {
        const gpubuf_status status = timeline_wait(request->timeline, fences[i]);
        if (status != GPUBUF_OK) {
            GPUBUF_STRATEGY_CALL(allocator->strategy, free, block, request->lane, fences,
                                 pending->count);
            return status;
        }
    }
    return GPUBUF_OK;
}

gpubuf_status allocator_finish_request(struct allocator *allocator, const gpubuf_request *request,
                                       gpubuf_status status, gpubuf_fence_set pending)
{
    gpubuf_block *const block = &allocator->spares->block;
    if (status == GPUBUF_ERROR_OUT_OF_MEMORY && !(request->flags & GPUBUF_REQUEST_NO_WAIT)) {
        status = make_room_and_allocate(allocator, request, block, &pending);
    }
    if (status == GPUBUF_OK) {
        status = follow_earlier_users(allocator, request, block, &pending);
    }
    fences_clear(&pending);
    return status;
}

gpubuf_status allocator_allocate(struct allocator *allocator, int place, size_t bytes,
                                 size_t alignment, void **out)
{
    if (!allocator->spares) {
        struct live_block *const spare = malloc(sizeof *spare);
        if (!spare) {
            return fail_malloc("a block's record");
        }
        allocator_keep_spare(allocator, spare);
    }
    gpubuf_request request = allocator->request;
    request.bytes = bytes + (alignment > GPUBUF_ALIGNMENT ? alignment - GPUBUF_ALIGNMENT : 0);
    request.place = place;
    if (place == GPUBUF_HOST) {
        request.timeline = NULL; /* the CPU may touch it at once */
    }
    return allocator_serve(allocator, &request, alignment, out);
}

gpubuf_status allocator_allocate_idle(struct allocator *allocator, size_t bytes, void **out)
{
    /* With one lane for all contexts, a pool tends to put these blocks side by side. */
    const gpubuf_request own = allocator->request;
    allocator->request = (gpubuf_request){.place = own.place};
    const gpubuf_status status =
        allocator_allocate(allocator, own.place, bytes, GPUBUF_ALIGNMENT, out);
    allocator->request = own;
    return status;
}

bool allocator_rename(struct allocator *allocator, const void *pointer, void *name)
{
    struct live_block *const live =
        block_tables_find(allocator->all_tables, pointer, true, &allocator->hint);
    if (live) {
        live->address = name;
        block_table_add(allocator->hint, live); /* the table that it was in */
    }
    return live != NULL;
}

gpubuf_status allocator_free_or_put_back(struct allocator *allocator, struct live_block *removed)
{
    gpubuf_fence fence = {NULL, 0};
    const gpubuf_status status = removed->timeline == allocator->request.timeline
                                     ? timeline_mark_vouched(removed->timeline, &fence)
                                     : GPUBUF_ERROR_INVALID;
    if (status != GPUBUF_OK) {
        block_table_add(allocator->table, removed);
        return status;
    }
    GPUBUF_STRATEGY_CALL(allocator->strategy, free, &removed->block, allocator->request.lane,
                         &fence, fence.timeline != NULL);
    allocator_keep_spare(allocator, removed);
    tell_waiters_of_free(&removed->block);
    return GPUBUF_OK;
}

gpubuf_status allocator_free(struct allocator *allocator, void *pointer, gpubuf_fence_set *fences)
{
    struct live_block *const own = block_table_find(allocator->table, pointer, true);
    struct live_block *const live =
        own ? own : block_tables_find(allocator->all_tables, pointer, true, &allocator->hint);
    if (!live) {
        fences_clear(fences);
        return fail(GPUBUF_ERROR_INVALID,
                    "gpubuf_free: %p is not a live block of this runtime: it was freed already, or "
                    "did not come from gpubuf_malloc",
                    pointer);
    }
    if (live->timeline != allocator->request.timeline) {
        fences_add(fences, timeline_mark(live->timeline));
    }
    GPUBUF_STRATEGY_CALL(allocator->strategy, free, &live->block, allocator->request.lane,
                         gpubuf_fences(fences), fences->count);
    fences_clear(fences);
    tell_waiters_of_free(&live->block);
    if (own) {
        allocator_keep_spare(allocator, own);
    } else {
        free(live); /* spares would pile up in a context that only frees */
    }
    return GPUBUF_OK;
}

void allocator_free_behind_context(struct allocator *allocator, void *pointer,
                                   gpubuf_timeline *also)
{
    gpubuf_timeline *const own = allocator->request.timeline;
    gpubuf_fence_set fences = {0};
    fences_add(&fences, timeline_mark(also));
    const bool takes_work = own && !own->capturing && !own->sealed;
    fences_add(&fences, takes_work ? timeline_advance(own) : timeline_mark(own));
    (void)allocator_free(allocator, pointer, &fences);
}

bool allocator_knows(struct allocator *allocator, const void *pointer)
{
    return block_tables_find(allocator->all_tables, pointer, false, &allocator->hint) != NULL;
}
