/* Freed blocks that the CPU cannot touch yet. */
#include "plugins/strategy/pool/deferred.h"

/* Work tends to finish in order, so it is not worth asking about many that follow a pending one. */
enum {
    MAX_PENDING_POLLS = 4
};

#define LEAST_DEFERRED_ALLOWANCE (64 * MIB)

static block *release(heap *owner, block **link)
{
    block *const freed = *link;
    *link = freed->next;
    if (!*link) {
        owner->deferred_end = link;
    }
    owner->deferred_bytes -= freed->size;
    return heap_insert(owner, freed);
}

void deferred_add(heap *owner, block *freed)
{
    /* Those known to be done go now, or small blocks would pile up until the heap is full. */
    while (owner->deferred && !owner->deferred->other_fences.count &&
           owner->supply->services->fence_is_done(owner->deferred->fence)) {
        release(owner, &owner->deferred);
    }
    freed->state = BLOCK_DEFERRED;
    freed->next = NULL;
    *owner->deferred_end = freed;
    owner->deferred_end = &freed->next;
    owner->deferred_bytes += freed->size;
}

static void release_done(heap *owner)
{
    block **link = &owner->deferred;
    for (unsigned pending = 0; *link && pending < MAX_PENDING_POLLS;) {
        if (block_poll_fences(owner->supply->services, *link)) {
            release(owner, link);
        } else {
            link = &(*link)->next;
            pending++;
        }
    }
}

block *deferred_find(heap *owner, size_t size)
{
    if (!owner->deferred) {
        return NULL;
    }
    release_done(owner);
    block *const found = heap_find(owner, size);
    if (found && !heap_is_too_wide(owner, found, size)) {
        return found;
    }
    /* Two of the request's size may be in flight while the CPU fills a third. */
    const size_t allowance = max_size(LEAST_DEFERRED_ALLOWANCE, 2 * size);
    while (owner->deferred && owner->deferred_bytes > allowance) {
        block *const merged = release(owner, &owner->deferred);
        if (merged->size >= size) {
            return merged;
        }
    }
    return NULL;
}

void deferred_flush(heap *owner)
{
    while (owner->deferred) {
        release(owner, &owner->deferred);
    }
}
