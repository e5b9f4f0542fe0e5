/* Makes, lends and frees the staging slots. */
#include "plugins/support/staging/ring.h"

#include <stdlib.h>

enum {
    /* On PCIe 5, 8 threads fill the link upward, and downward 12 come nearest to it. */
    AUTOMATIC_THREADS = 12,
    /* Staging is for the memory that host_limit left pageable, so it must not crowd buffers out. */
    HOST_LIMIT_DIVISOR = 8,
    /* Memory is locked by whole pages. */
    SLOT_UNIT = 4096
};

gpubuf_status staging_create(const gpubuf_services *services, const staging_backend *backend,
                             void *self, staging_ring **out)
{
    staging_ring *ring = malloc(sizeof(*ring));
    if (!ring) {
        return services->fail(GPUBUF_ERROR_SYSTEM, "out of host memory for the staging ring");
    }
    *ring = (staging_ring){.services = services,
                           .backend = backend,
                           .backend_self = self,
                           .lock = MUTEX_INITIALIZER(RANK_STAGING)};
    const gpubuf_value *threads = services->option(services, "copy_threads");
    copy_threads_init(&ring->threads, threads->keyword >= 0 ? AUTOMATIC_THREADS : threads->number);
    *out = ring;
    return GPUBUF_OK;
}

size_t ring_slot_bytes(const staging_ring *ring)
{
    const gpubuf_services *services = ring->services;
    const size_t budget = min_size(services->option(services, "staging_size")->number,
                                   services->limit(services, GPUBUF_HOST) / HOST_LIMIT_DIVISOR);
    return budget / RING_SLOTS / SLOT_UNIT * SLOT_UNIT;
}

static bool slot_allocate(staging_ring *ring, ring_slot *slot)
{
    assert(slot->is_taken && !slot->parts);
    const size_t bytes = ring_slot_bytes(ring);
    slot_parts *parts = bytes ? malloc(sizeof(*parts)) : NULL;
    slot->memory =
        (gpubuf_block){.bytes = bytes, .place = GPUBUF_HOST, .access = GPUBUF_BLOCK_HOST};
    if (!parts || BACKEND(ring, alloc_slot, &slot->memory) != GPUBUF_OK) {
        free(parts);
        return false;
    }
    slot->parts = parts;
    ring->reserved_bytes += bytes;
    return true;
}

/* Memory that the device may still be using is never given back. */
static void slot_free(staging_ring *ring, ring_slot *slot)
{
    if (slot->event) {
        BACKEND(ring, event_destroy, slot->device, slot->event);
    }
    if (slot->work == SLOT_NO_WORK) {
        BACKEND(ring, free_slot, &slot->memory);
    }
    ring->reserved_bytes -= slot->memory.bytes;
    free(slot->parts);
    slot->parts = NULL;
    slot->event = NULL;
}

/* Whether the slot has no work on it, after asking or waiting for its event. */
static bool slot_finish(const staging_ring *ring, ring_slot *slot, bool wait)
{
    if (slot->work == SLOT_RECORDED &&
        BACKEND(ring, event_has_ended, slot->device, slot->event, wait)) {
        slot->work = SLOT_NO_WORK;
    }
    return slot->work == SLOT_NO_WORK;
}

/* An event can be recorded only on streams of its own device. */
static bool slot_get_event(const staging_ring *ring, ring_slot *slot, int device)
{
    assert(slot->is_taken && slot->work == SLOT_NO_WORK);
    gpubuf_event event = NULL;
    if (slot->event && slot->device == device) {
        return true;
    }
    if (BACKEND(ring, event_create, device, &event) != GPUBUF_OK) {
        return false;
    }
    if (slot->event) {
        BACKEND(ring, event_destroy, slot->device, slot->event);
    }
    slot->event = event;
    slot->device = device;
    return true;
}

/*
 * While the stream is within its share: an idle slot, or else one without memory yet. Failing that,
 * for a user that holds none: the slot that its own stream has had longest. Otherwise NULL.
 */
static ring_slot *choose_slot(staging_ring *ring, const ring_user *user)
{
    assert_locked(&ring->lock);
    ring_slot *idle = NULL;
    ring_slot *empty = NULL;
    ring_slot *oldest_own = NULL;
    size_t share = user->slots_held;
    for (ring_slot *slot = ring->slots; slot < ring->slots + RING_SLOTS; slot++) {
        if (slot->is_taken) {
            continue;
        }
        if (!slot->parts) {
            empty = empty ? empty : slot;
        } else if (!idle && slot_finish(ring, slot, false)) {
            idle = slot;
        } else if (slot->work == SLOT_RECORDED && slot->stream_id == user->stream_id) {
            share++;
            oldest_own = oldest_own && oldest_own->given_at < slot->given_at ? oldest_own : slot;
        }
    }
    if (share < SLOTS_PER_STREAM && (idle || empty)) {
        return idle ? idle : empty;
    }
    return user->slots_held == 0 ? oldest_own : NULL;
}

static void put_back(staging_ring *ring, ring_slot *slot)
{
    mutex_take(&ring->lock);
    assert(slot->is_taken);
    slot->is_taken = false;
    slot->given_at = ++ring->clock;
    mutex_drop(&ring->lock);
}

ring_slot *ring_take(staging_ring *ring, ring_user *user)
{
    if (!BACKEND(ring, slots_are_usable, user->device)) {
        return NULL;
    }
    mutex_take(&ring->lock);
    ring_slot *slot = choose_slot(ring, user);
    if (slot) {
        slot->is_taken = true;
    }
    mutex_drop(&ring->lock);
    if (!slot) {
        return NULL;
    }
    assert_no_locks_held(); /* page-locking and waiting both take long */
    const bool is_idle = slot->parts ? slot_finish(ring, slot, true) : slot_allocate(ring, slot);
    if (!is_idle || !slot_get_event(ring, slot, user->device)) {
        put_back(ring, slot);
        return NULL;
    }
    slot->stream_id = user->stream_id;
    user->slots_held++;
    return slot;
}

void ring_give(staging_ring *ring, ring_user *user, ring_slot *slot)
{
    assert(user->slots_held > 0);
    user->slots_held--;
    if (slot->work == SLOT_UNRECORDED) {
        ring->has_had_unrecorded = true;
    }
    put_back(ring, slot);
}

void staging_recover_slots(staging_ring *ring, gpubuf_queue queue, staging_record *record)
{
    uint64_t stream_id = 0;
    if (!ring->has_had_unrecorded || BACKEND(ring, stream_id, queue, &stream_id) != GPUBUF_OK) {
        return;
    }
    mutex_take(&ring->lock);
    for (ring_slot *slot = ring->slots; slot < ring->slots + RING_SLOTS; slot++) {
        if (!slot->is_taken && slot->work == SLOT_UNRECORDED && slot->stream_id == stream_id &&
            record(ring->backend_self, queue, slot->event) == GPUBUF_OK) {
            slot->work = SLOT_RECORDED;
        }
    }
    mutex_drop(&ring->lock);
}

void staging_trim(staging_ring *ring)
{
    for (ring_slot *slot = ring->slots; slot < ring->slots + RING_SLOTS; slot++) {
        mutex_take(&ring->lock);
        const bool is_spare = !slot->is_taken && slot->parts && slot->work != SLOT_UNRECORDED;
        if (is_spare) {
            slot->is_taken = true;
        }
        mutex_drop(&ring->lock);
        if (is_spare) {
            if (slot_finish(ring, slot, true)) {
                slot_free(ring, slot);
            }
            put_back(ring, slot);
        }
    }
}

void staging_stats(staging_ring *ring, gpubuf_stat_visitor *visit, void *user)
{
    visit(user, "staging_reserved", ring->reserved_bytes);
    visit(user, "copy_workers", copy_threads_started(&ring->threads));
}

void staging_destroy(staging_ring *ring)
{
    copy_threads_fini(&ring->threads);
    staging_trim(ring);
    for (ring_slot *slot = ring->slots; slot < ring->slots + RING_SLOTS; slot++) {
        assert(!slot->is_taken);
        if (slot->parts) {
            slot_free(ring, slot); /* one whose copy could not be waited for */
        }
    }
    free(ring);
}
