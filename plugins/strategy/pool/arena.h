/*
 * The pool of one place, and which of its heaps serves whom.
 *
 * Small and large blocks are kept apart, so that a small one that lives long cannot split a large
 * gap; so are blocks for streams and for the CPU. Each of these four classes has a shared heap,
 * which the first lane to use the class goes to directly. Every other lane has a bounded heap of
 * its own in front of it, so that threads do not contend and streams seldom meet each other's work.
 */
#ifndef PLUGINS_STRATEGY_POOL_ARENA_H
#define PLUGINS_STRATEGY_POOL_ARENA_H

#include "plugins/strategy/pool/filter.h"
#include "plugins/strategy/pool/heap.h"

enum {
    CLASS_LARGE = 1,
    CLASS_FOR_CPU = 2,
    CLASSES = 4,
    /* More contexts than this share lanes, which bounds both the caches and the cost of pressure.
     */
    LANES = 32,
    MAX_HEAPS = CLASSES * LANES,
};

typedef struct arena {
    _Atomic(heap *) first_heap[LANES][CLASSES]; /* the one to try first; NULL until it is needed */
    size_t small_bytes;                         /* larger blocks are CLASS_LARGE */
    size_t lane_bytes;                          /* what each of a lane's own heaps may grow to */
    _Atomic(heap *) shared[CLASSES];

    _Alignas(UNSHARED_ALIGNMENT) word_lock lock; /* guards adding to `heaps` */
    heap *heaps[MAX_HEAPS];
    size_t heap_count;
    _Atomic(heap *) own[LANES][CLASSES]; /* a lane's own heap, even if it is no longer its first */
    atomic_uint overflows[LANES][CLASSES]; /* requests that a lane's own heap had no room for */
    supply supply;
} arena;

gpubuf_status arena_create(const gpubuf_services *services, int place,
                           const pool_settings *settings, arena **out);

/* Gives all its memory back. No work may be pending. */
void arena_destroy(arena *self);

/* Serves any request of a lane. */
gpubuf_status arena_alloc(arena *self, uint32_t lane, allocation *wanted);

/* Takes the arena's lock and that of every heap. */
void arena_lock_all(arena *self);
void arena_unlock_all(arena *self);

/* The bytes that are free or deferred. */
size_t arena_unused_bytes(const arena *self);

static FAST_PATH size_t arena_class(const arena *self, const gpubuf_timeline *stream, size_t size)
{
    return (size > self->small_bytes ? CLASS_LARGE : 0U) + (stream ? 0U : CLASS_FOR_CPU);
}

#endif
