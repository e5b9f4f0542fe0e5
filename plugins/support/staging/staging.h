/*
 * Moves pageable host memory to and from a device at nearly the speed of page-locked memory.
 *
 * A device can copy only page-locked memory by itself, and a driver stages anything else with one
 * thread, at a fraction of the link's rate. Here several threads copy the bytes through a ring of
 * page-locked slots, while the device copies the slots that are ready:
 *
 *                     copy threads                  the caller's stream
 *   pageable memory <--------------> slot 0 .. 15 <---------------------> device memory
 *
 *   slot       a page-locked block, with an event that tells when the device is done with it
 *   ring       the slots, which all threads and devices share                       ring.c
 *   part       the rows, or the piece of one row, of a move that goes into a slot   pipeline.c
 *   job        the parts of one slot, for the CPU to copy                           copy_threads.c
 *
 * It knows no driver: a backend supplies the calls in `staging_backend`.
 */
#ifndef PLUGINS_SUPPORT_STAGING_STAGING_H
#define PLUGINS_SUPPORT_STAGING_STAGING_H

#include <gpubuf/strategy.h>

/* The ring and the copy threads have a lock each. Neither is held with any other, or for long. */
enum staging_lock_rank {
    RANK_STAGING
};

/*
 * Each gets the `self` given to staging_create(), and those that return a status word their
 * failure. The ones that take a queue run only inside staging_move() or staging_recover_slots(),
 * on the caller's thread.
 */
typedef struct staging_backend {
    /* Sets `pointer` and `cookie` of a block of GPUBUF_HOST. */
    gpubuf_status (*alloc_slot)(void *self, gpubuf_block *block);
    void (*free_slot)(void *self, const gpubuf_block *block);
    /* False once the memory of the slots is gone, though `device` itself may still work. */
    bool (*slots_are_usable)(void *self, int device);

    gpubuf_status (*event_create)(void *self, int device, gpubuf_event *out);
    void (*event_destroy)(void *self, int device, gpubuf_event event);
    gpubuf_status (*event_record)(void *self, gpubuf_queue queue, gpubuf_event event);
    gpubuf_status (*event_synchronize)(void *self, gpubuf_event event);
    /* Whether the work before the event has run or never will. It blocks only if `wait`. */
    bool (*event_has_ended)(void *self, int device, gpubuf_event event, bool wait);

    /* A number that no other stream has, of any thread or device. */
    gpubuf_status (*stream_id)(void *self, gpubuf_queue queue, uint64_t *out);
    gpubuf_status (*stream_synchronize)(void *self, gpubuf_queue queue);
    /* Queues moves in either direction. If no slot can be had, their host side is pageable. */
    gpubuf_status (*copy)(void *self, gpubuf_queue queue, const gpubuf_move *moves, size_t count);
} staging_backend;

typedef struct staging_ring staging_ring;

typedef enum staging_direction {
    STAGING_UP,  /* `from` is pageable */
    STAGING_DOWN /* `to` is pageable */
} staging_direction;

/* The plugin has the keys in options.h. Slots and threads are made when they are first needed. */
gpubuf_status staging_create(const gpubuf_services *services, const staging_backend *backend,
                             void *self, staging_ring **out);
void staging_destroy(staging_ring *ring);

/* The pageable memory is not touched after the call returns, whether it succeeds or fails. */
gpubuf_status staging_move(staging_ring *ring, gpubuf_queue queue, staging_direction direction,
                           const gpubuf_move *moves, size_t count);

/*
 * A slot whose event could not be recorded stays out of use, since nothing tells when its copy
 * ends. This records those of one stream with `record`, which is given the backend's `self`. Call
 * it when the stream takes events again, and before it is destroyed.
 */
typedef gpubuf_status staging_record(void *self, gpubuf_queue queue, gpubuf_event event);
void staging_recover_slots(staging_ring *ring, gpubuf_queue queue, staging_record *record);

/* Frees every slot that no thread has taken, after waiting for its copy. */
void staging_trim(staging_ring *ring);
void staging_stats(staging_ring *ring, gpubuf_stat_visitor *visit, void *user);

/* The same move as one row, if its rows touch on both sides. */
static inline gpubuf_move move_flattened(gpubuf_move move)
{
    if (move.rows > 1 && move.to_pitch == move.bytes && move.from_pitch == move.bytes) {
        move.bytes *= move.rows;
        move.rows = 1;
    }
    return move;
}

#endif
