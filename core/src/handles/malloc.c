/* The bare allocator: gpubuf_malloc and gpubuf_free. */
#include "handles/context.h"
#include "handles/ledger.h"

#include <stdlib.h>

static void keep_spare(gpubuf_context *context, struct entry *entry)
{
    entry->next = context->spare_entries;
    context->spare_entries = entry;
}

/* Asks the strategy again after each spill, until there is room or nothing more can go. */
static gpubuf_status allocate_by_spilling(gpubuf_context *context, const gpubuf_request *request,
                                          gpubuf_block *block, gpubuf_fence_set *pending)
{
    gpubuf_runtime *const runtime = context->runtime;
    gpubuf_status status = GPUBUF_ERROR_OUT_OF_MEMORY;
    while (status == GPUBUF_ERROR_OUT_OF_MEMORY && request->place != GPUBUF_HOST) {
        TRY(GPUBUF_FLOW_CALL(&runtime->flow, make_room, &context->lane, request->bytes));
        status = GPUBUF_STRATEGY_CALL(&runtime->strategy, alloc, request, block, pending);
    }
    return status;
}

static gpubuf_status follow_earlier_users(gpubuf_context *context, const gpubuf_request *request,
                                          const gpubuf_block *block,
                                          const gpubuf_fence_set *pending)
{
    const gpubuf_fence *const fences = gpubuf_fences(pending);
    for (uint32_t i = 0; i < pending->count; i++) {
        const gpubuf_status status = timeline_wait(request->timeline, fences[i]);
        if (status != GPUBUF_OK) {
            GPUBUF_STRATEGY_CALL(&context->runtime->strategy, free, block, request->lane, fences,
                                 pending->count);
            return status;
        }
    }
    return GPUBUF_OK;
}

/* Records the block that the first spare entry has been given. */
static FAST_PATH gpubuf_status hand_out(gpubuf_context *context, size_t alignment, void **out)
{
    struct entry *const entry = context->spare_entries;
    context->spare_entries = entry->next;
    entry->timeline = context->lane.timeline;
    entry->address = entry->block.pointer;
    if (alignment > GPUBUF_ALIGNMENT) {
        entry->address = (char *)entry->address + (-(uintptr_t)entry->address & (alignment - 1));
    }
    *out = entry->address;
    ledger_add(context->ledger, entry);
    return GPUBUF_OK;
}

/* All that may follow the strategy's first answer. */
static NOT_INLINED gpubuf_status settle(gpubuf_context *context, const gpubuf_request *request,
                                        gpubuf_status status, gpubuf_fence_set pending)
{
    gpubuf_block *const block = &context->spare_entries->block;
    if (status == GPUBUF_ERROR_OUT_OF_MEMORY) {
        status = allocate_by_spilling(context, request, block, &pending);
    }
    if (status == GPUBUF_OK) {
        status = follow_earlier_users(context, request, block, &pending);
    }
    fences_clear(&pending);
    return context_record(context, status);
}

/* Needs a spare entry. Little is kept across the strategy's call, so few registers are saved. */
static FAST_PATH gpubuf_status allocate(gpubuf_context *context, const gpubuf_request *request,
                                        size_t alignment, void **out)
{
    gpubuf_fence_set pending = {0};
    const gpubuf_status status = GPUBUF_STRATEGY_CALL(&context->runtime->strategy, alloc, request,
                                                      &context->spare_entries->block, &pending);
    if (UNLIKELY(status != GPUBUF_OK || pending.capacity ||
                 (pending.count && pending.one.timeline != request->timeline))) {
        TRY(settle(context, request, status, pending));
    }
    return hand_out(context, alignment, out);
}

gpubuf_status block_allocate(gpubuf_context *context, int place, size_t bytes, size_t alignment,
                             void **out)
{
    if (!context->spare_entries) {
        struct entry *const entry = malloc(sizeof *entry);
        if (!entry) {
            return fail_heap("a block's record");
        }
        keep_spare(context, entry);
    }
    gpubuf_request request = context->request;
    request.bytes = bytes + (alignment > GPUBUF_ALIGNMENT ? alignment - GPUBUF_ALIGNMENT : 0);
    request.place = place;
    if (place == GPUBUF_HOST) {
        request.timeline = NULL; /* the CPU may touch it at once */
    }
    return allocate(context, &request, alignment, out);
}

static gpubuf_status check_and_allocate(gpubuf_context *context, size_t bytes, size_t alignment,
                                        void **out, const char *call)
{
    TRY(context_enter(context, call));
    TRY(check_given(out, "out", call));
    if (alignment == 0 || (alignment & (alignment - 1))) {
        return fail(GPUBUF_ERROR_INVALID, "%s: the alignment %zu is not a power of two", call,
                    alignment);
    }
    if (bytes > PTRDIFF_MAX || alignment > PTRDIFF_MAX - bytes) {
        return fail(GPUBUF_ERROR_RANGE, "%s: %zu bytes aligned to %zu overflow the address space",
                    call, bytes, alignment);
    }
    if (bytes == 0) {
        *out = NULL;
        return GPUBUF_OK;
    }
    return block_allocate(context, context->lane.place, bytes, alignment, out);
}

static NOT_INLINED gpubuf_status malloc_with_checks(gpubuf_context *context, size_t bytes,
                                                    void **out)
{
    return context_record(
        context, check_and_allocate(context, bytes, GPUBUF_ALIGNMENT, out, "gpubuf_malloc"));
}

gpubuf_status gpubuf_malloc(gpubuf_context *context, size_t bytes, void **out)
{
    if (UNLIKELY(!context_is_plain(context) || !context->spare_entries || !out ||
                 bytes - 1 >= PTRDIFF_MAX - GPUBUF_ALIGNMENT)) {
        return malloc_with_checks(context, bytes, out);
    }
    context->request.bytes = bytes;
    return allocate(context, &context->request, GPUBUF_ALIGNMENT, out);
}

gpubuf_status gpubuf_malloc_aligned(gpubuf_context *context, size_t bytes, size_t alignment,
                                    void **out)
{
    return context_record(context, check_and_allocate(context, bytes, alignment, out, __func__));
}

/* Frees a block that is in no ledger any more, and clears `fences`. */
static void free_behind(gpubuf_context *context, struct entry *entry, gpubuf_fence_set *fences)
{
    if (entry->timeline != context->lane.timeline) {
        fences_add(fences, timeline_mark(entry->timeline));
    }
    GPUBUF_STRATEGY_CALL(&context->runtime->strategy, free, &entry->block, context->lane.index,
                         gpubuf_fences(fences), fences->count);
    fences_clear(fences);
}

static gpubuf_status find_and_free(gpubuf_context *context, void *pointer, gpubuf_fence_set *fences)
{
    struct entry *entry = ledger_find(context->ledger, pointer, true);
    if (entry) {
        free_behind(context, entry, fences);
        keep_spare(context, entry);
        return GPUBUF_OK;
    }
    entry = ledgers_search(context->runtime->handles, pointer, true, &context->ledger_hint);
    if (!entry) {
        fences_clear(fences);
        return fail(GPUBUF_ERROR_INVALID,
                    "gpubuf_free: %p is not a live block of this runtime: it was freed already, or "
                    "did not come from gpubuf_malloc",
                    pointer);
    }
    free_behind(context, entry, fences);
    free(entry); /* spares would pile up in a context that only frees */
    return GPUBUF_OK;
}

gpubuf_status block_free_behind(gpubuf_context *context, void *pointer, gpubuf_fence fence)
{
    gpubuf_fence_set fences = {0};
    fences_add(&fences, fence);
    gpubuf_timeline *const timeline = context->lane.timeline;
    fences_add(&fences, context_is_capturing(context) ? timeline_mark(timeline)
                                                      : timeline_advance(timeline));
    return find_and_free(context, pointer, &fences);
}

static gpubuf_status refuse_in_capture(const char *call)
{
    return fail(
        GPUBUF_ERROR_CAPTURING,
        "%s: a stream that uses the block is capturing a graph, so the block is still live; "
        "free it after the capture",
        call);
}

static gpubuf_status check_and_free(gpubuf_context *context, void *pointer,
                                    gpubuf_context *const *users, size_t count, const char *call)
{
    TRY(context_enter(context, call));
    TRY(count ? check_given(users, "users", call) : GPUBUF_OK);
    for (size_t i = 0; i < count; i++) {
        TRY(context_check(users[i], call));
        if (users[i]->runtime != context->runtime) {
            return fail(GPUBUF_ERROR_INVALID, "%s: user %zu belongs to another runtime", call, i);
        }
    }
    if (!pointer) {
        return GPUBUF_OK;
    }
    gpubuf_fence_set fences = {0};
    for (size_t i = 0; i <= count; i++) {
        const gpubuf_context *const user = i < count ? users[i] : context;
        gpubuf_fence fence;
        const gpubuf_status status = timeline_mark_vouched(user->lane.timeline, &fence);
        if (status != GPUBUF_OK) {
            fences_clear(&fences);
            return refuse_in_capture(call);
        }
        fences_add(&fences, fence);
    }
    return find_and_free(context, pointer, &fences);
}

gpubuf_status gpubuf_free_after(gpubuf_context *context, void *pointer,
                                gpubuf_context *const *users, size_t count)
{
    return context_record(context, check_and_free(context, pointer, users, count, __func__));
}

static NOT_INLINED gpubuf_status free_with_checks(gpubuf_context *context, void *pointer,
                                                  struct entry *removed)
{
    if (removed) {
        ledger_add(context->ledger, removed);
    }
    return context_record(context, check_and_free(context, pointer, NULL, 0, "gpubuf_free"));
}

static NOT_INLINED gpubuf_status free_with_record(gpubuf_context *context, struct entry *removed)
{
    gpubuf_fence fence;
    if (timeline_mark_vouched(removed->timeline, &fence) != GPUBUF_OK) {
        ledger_add(context->ledger, removed);
        return context_record(context, refuse_in_capture("gpubuf_free"));
    }
    GPUBUF_STRATEGY_CALL(&context->runtime->strategy, free, &removed->block, context->lane.index,
                         &fence, 1);
    keep_spare(context, removed);
    return GPUBUF_OK;
}

gpubuf_status gpubuf_free(gpubuf_context *context, void *pointer)
{
    struct entry *const entry =
        LIKELY(context_is_plain(context)) ? ledger_find(context->ledger, pointer, true) : NULL;
    if (UNLIKELY(!entry || entry->timeline != context->lane.timeline)) {
        return free_with_checks(context, pointer, entry);
    }
    gpubuf_fence fence = {NULL, 0};
    if (entry->timeline) {
        if (UNLIKELY(entry->timeline->reasons_to_record)) {
            return free_with_record(context, entry);
        }
        fence = timeline_next_fence(entry->timeline);
    }
    GPUBUF_STRATEGY_CALL(&context->runtime->strategy, free, &entry->block, context->lane.index,
                         &fence, fence.timeline != NULL);
    keep_spare(context, entry);
    return GPUBUF_OK;
}
