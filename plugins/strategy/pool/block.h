/* The record, kept on the host, of one run of a heap's addresses and the work pending on it. */
#ifndef PLUGINS_STRATEGY_POOL_BLOCK_H
#define PLUGINS_STRATEGY_POOL_BLOCK_H

#include "plugins/strategy/pool/pool.h"

typedef enum block_state {
    BLOCK_USED,
    BLOCK_FREE,
    BLOCK_DEFERRED,     /* freed, but not merged with its neighbours; see deferred.h */
    BLOCK_HOLE,         /* reserved addresses with no memory behind them */
    BLOCK_CLAIMED,      /* was free; one thread is about to use it or give it back */
    BLOCK_CLAIMED_HOLE, /* was a hole; one thread is mapping it */
    BLOCK_EDGE,         /* no addresses: it closes the ring of a segment's blocks */
} block_state;

typedef struct block {
    char *address;
    size_t size;
    struct block *below, *above; /* its neighbours by address */
    struct block *next;          /* in its bin, or in whichever list its state puts it */
    struct block **link;         /* what points to it in a bin or the list of holes */
    struct heap *heap;
    uint16_t state; /* block_state; a store to a byte would make the compiler reload everything */
    uint16_t bin;
    uint32_t access; /* GPUBUF_BLOCK_ bits */
    /*
     * The work pending on it; meaningless while it is used. Nearly always that is one stream's, or
     * none, and is all in `fence`. Otherwise it is in `several`, and `fence.timeline` points there.
     * That equals no real timeline, so one comparison sends the fast paths to the general code.
     */
    gpubuf_fence fence;
    gpubuf_fence_set several;
    /*
     * The size of the part that was freed last. A free block may be gigabytes that were merged with
     * one small, recently freed part, so this is all that the pending work is known to use.
     */
    size_t last_freed_bytes;
} block;

/* Addresses from `begin` up to `end`. */
typedef struct span {
    char *begin, *end;
} span;

typedef struct fence_list {
    const gpubuf_fence *items;
    size_t count;
} fence_list;

static inline size_t span_size(span self)
{
    return (size_t)(self.end - self.begin);
}

static inline char *block_end(const block *self)
{
    return self->address + self->size;
}

static FAST_PATH void block_push(block **head, block *self)
{
    self->next = *head;
    self->link = head;
    if (self->next) {
        self->next->link = &self->next;
    }
    *head = self;
}

static FAST_PATH void block_unlink(const block *self)
{
    *self->link = self->next;
    if (self->next) {
        self->next->link = self->link;
    }
}

/* Puts `self` just below `above` in the order of addresses. */
static FAST_PATH void block_insert_below(block *above, block *self)
{
    self->above = above;
    self->below = above->below;
    self->below->above = self;
    above->below = self;
}

/* Whether no stream but this one (NULL: none at all) is known to have work on it. */
static FAST_PATH bool block_is_only_behind(const block *self, const gpubuf_timeline *stream)
{
    return !self->fence.timeline || self->fence.timeline == stream;
}

static inline size_t block_pending_bytes(const block *self)
{
    return min_size(self->last_freed_bytes, self->size);
}

/* The list lasts until the block's fences change. */
fence_list block_fences(const block *self);

void block_add_fences(const gpubuf_services *services, block *self, fence_list added);

/* For a neighbour that is about to be merged into it, and is left with no fence. */
void block_move_fences(const gpubuf_services *services, block *self, block *neighbour);

/* Adds its fences to `set`. */
void block_export_fences(const gpubuf_services *services, const block *self, gpubuf_fence_set *set);

void block_clear_fences(const gpubuf_services *services, block *self);

/* Drops the fences that are known to be done. It makes no driver call. */
void block_forget_done(const gpubuf_services *services, block *self);

#endif
