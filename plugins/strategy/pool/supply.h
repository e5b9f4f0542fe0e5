/* What the heaps of one place share: the upstream, the limit, and the count of what they took. */
#ifndef PLUGINS_STRATEGY_POOL_SUPPLY_H
#define PLUGINS_STRATEGY_POOL_SUPPLY_H

#include <gpubuf/strategy.h>
#include <stdatomic.h>

#define MIB ((size_t)1 << 20U)

typedef struct supply {
    const gpubuf_services *services;
    int place;
    size_t limit;    /* the most that can be taken, or SIZE_MAX */
    size_t capacity; /* the limit, or else the size of the place: policies scale with it */
    size_t granule;  /* of map and unmap; zero where memory comes in slabs */
    size_t chunk;    /* the largest piece to map, a multiple of `granule` */
    size_t slab_unit;
    bool is_system_memory; /* which gives more than it calls free: caches yield, pages come late */
    atomic_size_t trusted; /* growth past so many bytes first asks what the upstream has left */
    atomic_size_t taken;   /* bytes of the upstream's */
    atomic_uint_least64_t grows, releases, pressures, waits;
} supply;

/* The least that is taken or given back at a time, while the limit leaves room for it. */
static inline size_t supply_unit(const supply *self)
{
    return self->granule ? self->granule : self->slab_unit;
}

/* What the limit still allows. */
static inline size_t supply_room(const supply *self)
{
    const size_t taken = atomic_load_explicit(&self->taken, memory_order_relaxed);
    return taken < self->limit ? self->limit - taken : 0;
}

/* What the upstream has left, which is less than the limit allows if others use the device. */
static inline size_t supply_upstream_room(const supply *self)
{
    gpubuf_place_info info = {.size = sizeof info};
    const bool is_known =
        !self->is_system_memory && GPUBUF_STRATEGY_CALL(self->services->strategy, describe_place,
                                                        self->place, &info) == GPUBUF_OK;
    return is_known ? info.free_bytes : SIZE_MAX;
}

static inline gpubuf_status supply_malloc_failed(const supply *self)
{
    return self->services->fail(GPUBUF_ERROR_SYSTEM,
                                "no heap memory is left for the pool's records");
}

static inline size_t round_down(size_t value, size_t unit)
{
    return value - value % unit;
}

static inline size_t round_up(size_t value, size_t unit)
{
    return round_down(value + unit - 1, unit);
}

#endif
