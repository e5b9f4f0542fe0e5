/* The page-locked slots through which pageable memory moves, shared by all threads and devices. */
#ifndef CUDA_RING_H
#define CUDA_RING_H

#include "plugins/backend/cuda/crew.h"
#include "plugins/backend/cuda/instance.h"

enum {
    RING_SLOTS = 16,
    /* The most that one stream has at a time, so that a stalled one leaves slots to others. */
    RING_SHARE = RING_SLOTS / 2,
    SLOT_PARTS = 256
};

typedef struct cuda_ring cuda_ring;

/* What the device may still be doing with a slot's memory. */
typedef enum slot_work {
    SLOT_NO_WORK,
    SLOT_RECORDED,  /* a copy, which ends before the slot's event is reached */
    SLOT_UNRECORDED /* a copy after which the record failed, so nothing tells when it ends */
} slot_work;

/* Between ring_take() and ring_give(), all of it is its taker's. */
typedef struct ring_slot {
    size_t position; /* in the ring */
    gpubuf_block memory;
    CUevent event; /* of `device` */
    int device;
    slot_work work;
    crew_job job;
    gpubuf_move cpu_parts[SLOT_PARTS];    /* between the pageable memory and the slot */
    gpubuf_move device_parts[SLOT_PARTS]; /* between the slot and the device */
} ring_slot;

/* Who asks for a slot. The thread has entered `device`. */
typedef struct ring_user {
    int device;
    unsigned long long stream_id;
    size_t slots_held;
} ring_user;

/* Takes no page-locked memory and starts no thread. */
gpubuf_status ring_create(cuda_instance *cuda, cuda_ring **out);
void ring_destroy(cuda_ring *ring);
crew *ring_crew(cuda_ring *ring);
/* The size of each slot; zero if the settings leave no room for a ring. */
size_t ring_slot_bytes(const cuda_ring *ring);

/*
 * An idle slot, or NULL if none can be had. Only a user that holds none waits, and only for work
 * of its own stream, which its transfer must follow anyway.
 */
ring_slot *ring_take(cuda_ring *ring, ring_user *user);
void ring_give(cuda_ring *ring, ring_user *user, ring_slot *slot);

/* Records the events of the stream's SLOT_UNRECORDED slots, so that they can be used again. */
void ring_record_missing_events(cuda_ring *ring, gpubuf_queue queue);
/* Frees every slot that is not taken and whose work can be waited for. */
void ring_trim(cuda_ring *ring);
size_t ring_locked_bytes(const cuda_ring *ring);

#endif
