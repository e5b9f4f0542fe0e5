/* How much a device can hold, making room for gpubuf_malloc, and saying why there is none. */
#ifndef PLUGINS_FLOW_ASYNC_ROOM_H
#define PLUGINS_FLOW_ASYNC_ROOM_H

#include "plugins/flow/async/memory_queue.h"

/* The most that the device could ever hold. */
gpubuf_status room_capacity(struct flow *flow, int device, size_t *out);

/* What its blocks leave of that. Zero if the driver will not say. It looks at every context. */
size_t room_for_copies(struct flow *flow, int device);

/* Whether `needed` bytes could fit if every buffer were spilled. If not, none should be. */
bool room_is_possible(const struct flow *flow, const struct shortage *shortage);

/* Words the failure. The thread's last error must still be the strategy's, if it was asked. */
gpubuf_status room_refuse(struct flow *flow, struct context *context,
                          const struct shortage *shortage);

/* The operation of gpubuf_flow. */
gpubuf_status async_make_room(void *self, gpubuf_lane *lane, size_t bytes);

#endif
