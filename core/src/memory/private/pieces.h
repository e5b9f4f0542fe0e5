/*
 * How one private pool's slabs are divided. This takes no lock and asks the strategy for nothing.
 *
 *   slabs    |<------------- a slab ------------>|<--- adjacent --->|   |<-- another -->|
 *   pieces   |  live  |  free  |  free  |  live  :  live  |  free   |   |     free      |
 *                                       |<--- a block --->|
 *
 * A *piece* lies in one slab, so a slab can leave without cutting any. A block is one piece, or
 * several in a row. Free neighbours merge only if the same streams could reuse both.
 *
 * A *branch* is one context's part in one capture. Branches are numbered upward, so ending a
 * capture forgets all of its branches at once, by raising `oldest_branch`.
 */
#ifndef CORE_SRC_MEMORY_PRIVATE_PIECES_H
#define CORE_SRC_MEMORY_PRIVATE_PIECES_H

#include "core/src/order/timeline.h"

struct piece {
    char *address; /* first, so that a pointer to an address can stand for a piece in a search */
    size_t bytes;
    struct slab *slab;
    struct piece *below, *above;          /* NULL where the addresses do not go on */
    struct piece *next_free, **free_link; /* `free_link` is NULL while it is live */
    uint64_t branch;         /* the only one that may reuse it; or, if live, that allocated it */
    gpubuf_fence_set fences; /* work outside any graph that may be pending on it */

    /* Of a block's first piece. */
    size_t block_bytes;
    gpubuf_timeline *timeline; /* that it was allocated on, outside a capture */
};

struct slab {
    struct slab *next;
    struct pieces *owner;
    char *address;
    size_t bytes;
    const void *reservation; /* slabs may be joined only within one; NULL if it is in none */
    struct piece *first;
};

/* Zero is empty. */
struct pieces {
    struct slab *slabs; /* the newest first */
    struct piece *free;
    struct piece *spares[2]; /* a block is cut out with at most two cuts */
    uint64_t oldest_branch;  /* lower numbers are of captures that have ended; zero is never one */
    size_t slab_bytes, live_bytes;
};

/* What a request will do about work that is pending on free memory. */
enum patience {
    KNOWN_TO_BE_DONE,
    ASK_THE_DRIVER,
    WAIT
};

struct piece_request {
    size_t bytes; /* a multiple of GPUBUF_ALIGNMENT */
    size_t alignment;
    uint64_t branch;           /* zero outside a capture */
    gpubuf_timeline *timeline; /* NULL in a capture, whose graph may be launched on any stream */
};

static inline void fences_add_all(gpubuf_fence_set *to, const gpubuf_fence_set *from)
{
    for (uint32_t i = 0; i < from->count; i++) {
        fences_add(to, gpubuf_fences(from)[i]);
    }
}

static inline bool pieces_branch_is_open(const struct pieces *self, uint64_t branch)
{
    return branch && branch >= self->oldest_branch;
}

/* Gets the records that the next pieces_take or pieces_take_at needs. */
gpubuf_status pieces_stock(struct pieces *self);

/* The first piece of a new block, in the free run that fits best; NULL if none fits. */
struct piece *pieces_take(struct pieces *self, const struct piece_request *request,
                          enum patience patience);

/* The same for given addresses, whatever is pending on them. */
gpubuf_status pieces_take_at(struct pieces *self, char *address, size_t bytes, struct piece **out);

/* Adds the work that was pending on a block's memory when it was taken. */
void pieces_add_pending(const struct piece *block, gpubuf_fence_set *pending);

/* Frees a block, for `branch` alone until its capture ends, and behind `fences`. */
void pieces_give(struct pieces *self, struct piece *block, uint64_t branch,
                 const gpubuf_fence_set *fences);

/* The request could use so many bytes at the end of the newest slab, were another joined there. */
size_t pieces_free_at_end(const struct pieces *self, const struct piece_request *request);

/* `slab` has its addresses and reservation set, and `whole` is a record for its one piece. */
void pieces_add_slab(struct pieces *self, struct slab *slab, struct piece *whole);

/* Takes out the slab at `*link` and adds its pending work to `pending`, unless a block is in it. */
bool pieces_remove_slab(struct pieces *self, struct slab **link, gpubuf_fence_set *pending);

/* The bytes of the run of joined slabs that this one starts; zero if it starts none. */
size_t pieces_run_bytes(const struct slab *slab);

/* It has no slabs. */
void pieces_destroy(struct pieces *self);

#endif
