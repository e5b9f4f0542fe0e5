/* Spilling: freeing device copies without losing a byte. victim.c chooses them. */
#ifndef PLUGINS_FLOW_ASYNC_SPILL_H
#define PLUGINS_FLOW_ASYNC_SPILL_H

#include "plugins/flow/async/async.h"

/* What one call of spill_one did. */
struct spill_result {
    bool try_again;   /* it spilled a copy, or gave up the headroom */
    size_t bytes;     /* of that copy */
    bool met_capture; /* more could go once a graph capture has ended */
};

/*
 * After an allocation has failed, with no lock held: spills one victim, if there is any. `progress`
 * starts with only `wanted` set, and lasts for as long as that allocation is tried.
 */
gpubuf_status spill_one(struct flow *flow, struct context *context, int device,
                        struct spill_progress *progress, struct spill_result *out);

/*
 * With no lock held: if less than the headroom is free, because something else has taken it,
 * spills until it is free again. Whether it spilled anything.
 */
bool spill_for_headroom(struct flow *flow, struct context *context, int device);

/* With no lock held: spills every copy that may go, and has the pool give its memory back. */
void spill_everything(struct flow *flow, struct context *context, int device);

/* spill_one for a guess, which spills only what the loop can do without. Whether it spilled any. */
bool spill_for_guess(struct flow *flow, struct context *context, int device);

/* Queues the download of the bytes that only this copy has. Sets `is_clean` if there were none. */
gpubuf_status spill_save_unlocking(struct flow *flow, struct context *context, struct copy *copy,
                                   bool *is_clean);

/* Spills a copy that has no obstacle, unless another thread starts to use it meanwhile. */
gpubuf_status spill_copy_unlocking(struct flow *flow, struct context *context, struct copy *copy);

/* After a window has been made: bounds the idle ones that overlap it, and the tiny ones. */
gpubuf_status spill_excess_window_unlocking(struct flow *flow, struct context *context,
                                            const struct copy *made);

/* The operation of gpubuf_flow. */
gpubuf_status async_free_device(void *self, gpubuf_lane *lane, gpubuf_storage *storage,
                                const gpubuf_region *region, bool *freed);

#endif
