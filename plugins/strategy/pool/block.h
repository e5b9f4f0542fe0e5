/* The record, kept on the host, of one stretch of a heap's addresses, and its pending work. */
#ifndef PLUGINS_STRATEGY_POOL_BLOCK_H
#define PLUGINS_STRATEGY_POOL_BLOCK_H

#include "common/compiler.h"

#include <gpubuf/strategy.h>

typedef enum block_state {
    BLOCK_USED,
    BLOCK_FREE,
    BLOCK_DEFERRED, /* freed, but kept apart until its fences are done */
    BLOCK_HOLE,     /* reserved addresses with no memory behind them */
    BLOCK_EDGE,     /* joins the last block of a segment to its first */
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
    /* Work pending on a free or deferred block. Nearly always that is one stream's, in `fence`. */
    gpubuf_fence fence;
    gpubuf_fence_set other_fences; /* empty if `fence` has no timeline */
} block;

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

void block_add_fences(const gpubuf_services *services, block *self, const gpubuf_fence *fences,
                      size_t count);

/* Adds the fences of `from` to those of `self`. */
void block_inherit_fences(const gpubuf_services *services, block *self, const block *from);

/* Adds its fences to `set`. */
void block_export_fences(const gpubuf_services *services, const block *self, gpubuf_fence_set *set);

void block_clear_fences(const gpubuf_services *services, block *self);

/* Forgets fences that are done, and those that a later fence of `user` (or NULL) can stand for. */
void block_simplify_fences(const gpubuf_services *services, block *self, gpubuf_timeline *user);

/* Whether no work is pending on it. It may ask the driver, but does not block. */
bool block_poll_fences(const gpubuf_services *services, block *self);

#endif
