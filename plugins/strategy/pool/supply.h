/* What the heaps of one place share: the upstream, the limit, and the count of what they took. */
#ifndef PLUGINS_STRATEGY_POOL_SUPPLY_H
#define PLUGINS_STRATEGY_POOL_SUPPLY_H

#include "plugins/strategy/pool/pool.h"

typedef struct supply {
    const gpubuf_services *services;
    int place;
    size_t limit;        /* the most that can be taken, or SIZE_MAX */
    size_t total_bytes;  /* of the device or the host; SIZE_MAX if the upstream does not say */
    size_t capacity;     /* the limit, or else `total_bytes`: policies scale with it */
    size_t granule;      /* zero where memory comes in slabs */
    size_t chunk;        /* the largest mapping, a multiple of `granule` */
    size_t largest_step; /* the most that a reservation grows by for a smaller request */
    size_t slab_unit;    /* a slab is a multiple of this, while the limit allows */
    /* The system gives more than it calls free, since its caches yield and pages come late. */
    bool is_system_memory;
    /* The capacity is so small that partly used heaps and poor fits would waste too much of it. One
       heap serves every size and lane, and gives a stream the best fit even if that needs a wait.
     */
    bool is_tight;
    bool free_waits_for_gpu; /* as cuMemFree and cuMemFreeHost do, and cuMemUnmap does not */

    /* The upstream is believed to have this much. Growth past it first asks what is left. */
    atomic_size_t trusted;

    /* The next six change only under some heap's lock, so holding all the locks freezes them. */
    atomic_size_t taken;     /* bytes of the upstream's */
    atomic_size_t committed; /* `taken`, and what is promised to growth under way; within `limit` */
    /* Bytes that threads have claimed or committed while they call the upstream. Some of them may
       come back as free memory or as room. */
    atomic_size_t in_transit;
    atomic_uint_least64_t transits_ended;
    /* Running totals of the bytes that went into transit to be given back, and came out of it. */
    atomic_uint_least64_t release_bytes_begun, release_bytes_ended;

    mutex sleepers_lock;
    pthread_cond_t transit_ended;

    atomic_uint_least64_t grows, releases, pressure_requests, host_waits;
} supply;

/* Asks the upstream about the place, and chooses the units. `self` comes zeroed. */
gpubuf_status supply_init(supply *self, const gpubuf_services *services, int place,
                          const pool_settings *settings);

/* The least that is taken or given back at a time, while the limit leaves room for it. */
static inline size_t supply_unit(const supply *self)
{
    return self->granule ? self->granule : self->slab_unit;
}

/* What the limit still allows. */
static inline size_t supply_room(const supply *self)
{
    return self->limit - atomic_load(&self->committed);
}

/* Promises `bytes` of the limit to the caller, if it has so many left. */
bool supply_commit(supply *self, size_t bytes);

/*
 * What the device has free beyond the flow's headroom, which is less than the limit allows if
 * others use the device too. SIZE_MAX if that is not known.
 */
size_t supply_upstream_room(const supply *self);

/* Whether the device would still be far from full after `bytes` more were taken. */
bool supply_is_ample(const supply *self, size_t bytes);

/* The caller holds a heap's lock, and after ending a transit calls supply_wake() without it. */
void supply_begin_transit(supply *self, size_t bytes);
void supply_end_transit(supply *self, size_t bytes);

void supply_wake(supply *self);

/* Sleeps until `transits_ended` is no longer `seen`. */
void supply_sleep(supply *self, uint64_t seen);

#endif
