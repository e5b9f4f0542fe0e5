/* Gives a heap's free memory back to the upstream: whole pieces and slabs, once they are idle. */
#ifndef PLUGINS_STRATEGY_POOL_RELEASE_H
#define PLUGINS_STRATEGY_POOL_RELEASE_H

#include "plugins/strategy/pool/reservations.h"

typedef enum release_mode {
    RELEASE_COUNT, /* only count what could go */
    RELEASE_IDLE,  /* give back what no work is pending on */
    RELEASE_AWAIT, /* count what could go, and gather its fences */
} release_mode;

typedef struct release_job {
    release_mode mode;
    size_t wanted; /* counts down to zero */
    span kept;     /* a site that is about to be used */
    gpubuf_fence_set *awaited;
} release_job;

/* Works through the heap's free blocks, the smallest first, until no more is wanted. */
void release_from(heap *owner, release_job *job);

#endif
