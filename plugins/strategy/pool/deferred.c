/* The queues of deferred blocks, and which blocks enter and leave them. */
#include "plugins/strategy/pool/deferred.h"

enum {
    /* Blocks in the wrong queue that one request moves. It bounds the cost of a request. */
    MOST_MOVES_PER_QUEUE = 4,
    /* After so many slow frees with no change of stream, the earlier stream is taken to have left.
     */
    FREES_TO_SETTLE = 64,
};

/* The stream's own queue, or an empty one; when there are too many streams, the last. */
static deferred_queue *queue_for(heap *owner, const gpubuf_timeline *stream)
{
    deferred_queue *empty = NULL;
    for (deferred_queue *queue = owner->deferred; queue < owner->deferred + DEFERRED_QUEUES;
         queue++) {
        if (queue->first && queue->stream == stream) {
            return queue;
        }
        empty = !empty && !queue->first ? queue : empty;
    }
    if (!empty) {
        return &owner->deferred[DEFERRED_QUEUES - 1];
    }
    empty->stream = stream;
    return empty;
}

static void enqueue(heap *owner, block *added, const gpubuf_timeline *awaited)
{
    deferred_queue *const queue = queue_for(owner, awaited);
    added->state = BLOCK_DEFERRED;
    added->next = NULL;
    *(queue->first ? &queue->last->next : &queue->first) = added;
    queue->last = added;
    queue->pending_bytes += block_pending_bytes(added);
    owner->deferred_bytes += added->size;
}

static block *dequeue(heap *owner, deferred_queue *queue)
{
    block *const oldest = queue->first;
    queue->first = oldest->next;
    queue->pending_bytes -= block_pending_bytes(oldest);
    owner->deferred_bytes -= oldest->size;
    return oldest;
}

static void defer_free_block(heap *owner, block *unwanted, const gpubuf_timeline *awaited)
{
    heap_unlist(owner, unwanted);
    owner->free_bytes -= unwanted->size;
    enqueue(owner, unwanted, awaited);
}

/* A stream other than the heap's that is not known to have finished with the block, or NULL. */
static const gpubuf_timeline *other_stream(const heap *owner, const block *freed)
{
    const gpubuf_timeline *own = owner->frees_to_settle ? NULL : owner->stream;
    const fence_list fences = block_fences(freed);
    for (size_t i = 0; i < fences.count; i++) {
        const gpubuf_fence fence = fences.items[i];
        if (fence.timeline != own && !owner->supply->services->fence_is_done(fence)) {
            return fence.timeline;
        }
    }
    return NULL;
}

static void merge_apart_from_other_streams(heap *owner, block *freed)
{
    block *const neighbours[] = {freed->below, freed->above};
    for (size_t i = 0; i < COUNT_OF(neighbours); i++) {
        const gpubuf_timeline *other =
            neighbours[i]->state == BLOCK_FREE ? other_stream(owner, neighbours[i]) : NULL;
        if (other) {
            defer_free_block(owner, neighbours[i], other);
        }
    }
    block_forget_done(owner->supply->services, freed);
    heap_insert(owner, freed);
}

void deferred_note_stream(heap *owner, gpubuf_timeline *stream)
{
    assert_locked(&owner->lock);
    if (owner->stream && owner->stream != stream && !owner->supply->is_tight) {
        owner->frees_to_settle = FREES_TO_SETTLE;
    }
    owner->stream = stream;
}

void deferred_free_or_defer(heap *owner, block *freed)
{
    assert_locked(&owner->lock);
    if (owner->frees_to_settle) {
        owner->frees_to_settle--;
    }
    const gpubuf_timeline *other = other_stream(owner, freed);
    if (!other) {
        merge_apart_from_other_streams(owner, freed);
        return;
    }
    /* Earlier ones that are known to be done go now, or they would pile up until the heap is full.
     */
    deferred_queue *const queue = queue_for(owner, other);
    while (queue->first && !other_stream(owner, queue->first)) {
        merge_apart_from_other_streams(owner, dequeue(owner, queue));
    }
    /* Where the best fit comes first, the fast path must not split what would merge with this. */
    block *const neighbours[] = {freed->below, freed->above};
    for (size_t i = 0; i < COUNT_OF(neighbours) && owner->supply->is_tight && owner->stream; i++) {
        if (neighbours[i]->state == BLOCK_FREE) {
            defer_free_block(owner, neighbours[i], other);
        }
    }
    enqueue(owner, freed, other);
}

bool deferred_defer_if_refused(heap *owner, block *candidate, block_filter filter)
{
    assert_locked(&owner->lock);
    const gpubuf_timeline *obstacle =
        candidate->state == BLOCK_FREE ? filter_obstacle(filter, candidate) : NULL;
    if (obstacle) {
        defer_free_block(owner, candidate, obstacle);
    }
    return obstacle != NULL;
}

block *deferred_merge_accepted(heap *owner, block *freed, block_filter filter)
{
    deferred_defer_if_refused(owner, freed->below, filter);
    deferred_defer_if_refused(owner, freed->above, filter);
    block_forget_done(owner->supply->services, freed);
    return heap_insert(owner, freed);
}

/*
 * Whether the filter accepts the queue's first block. One that waits for some other stream than
 * the queue's would hide those behind it, so it is moved to that stream's queue.
 */
static bool first_is_accepted(heap *owner, deferred_queue *queue, block_filter filter,
                              unsigned *moves)
{
    const bool may_be_shared = queue == &owner->deferred[DEFERRED_QUEUES - 1];
    while (queue->first) {
        const gpubuf_timeline *obstacle = filter_obstacle(filter, queue->first);
        if (!obstacle) {
            return true;
        }
        if ((obstacle == queue->stream && !may_be_shared) || ++*moves > MOST_MOVES_PER_QUEUE) {
            break;
        }
        enqueue(owner, dequeue(owner, queue), obstacle);
    }
    return false;
}

void deferred_free_accepted(heap *owner, block_filter filter, size_t size)
{
    assert_locked(&owner->lock);
    bool fits = false;
    for (deferred_queue *queue = owner->deferred; queue < owner->deferred + DEFERRED_QUEUES;
         queue++) {
        unsigned moves = 0;
        while (first_is_accepted(owner, queue, filter, &moves)) {
            /* Two streams that each freed all their own would defer the other's again and again. */
            block_forget_done(owner->supply->services, queue->first);
            if (fits && queue->first->fence.timeline) {
                break;
            }
            const block *merged = deferred_merge_accepted(owner, dequeue(owner, queue), filter);
            fits |= merged->size >= size && !heap_is_too_wide(owner, merged, size);
        }
    }
}

/* The queue with the most pending, of those whose first block the filter accepts; or NULL. */
static deferred_queue *fullest_queue(heap *owner, block_filter filter)
{
    deferred_queue *fullest = NULL;
    for (deferred_queue *queue = owner->deferred; queue < owner->deferred + DEFERRED_QUEUES;
         queue++) {
        if (queue->first && (!fullest || queue->pending_bytes > fullest->pending_bytes) &&
            filter_accepts(filter, queue->first)) {
            fullest = queue;
        }
    }
    return fullest;
}

block *deferred_free_oldest(heap *owner, block_filter filter, size_t size, size_t allowance)
{
    assert_locked(&owner->lock);
    while (deferred_pending_bytes(owner) > allowance) {
        deferred_queue *const queue = fullest_queue(owner, filter);
        if (!queue) {
            break;
        }
        block *const merged = deferred_merge_accepted(owner, dequeue(owner, queue), filter);
        if (merged->size >= size) {
            return merged;
        }
    }
    return NULL;
}

void deferred_flush(heap *owner, block_filter filter)
{
    assert_locked(&owner->lock);
    for (deferred_queue *queue = owner->deferred; queue < owner->deferred + DEFERRED_QUEUES;
         queue++) {
        /* Refused blocks may come round to the back of the same queue. */
        const block *last = queue->last;
        for (bool more = queue->first != NULL; more;) {
            block *const oldest = dequeue(owner, queue);
            const gpubuf_timeline *obstacle = filter_obstacle(filter, oldest);
            more = oldest != last;
            if (obstacle) {
                enqueue(owner, oldest, obstacle);
            } else {
                deferred_merge_accepted(owner, oldest, filter);
            }
        }
    }
}

size_t deferred_pending_bytes(const heap *owner)
{
    assert_locked(&owner->lock);
    size_t bytes = 0;
    for (size_t i = 0; i < DEFERRED_QUEUES; i++) {
        bytes += owner->deferred[i].pending_bytes;
    }
    return bytes;
}
