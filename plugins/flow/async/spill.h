/* Spilling: freeing device copies without losing a byte. */
#ifndef ASYNC_SPILL_H
#define ASYNC_SPILL_H

#include "state.h"

/* What was in the way when nothing could be spilled. */
struct shortage {
    const gpubuf_task *task; /* in: whose own holds do not count; may be NULL */
    bool exhausted;
    size_t fixed_bytes, held_bytes;
    size_t captured_bytes; /* whose work is on a stream that is being captured */
    uint64_t search;       /* the device's `searches` when this one began */
};

/*
 * After an allocation failed, with no buffer locked: spills the least recently used copy that
 * nothing holds. GPUBUF_OK means that allocating is worth another try. GPUBUF_ERROR_OUT_OF_MEMORY
 * with `exhausted` set comes with no text: see spill_refuse.
 */
gpubuf_status spill_one(struct flow *flow, struct lane *lane, int device,
                        struct shortage *shortage);

/*
 * With no buffer locked: if less than the headroom is free, because something else has taken it,
 * spills until it is free again. Whether it spilled anything.
 */
bool spill_for_headroom(struct flow *flow, struct lane *lane, int device);

/* With the buffer's lock held: keeps the number of its windows bounded. */
gpubuf_status spill_excess_window(struct flow *flow, struct lane *lane, struct tracked *buffer);

/* The most that the device could ever hold. */
gpubuf_status spill_capacity(struct flow *flow, int device, size_t *out);

/* Words why `needed` bytes do not fit. */
gpubuf_status spill_refuse(struct flow *flow, int device, size_t needed,
                           const struct shortage *shortage);

/* The operations of gpubuf_flow. */
gpubuf_status async_make_room(void *self, gpubuf_lane *shown, size_t bytes);
gpubuf_status async_free_device(void *self, gpubuf_lane *shown, gpubuf_storage *storage,
                                const gpubuf_region *region, bool *freed);

#endif
