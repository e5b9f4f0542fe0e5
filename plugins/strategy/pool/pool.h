/*
 * The `pool` strategy keeps memory from its upstream and hands it out again, so that a warm
 * allocation or free makes no driver call. docs/pool.md describes its policies.
 *
 *   pool ──> arena (one for the host, and one for each device)
 *              ├─ supply: the upstream, the limit, and how much has been taken
 *              └─ heaps:  for small or large blocks, for streams or the CPU; shared, or a context's
 *                   ├─ bins:     its free blocks, by size
 *                   ├─ deferred: freed blocks that another stream may still be using
 *                   └─ segments: its addresses, each divided into blocks
 *
 *   a reservation   | used | free | hole | used | deferred | free (the top) | hole (the frontier) |
 *   a slab          | used | free | used |
 *
 * block        A run of addresses in one state. Its record is in host memory.
 * segment      Contiguous addresses from the upstream: a reservation or a slab.
 * reservation  Addresses that are given memory, and lose it, chunk by chunk (cuMemAddressReserve).
 * slab         One plain allocation of the upstream's (cuMemAlloc), taken and given back whole.
 * granule      The least that the driver maps.
 * chunk        One mapping, of whole granules. It can only be unmapped whole.
 * hole         Reserved addresses with no memory behind them.
 * site         Adjacent free blocks and holes that become one block once the holes are mapped.
 * claim        To take blocks out of every list, so as to call the driver with no lock held.
 * lane         The ABI's word for a context. Here it is a small number that chooses heaps.
 *
 * A freed block keeps the fences of the work that may still use it. filter.h lets a request have it
 * only if that work has finished, or the request's stream follows it or will be made to wait.
 *
 * An allocation tries these in turn:
 *
 *   pool.c      the best fit in the context's first heap, if no other stream has work on it
 *   reuse.c     any other free or deferred block of that heap that needs no wait
 *   growth.c    more memory for that heap
 *   arena.c     the same two in the shared heap, and then a block there that does need a wait
 *   pressure.c  a block of any heap; or giving free memory back, to map it where it is needed
 */
#ifndef PLUGINS_STRATEGY_POOL_POOL_H
#define PLUGINS_STRATEGY_POOL_POOL_H

#include "common/lock.h"

#include <gpubuf/strategy.h>

#define MIB ((size_t)1 << 20U)

/*
 * The order of locks: the highest is taken first. None is held while the upstream allocates, maps
 * or frees, or while the host waits for a stream.
 */
enum {
    RANK_HEAP,
    RANK_ARENA,
    RANK_SLEEPERS, /* supply::sleepers_lock, which is only ever held alone */
};

typedef struct pool_settings {
    bool vmm;
    bool has_gpu;
    size_t chunk;      /* zero: the pool chooses */
    size_t lane_bytes; /* what each of a lane's own heaps may grow to */
} pool_settings;

typedef struct pool {
    const gpubuf_services *services;
    pool_settings settings;
    size_t place_count;
    _Atomic(struct arena *) arenas[]; /* the host's, then each device's */
} pool;

static FAST_PATH _Atomic(struct arena *) *pool_slot(pool *self, int place)
{
    return &self->arenas[(ptrdiff_t)place - GPUBUF_HOST];
}

static inline size_t round_down(size_t value, size_t unit)
{
    return value - value % unit;
}

static inline size_t round_up(size_t value, size_t unit)
{
    return round_down(value + unit - 1, unit);
}

/* a - b, or zero if b is the larger. */
static inline size_t excess_over(size_t a, size_t b)
{
    return a > b ? a - b : 0;
}

static inline gpubuf_status fail_malloc(const gpubuf_services *services)
{
    return services->fail(GPUBUF_ERROR_SYSTEM, "no host memory is left for the pool's records");
}

#endif
