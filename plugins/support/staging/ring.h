/* The slots, and how a transfer borrows them. Private to this folder. */
#ifndef PLUGINS_SUPPORT_STAGING_RING_H
#define PLUGINS_SUPPORT_STAGING_RING_H

#include "common/lock.h"
#include "plugins/support/staging/copy_threads.h"
#include "plugins/support/staging/staging.h"

enum {
    /* Enough for two streams to keep four slots with the CPU and four with the device. */
    RING_SLOTS = 16,
    /* The most that one stream has at a time, so that a stalled one leaves slots to others. */
    SLOTS_PER_STREAM = RING_SLOTS / 2,
    /* As many as one batched copy takes. */
    PARTS_PER_SLOT = 256
};

/* What the device may still be doing with a slot's memory. */
typedef enum slot_work {
    SLOT_NO_WORK,
    SLOT_RECORDED,  /* a copy, which ends before the slot's event is reached */
    SLOT_UNRECORDED /* a copy after which the record failed, so nothing tells when it ends */
} slot_work;

/* Each part is two moves that meet in the slot. */
typedef struct slot_parts {
    gpubuf_move on_cpu[PARTS_PER_SLOT];    /* between the pageable memory and the slot */
    gpubuf_move on_device[PARTS_PER_SLOT]; /* between the slot and the device */
} slot_parts;

/* The ring's lock protects `is_taken`, and all the rest while that is false. */
typedef struct ring_slot {
    bool is_taken;
    slot_parts *parts; /* NULL while the slot has no memory */
    gpubuf_block memory;
    gpubuf_event event; /* of `device`, or NULL */
    int device;
    slot_work work;
    uint64_t stream_id; /* of that work */
    uint64_t given_at;  /* by the ring's clock */
    copy_job job;
} ring_slot;

struct staging_ring {
    const gpubuf_services *services;
    const staging_backend *backend;
    void *backend_self;
    copy_threads threads;
    atomic_size_t reserved_bytes;
    atomic_bool has_had_unrecorded; /* spares healthy rings the search for such slots */
    mutex lock;                     /* protects what follows */
    uint64_t clock;
    ring_slot slots[RING_SLOTS];
};

#define BACKEND(ring, operation, ...) (ring)->backend->operation((ring)->backend_self, __VA_ARGS__)

/* One transfer, as the ring sees it. */
typedef struct ring_user {
    int device;
    uint64_t stream_id;
    size_t slots_held;
} ring_user;

/* The size of each slot; zero if the settings leave no room for a ring. */
size_t ring_slot_bytes(const staging_ring *ring);

/*
 * A slot with no work on it, or NULL if none can be had. Only a user that holds none waits, and
 * only for work of its own stream, which its transfer must follow anyway.
 */
ring_slot *ring_take(staging_ring *ring, ring_user *user);
/* The slot's `work` says what the user has left on it. */
void ring_give(staging_ring *ring, ring_user *user, ring_slot *slot);

#endif
