/*
 * Waiting for another stream serializes the two, and deadlocks if that one is itself waiting for
 * another rank. So a heap grows rather than reuse a block behind another stream's unfinished work,
 * until so much is pending that the host must be running far ahead of the GPU.
 */
#include "plugins/strategy/pool/reuse.h"

#include "plugins/strategy/pool/deferred.h"

enum {
    /* Looking further costs more than it finds, and the cost must not grow with the heap. */
    MOST_TRIES = 16,
    /* Two blocks of the request's size may be in flight while a third is being filled. */
    PENDING_REQUESTS = 2,
    /* Fragmentation alone stays under this, so more unused memory than this is mostly pending. */
    MOST_UNUSED_PER_PEAK = 2,
};

/* Milliseconds of transfers and kernels to overlap, yet a small part of any current GPU. */
#define LEAST_PENDING_ALLOWANCE (256 * MIB)

/* So many blocks are in the way that they are deferred, or every request would visit them again. */
static reuse_result defer_refused(heap *owner, block_filter filter, size_t size, size_t most_tries)
{
    block *best = heap_search(owner, size, most_tries);
    while (best && deferred_defer_if_refused(owner, best, filter)) {
        best = heap_search(owner, size, most_tries);
    }
    return (reuse_result){.found = best, .passed_over = true};
}

/* The best fit was refused: looks at the next best, and so on. */
static reuse_result find_past_refused(heap *owner, block_filter filter, size_t size,
                                      size_t most_tries)
{
    reuse_result result = {.passed_over = true};
    block *next = heap_first_free(owner, size);
    for (size_t tries = 0; next && tries < most_tries; tries++) {
        if (next->size >= size) {
            if (filter_accepts(filter, next)) {
                result.found = next;
                return result;
            }
            result.pending_bytes += block_pending_bytes(next);
        }
        next = heap_next_free(owner, next);
    }
    return next ? defer_refused(owner, filter, size, most_tries) : result;
}

reuse_result reuse_find(heap *owner, block_filter filter, size_t size, size_t most_tries)
{
    block *const best = heap_search(owner, size, most_tries);
    if (!best || filter_accepts(filter, best)) {
        return (reuse_result){.found = best};
    }
    return find_past_refused(owner, filter, size, most_tries);
}

static reuse_result find_narrow(heap *owner, block_filter filter, size_t size)
{
    reuse_result result = reuse_find(owner, filter, size, MOST_TRIES);
    if (result.found && heap_is_too_wide(owner, result.found, size)) {
        result.found = NULL;
    }
    return result;
}

reuse_result reuse_without_wait(heap *owner, allocation *wanted)
{
    const block_filter filter = filter_without_wait(wanted);
    reuse_result result = find_narrow(owner, filter, wanted->size);
    if (!result.found && owner->deferred_bytes) {
        deferred_free_accepted(owner, filter, wanted->size);
        result = find_narrow(owner, filter, wanted->size);
    }
    if (!result.found) {
        const size_t used = heap_backed(owner) - heap_unused(owner) + wanted->size;
        owner->peak_used = max_size(owner->peak_used, used);
    }
    return result;
}

block *reuse_if_much_is_pending(heap *owner, allocation *wanted, size_t pending_bytes)
{
    const size_t size = wanted->size;
    const size_t allowance = max_size(LEAST_PENDING_ALLOWANCE, PENDING_REQUESTS * size);
    const block_filter filter = filter_with_wait(wanted);
    block *const oldest = deferred_free_oldest(owner, filter, size, allowance);
    if (oldest) {
        return heap_is_too_wide(owner, oldest, size) ? NULL : oldest;
    }
    /* The count is too low for merged blocks, so the heap's size has a bound of its own. Half
       the allowance more is for the ends of slabs that the pending blocks left over. */
    const size_t pending = deferred_pending_bytes(owner) + pending_bytes;
    const size_t most_unused = MOST_UNUSED_PER_PEAK * owner->peak_used + allowance + allowance / 2;
    const bool is_bloated = owner->optional_bytes > allowance && heap_unused(owner) > most_unused;
    if (pending <= allowance && !is_bloated) {
        return NULL;
    }
    block *const found = find_narrow(owner, filter, size).found;
    if (found || owner->deferred_bytes <= allowance) {
        return found;
    }
    return deferred_free_oldest(owner, filter, size, 0);
}

block *reuse_with_wait(heap *owner, allocation *wanted)
{
    const block_filter filter = filter_with_wait(wanted);
    block *const found = reuse_find(owner, filter, wanted->size, MOST_TRIES).found;
    return found ? found : deferred_free_oldest(owner, filter, wanted->size, 0);
}

reuse_result reuse_best_fit(heap *owner, allocation *wanted)
{
    const block_filter filter = filter_with_wait(wanted);
    deferred_flush(owner, filter);
    return reuse_find(owner, filter, wanted->size, MOST_TRIES);
}
