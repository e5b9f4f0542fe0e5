/* Gives a heap's free memory back to the upstream: whole pieces and slabs, once they are idle. */
#include "plugins/strategy/pool/release.h"

#include "plugins/strategy/pool/slabs.h"

static span releasable_part(const heap *owner, const block *freed, const release_job *job)
{
    if (slabs_is_whole(freed)) {
        return (span){freed->address, block_end(freed)};
    }
    /* A site never starts inside a free block. */
    const bool is_kept =
        (uintptr_t)freed->address - (uintptr_t)job->kept.begin < span_size(job->kept);
    return reservations_whole_pieces(owner, freed, is_kept ? job->kept.end : freed->address,
                                     job->wanted);
}

static bool give_back_if_idle(heap *owner, block *freed, span part)
{
    if (!block_poll_fences(owner->supply->services, freed)) {
        return false;
    }
    if (slabs_is_whole(freed)) {
        slabs_remove(owner, freed);
        return true;
    }
    if (!heap_stock_records(owner)) {
        return false;
    }
    reservations_unmap(owner, freed, part);
    return true;
}

static void release_block(heap *owner, block *freed, release_job *job)
{
    const span part = releasable_part(owner, freed, job);
    const size_t bytes = span_size(part);
    if (!bytes || (job->mode == RELEASE_IDLE && !give_back_if_idle(owner, freed, part))) {
        return;
    }
    if (job->mode == RELEASE_AWAIT) {
        block_export_fences(owner->supply->services, freed, job->awaited);
    }
    job->wanted -= min_size(job->wanted, bytes);
}

/* Scraps have their own list so that the countless small free blocks are never visited. */
void release_from(heap *owner, release_job *job)
{
    for (const block *edge = owner->small_slabs; edge && job->wanted;) {
        block *const first = edge->above;
        edge = edge->next;
        if (first->state == BLOCK_FREE && slabs_is_whole(first)) {
            release_block(owner, first, job);
        }
    }
    for (block *next = heap_first_free(owner, supply_unit(owner->supply)); next && job->wanted;) {
        block *const freed = next;
        next = heap_next_free(owner, freed);
        release_block(owner, freed, job);
    }
}
