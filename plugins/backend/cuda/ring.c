/* Makes, lends and frees the staging slots. */
#include "plugins/backend/cuda/ring.h"

#include "plugins/backend/cuda/locked.h"
#include "plugins/backend/cuda/operations.h"

#include <stdlib.h>

enum {
    AUTOMATIC_THREADS = 12, /* more gain nothing once the link is full */
    HOST_LIMIT_DIVISOR = 8,
    SLOT_GRAIN = 4096
};

typedef enum seat_state {
    SEAT_IDLE,
    SEAT_EMPTY,
    SEAT_IN_FLIGHT,
    SEAT_TAKEN
} seat_state;

/* A place for one slot. While it is taken, only its taker touches `slot`. */
typedef struct seat {
    seat_state state;
    ring_slot *slot;
    unsigned long long stream_id; /* of the work in flight */
    uint64_t given_at;
} seat;

struct cuda_ring {
    cuda_instance *cuda;
    crew team;
    atomic_size_t locked_bytes;
    pthread_mutex_t lock; /* protects what follows; never held across a call that blocks */
    uint64_t clock;
    seat seats[RING_SLOTS];
};

gpubuf_status ring_create(cuda_instance *cuda, cuda_ring **out)
{
    const gpubuf_services *services = cuda->services;
    cuda_ring *ring = malloc(sizeof(*ring));
    if (!ring) {
        return services->fail(GPUBUF_ERROR_SYSTEM, "out of heap memory for the staging ring");
    }
    *ring = (cuda_ring){.cuda = cuda, .lock = PTHREAD_MUTEX_INITIALIZER};
    for (size_t i = 0; i < RING_SLOTS; i++) {
        ring->seats[i].state = SEAT_EMPTY;
    }
    const gpubuf_value *threads = services->option(services, "copy_threads");
    crew_init(&ring->team, threads->keyword >= 0 ? AUTOMATIC_THREADS : threads->number);
    *out = ring;
    return GPUBUF_OK;
}

crew *ring_crew(cuda_ring *ring)
{
    return &ring->team;
}

size_t ring_slot_bytes(const cuda_ring *ring)
{
    const gpubuf_services *services = ring->cuda->services;
    const size_t budget = min_size(services->option(services, "staging_size")->number,
                                   services->limit(services, GPUBUF_HOST) / HOST_LIMIT_DIVISOR);
    return budget / RING_SLOTS / SLOT_GRAIN * SLOT_GRAIN;
}

static ring_slot *slot_create(cuda_ring *ring, size_t position)
{
    const size_t bytes = ring_slot_bytes(ring);
    ring_slot *slot = bytes ? malloc(sizeof(*slot)) : NULL;
    if (!slot) {
        return NULL;
    }
    slot->position = position;
    slot->event = NULL;
    slot->device = GPUBUF_HOST;
    slot->memory = (gpubuf_block){.bytes = bytes, .place = GPUBUF_HOST};
    if (locked_alloc(ring->cuda, &slot->memory) != CUDA_SUCCESS) {
        free(slot);
        return NULL;
    }
    ring->locked_bytes += bytes;
    return slot;
}

static void slot_destroy(cuda_ring *ring, ring_slot *slot)
{
    cuda_instance *cuda = ring->cuda;
    cuda_scope scope;
    if (cuda_enter_quietly(cuda, slot->device, &scope)) {
        if (slot->event) {
            (void)CUDA_TRY_TWICE(cuda, EventSynchronize, slot->event);
            (void)CUDA_TRY_TWICE(cuda, EventDestroy, slot->event);
        }
        locked_free(cuda, &slot->memory);
        cuda_leave(cuda, &scope);
    }
    ring->locked_bytes -= slot->memory.bytes;
    free(slot);
}

/* An event can be recorded only on streams of its own device. */
static bool slot_serve(const cuda_instance *cuda, ring_slot *slot, int device)
{
    CUevent event = NULL;
    if (slot->device == device) {
        return true;
    }
    if (cuda->driver.EventCreate(&event, CU_EVENT_DISABLE_TIMING) != CUDA_SUCCESS) {
        return false;
    }
    if (slot->event) {
        (void)CUDA_TRY_TWICE(cuda, EventDestroy, slot->event);
    }
    slot->event = event;
    slot->device = device;
    return true;
}

/* The best seat for the user, or NULL. It may be empty, or in flight on the user's own stream. */
static seat *choose_seat(cuda_ring *ring, const ring_user *user)
{
    seat *idle = NULL;
    seat *empty = NULL;
    seat *oldest_own = NULL;
    size_t share = user->slots_held;
    for (seat *each = ring->seats; each < ring->seats + RING_SLOTS; each++) {
        if (each->state == SEAT_IN_FLIGHT && !idle &&
            ring->cuda->driver.EventQuery(each->slot->event) == CUDA_SUCCESS) {
            each->state = SEAT_IDLE;
        }
        if (each->state == SEAT_IDLE && !idle) {
            idle = each;
        } else if (each->state == SEAT_EMPTY && !empty) {
            empty = each;
        } else if (each->state == SEAT_IN_FLIGHT && each->stream_id == user->stream_id) {
            share++;
            oldest_own = oldest_own && oldest_own->given_at < each->given_at ? oldest_own : each;
        }
    }
    if (share < RING_SHARE && (idle || empty)) {
        return idle ? idle : empty;
    }
    return user->slots_held == 0 ? oldest_own : NULL;
}

static void set_state(cuda_ring *ring, seat *place, seat_state state)
{
    pthread_mutex_lock(&ring->lock);
    place->state = state;
    place->given_at = ++ring->clock;
    pthread_mutex_unlock(&ring->lock);
}

ring_slot *ring_take(cuda_ring *ring, ring_user *user)
{
    pthread_mutex_lock(&ring->lock);
    seat *place = choose_seat(ring, user);
    seat_state state = SEAT_TAKEN;
    if (place) {
        state = place->state;
        place->state = SEAT_TAKEN;
        place->stream_id = user->stream_id;
    }
    pthread_mutex_unlock(&ring->lock);
    if (!place) {
        return NULL;
    }
    if (state == SEAT_EMPTY) {
        place->slot = slot_create(ring, (size_t)(place - ring->seats));
        state = place->slot ? SEAT_IDLE : SEAT_EMPTY;
    } else if (state == SEAT_IN_FLIGHT &&
               ring->cuda->driver.EventSynchronize(place->slot->event) == CUDA_SUCCESS) {
        state = SEAT_IDLE;
    }
    if (state != SEAT_IDLE || !slot_serve(ring->cuda, place->slot, user->device)) {
        set_state(ring, place, state);
        return NULL;
    }
    user->slots_held++;
    return place->slot;
}

void ring_give(cuda_ring *ring, ring_user *user, ring_slot *slot, bool in_flight)
{
    user->slots_held--;
    set_state(ring, &ring->seats[slot->position], in_flight ? SEAT_IN_FLIGHT : SEAT_IDLE);
}

/* Frees every slot that is not taken, after the work in flight on it. */
static void ring_trim(cuda_ring *ring)
{
    for (seat *each = ring->seats; each < ring->seats + RING_SLOTS; each++) {
        pthread_mutex_lock(&ring->lock);
        const bool spare = each->state == SEAT_IDLE || each->state == SEAT_IN_FLIGHT;
        if (spare) {
            each->state = SEAT_TAKEN;
        }
        pthread_mutex_unlock(&ring->lock);
        if (spare) {
            slot_destroy(ring, each->slot);
            set_state(ring, each, SEAT_EMPTY);
        }
    }
}

void ring_destroy(cuda_ring *ring)
{
    crew_fini(&ring->team);
    ring_trim(ring);
    pthread_mutex_destroy(&ring->lock);
    free(ring);
}

void cuda_trim(void *self, int place)
{
    const cuda_instance *cuda = self;
    if (place == GPUBUF_HOST && !cuda_is_forked(cuda)) {
        ring_trim(cuda->ring);
    }
}

void cuda_stats(void *self, int place, gpubuf_stat_visitor *visit, void *user)
{
    const cuda_instance *cuda = self;
    if (place == GPUBUF_HOST && !cuda_is_forked(cuda)) {
        visit(user, "staging_reserved", cuda->ring->locked_bytes);
        visit(user, "copy_workers", crew_workers(&cuda->ring->team));
    }
}
