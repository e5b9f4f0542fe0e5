/* Spilling: freeing device copies without losing a byte. */
#ifndef PLUGINS_FLOW_ASYNC_SPILL_H
#define PLUGINS_FLOW_ASYNC_SPILL_H

#include "plugins/flow/async/victim.h"

/*
 * After an allocation failed, with no buffer locked: spills the least recently used copy that
 * nothing holds. GPUBUF_OK means that allocating is worth another try. GPUBUF_ERROR_OUT_OF_MEMORY
 * with `exhausted` set comes with no text: see spill_refuse.
 */
gpubuf_status spill_one(struct flow *flow, struct context *context, int device,
                        struct shortage *shortage);

/*
 * With no buffer locked: if less than the headroom is free, because something else has taken it,
 * spills until it is free again. Whether it spilled anything.
 */
bool spill_for_headroom(struct flow *flow, struct context *context, int device);

/* Keeps the number of its windows bounded. */
gpubuf_status spill_excess_window(struct flow *flow, struct context *context,
                                  struct buffer *buffer);

/* The most that the device could ever hold. */
gpubuf_status spill_capacity(struct flow *flow, int device, size_t *out);

/* Words why `needed` bytes do not fit. */
gpubuf_status spill_refuse(struct flow *flow, int device, size_t needed,
                           const struct shortage *shortage);

/* The operations of gpubuf_flow. */
gpubuf_status async_make_room(void *self, gpubuf_lane *lane, size_t bytes);
gpubuf_status async_free_device(void *self, gpubuf_lane *lane, gpubuf_storage *storage,
                                const gpubuf_region *region, bool *freed);

#endif
