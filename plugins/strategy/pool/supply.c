/* The units in which a place's memory is taken, the account of it, and waiting for other threads.
 */
#include "plugins/strategy/pool/supply.h"

#include "common/try.h"

enum {
    /* Under a limit, memory mapped ahead of need may have to be unmapped again, so steps are a
       small part of it. With no limit, few driver calls matter more. */
    STEPS_IN_LIMIT = 2048,
    STEPS_IN_DEVICE = 512,
    /* With fewer, rounding up to granules would waste much of the limit, so slabs are used. */
    LEAST_GRANULES_IN_CAPACITY = 8,
    /* A small limit gets smaller slabs, so that a partly used one wastes little of it. */
    LEAST_SLAB_UNITS_IN_CAPACITY = 64,
    /* Memory is ample while this part of the device is free, or AMPLE_BYTES of a large one. */
    AMPLE_DIVISOR = 4,
};

/* More than kernels and libraries such as cuBLAS take when they load. */
#define AMPLE_BYTES (1024 * MIB)
/* A GPU's large page. The driver rounds larger allocations up to it anyway. */
#define SLAB_UNIT (2 * MIB)
/* Beyond this, a larger step saves no time worth the memory. */
#define MAX_STEP (64 * MIB)

static void choose_units(supply *self, size_t granularity, const pool_settings *settings)
{
    const size_t share = self->capacity / LEAST_SLAB_UNITS_IN_CAPACITY;
    self->slab_unit =
        max_size(GPUBUF_ALIGNMENT, min_size(SLAB_UNIT, round_down(share, GPUBUF_ALIGNMENT)));
    if (settings->vmm && self->services->strategy->ops.reserve && granularity &&
        self->capacity / granularity >= LEAST_GRANULES_IN_CAPACITY) {
        const size_t steps = self->limit == SIZE_MAX ? STEPS_IN_DEVICE : STEPS_IN_LIMIT;
        const size_t step =
            settings->chunk ? settings->chunk : min_size(self->capacity / steps, MAX_STEP);
        self->granule = granularity;
        self->largest_step = max_size(granularity, round_down(step, granularity));
        /* A live block keeps every chunk that it touches, and a free block may be split anywhere.
           So only single granules are sure to leave no idle memory that cannot be given back. */
        self->chunk = settings->chunk ? self->largest_step : granularity;
    }
}

gpubuf_status supply_init(supply *self, const gpubuf_services *services, int place,
                          const pool_settings *settings)
{
    gpubuf_place_info info = {.size = sizeof info};
    TRY(GPUBUF_STRATEGY_CALL(services->strategy, describe_place, place, &info));
    self->services = services;
    self->place = place;
    self->limit = services->limit(services, place);
    self->total_bytes = info.total_bytes ? info.total_bytes : SIZE_MAX;
    self->capacity = self->limit == SIZE_MAX ? self->total_bytes : self->limit;
    self->is_system_memory = place == GPUBUF_HOST || !settings->has_gpu;
    self->is_tight = self->capacity < LEAST_SLAB_UNITS_IN_CAPACITY * SLAB_UNIT;
    self->free_waits_for_gpu = settings->has_gpu;
    self->trusted = self->total_bytes;
    self->sleepers_lock = (mutex)MUTEX_INITIALIZER(RANK_SLEEPERS);
    self->transit_ended = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    choose_units(self, info.granularity, settings);
    return GPUBUF_OK;
}

bool supply_commit(supply *self, size_t bytes)
{
    size_t committed = atomic_load(&self->committed);
    do {
        if (bytes > self->limit - committed) {
            return false;
        }
    } while (!atomic_compare_exchange_weak(&self->committed, &committed, committed + bytes));
    return true;
}

size_t supply_upstream_room(const supply *self)
{
    assert_no_locks_held();
    gpubuf_place_info info = {.size = sizeof info};
    if (self->is_system_memory || self->total_bytes == SIZE_MAX ||
        GPUBUF_STRATEGY_CALL(self->services->strategy, describe_place, self->place, &info) !=
            GPUBUF_OK) {
        return SIZE_MAX;
    }
    return excess_over(info.free_bytes, self->services->headroom(self->services, self->place));
}

bool supply_is_ample(const supply *self, size_t bytes)
{
    const size_t margin = min_size(self->total_bytes / AMPLE_DIVISOR, AMPLE_BYTES);
    return supply_upstream_room(self) >= bytes + margin;
}

void supply_begin_transit(supply *self, size_t bytes)
{
    atomic_fetch_add(&self->in_transit, bytes);
}

void supply_end_transit(supply *self, size_t bytes)
{
    assert(lowest_rank_held() == RANK_HEAP);
    assert(atomic_load(&self->in_transit) >= bytes);
    atomic_fetch_sub(&self->in_transit, bytes);
    atomic_fetch_add(&self->transits_ended, 1);
}

void supply_wake(supply *self)
{
    mutex_take(&self->sleepers_lock);
    pthread_cond_broadcast(&self->transit_ended);
    mutex_drop(&self->sleepers_lock);
}

void supply_sleep(supply *self, uint64_t seen)
{
    mutex_take(&self->sleepers_lock);
    while (atomic_load(&self->transits_ended) == seen) {
        mutex_drop_and_wait(&self->sleepers_lock, &self->transit_ended);
    }
    mutex_drop(&self->sleepers_lock);
}
