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
    SEAT_UNRECORDED,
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
    atomic_bool has_had_unrecorded; /* spares healthy rings the search for such slots */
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
    slot->work = SLOT_NO_WORK;
    slot->device = GPUBUF_HOST;
    slot->memory =
        (gpubuf_block){.bytes = bytes, .place = GPUBUF_HOST, .access = GPUBUF_BLOCK_HOST};
    if (locked_alloc(ring->cuda, &slot->memory) != GPUBUF_OK) {
        free(slot);
        return NULL;
    }
    ring->locked_bytes += bytes;
    return slot;
}

/* Whether the work before the slot's event has ended or will never run. It words no failure. */
static bool slot_work_is_over(cuda_instance *cuda, const ring_slot *slot, bool wait)
{
    cuda_scope scope;
    if (!cuda_enter_quietly(cuda, slot->device, &scope)) {
        return cuda_was_reset(cuda, slot->device);
    }
    CUresult result = cuda->driver.EventQuery(slot->event);
    if (result != CUDA_SUCCESS && wait) {
        result = cuda->driver.EventSynchronize(slot->event);
    }
    cuda_leave(cuda, &scope);
    return result == CUDA_SUCCESS || driver_is_lost(result);
}

/* Memory that the device may still be using is never given back. */
static void slot_destroy(cuda_ring *ring, ring_slot *slot, bool work_is_over)
{
    if (slot->event) {
        cuda_event_destroy(ring->cuda, slot->device, slot->event);
    }
    if (work_is_over) {
        locked_free(ring->cuda, &slot->memory);
    }
    ring->locked_bytes -= slot->memory.bytes;
    free(slot);
}

/* An event can be recorded only on streams of its own device. */
static bool slot_serve(cuda_instance *cuda, ring_slot *slot, int device)
{
    CUevent event = NULL;
    if (slot->device == device) {
        return true;
    }
    if (cuda_event_create(cuda, device, &event) != GPUBUF_OK) {
        return false;
    }
    if (slot->event) {
        cuda_event_destroy(cuda, slot->device, slot->event);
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
            slot_work_is_over(ring->cuda, each->slot, false)) {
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
    const int owner = ring->cuda->host_memory_device;
    if (owner != user->device && owner != NO_DEVICE && cuda_was_reset(ring->cuda, owner)) {
        return NULL; /* the slots' memory went with that context */
    }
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
    } else if (state == SEAT_IN_FLIGHT && slot_work_is_over(ring->cuda, place->slot, true)) {
        state = SEAT_IDLE;
    }
    if (state != SEAT_IDLE || !slot_serve(ring->cuda, place->slot, user->device)) {
        set_state(ring, place, state);
        return NULL;
    }
    user->slots_held++;
    place->slot->work = SLOT_NO_WORK;
    return place->slot;
}

void ring_give(cuda_ring *ring, ring_user *user, ring_slot *slot)
{
    static const seat_state states[] = {[SLOT_NO_WORK] = SEAT_IDLE,
                                        [SLOT_RECORDED] = SEAT_IN_FLIGHT,
                                        [SLOT_UNRECORDED] = SEAT_UNRECORDED};
    user->slots_held--;
    if (slot->work == SLOT_UNRECORDED) {
        ring->has_had_unrecorded = true;
    }
    set_state(ring, &ring->seats[slot->position], states[slot->work]);
}

void ring_record_missing_events(cuda_ring *ring, gpubuf_queue queue)
{
    const cuda_driver *driver = &ring->cuda->driver;
    unsigned long long stream_id = 0;
    if (!ring->has_had_unrecorded || driver->StreamGetId(queue.stream, &stream_id)) {
        return;
    }
    pthread_mutex_lock(&ring->lock);
    for (seat *each = ring->seats; each < ring->seats + RING_SLOTS; each++) {
        if (each->state == SEAT_UNRECORDED && each->stream_id == stream_id &&
            driver->EventRecord(each->slot->event, queue.stream) == CUDA_SUCCESS) {
            each->state = SEAT_IN_FLIGHT;
        }
    }
    pthread_mutex_unlock(&ring->lock);
}

void ring_trim(cuda_ring *ring)
{
    for (seat *each = ring->seats; each < ring->seats + RING_SLOTS; each++) {
        pthread_mutex_lock(&ring->lock);
        const seat_state state = each->state;
        const bool spare = state == SEAT_IDLE || state == SEAT_IN_FLIGHT;
        if (spare) {
            each->state = SEAT_TAKEN;
        }
        pthread_mutex_unlock(&ring->lock);
        if (!spare) {
            continue;
        }
        const bool is_over = state == SEAT_IDLE || slot_work_is_over(ring->cuda, each->slot, true);
        if (is_over) {
            slot_destroy(ring, each->slot, true);
        }
        set_state(ring, each, is_over ? SEAT_EMPTY : SEAT_IN_FLIGHT);
    }
}

size_t ring_locked_bytes(const cuda_ring *ring)
{
    return ring->locked_bytes;
}

void ring_destroy(cuda_ring *ring)
{
    crew_fini(&ring->team);
    ring_trim(ring);
    for (seat *each = ring->seats; each < ring->seats + RING_SLOTS; each++) {
        if (each->state != SEAT_EMPTY) {
            slot_destroy(ring, each->slot, false);
        }
    }
    pthread_mutex_destroy(&ring->lock);
    free(ring);
}
