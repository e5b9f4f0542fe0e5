/* An instance of the `pool` strategy. */
#ifndef PLUGINS_STRATEGY_POOL_POOL_H
#define PLUGINS_STRATEGY_POOL_POOL_H

#include "plugins/strategy/pool/arena.h"

typedef struct pool {
    const gpubuf_services *services;
    arena_settings settings;
    word_lock lock; /* guards the making of arenas */
    size_t place_count;
    _Atomic(arena *) arenas[]; /* the host's, then each device's; NULL until it is used */
} pool;

static FAST_PATH _Atomic(arena *) *pool_slot(pool *self, int place)
{
    return &self->arenas[(ptrdiff_t)place - GPUBUF_HOST];
}

#endif
