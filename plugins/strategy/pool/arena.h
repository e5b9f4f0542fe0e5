/*
 * The pool of one place, and which of its heaps serves whom.
 *
 * Small and large blocks are kept apart, so that a small one that lives long cannot split a large
 * gap; so are blocks for streams and for the CPU. Each of these classes has a shared heap, which
 * the first lane to use the class goes to directly. Every other lane has a bounded heap of its own
 * in front of it, so that threads do not contend and streams do not wait for each other's frees.
 */
#ifndef PLUGINS_STRATEGY_POOL_ARENA_H
#define PLUGINS_STRATEGY_POOL_ARENA_H

#include "plugins/strategy/pool/heap.h"

/* The order of locks: the highest is taken first. */
enum {
    RANK_HEAP,
    RANK_ARENA
};

enum {
    CLASS_LARGE = 1,
    CLASS_FOR_CPU = 2,
    CLASSES = 4,
    LANES = 32,
    MAX_HEAPS = CLASSES * LANES,
};

typedef struct arena_settings {
    bool vmm;
    bool has_gpu;
    size_t chunk;      /* zero: by the limit */
    size_t lane_bytes; /* what each of a lane's own heaps may grow to */
} arena_settings;

typedef struct arena {
    _Atomic(heap *) routes[LANES][CLASSES]; /* the heap to try first; NULL until it is needed */
    size_t small_bytes;                     /* larger blocks are CLASS_LARGE */
    size_t lane_bytes;
    _Atomic(heap *) shared[CLASSES];

    _Alignas(UNSHARED_ALIGNMENT) word_lock lock; /* guards `heaps`; taken before any heap's */
    heap *heaps[MAX_HEAPS];
    size_t heap_count;
    _Atomic(heap *) own[LANES][CLASSES];   /* a lane's own heap, even after its route has left it */
    atomic_uint overflows[LANES][CLASSES]; /* requests that a lane's own heap had no room for */
    supply supply;
} arena;

gpubuf_status arena_create(const gpubuf_services *services, int place,
                           const arena_settings *settings, arena **out);

/* Gives all its memory back. No work may be pending. */
void arena_destroy(arena *self);

/* Serves any request. `size` is its bytes, rounded up. */
gpubuf_status arena_alloc(arena *self, const gpubuf_request *request, size_t size, block **out,
                          gpubuf_fence_set *pending);

/* Takes the arena's lock and that of every heap. */
void arena_lock_all(arena *self);
void arena_unlock_all(arena *self);

/* With all locks held. */
size_t arena_free_bytes(const arena *self);

static FAST_PATH size_t arena_class(const arena *self, const gpubuf_request *request, size_t size)
{
    return (size > self->small_bytes ? CLASS_LARGE : 0U) + (request->timeline ? 0U : CLASS_FOR_CPU);
}

#endif
