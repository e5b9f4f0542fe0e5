/*
 * Orphans: actions that were open when their thread ended. Another thread may yet end them, but
 * nothing says that one will, so whatever would wait for them is refused as busy.
 */
#ifndef PLUGINS_FLOW_ASYNC_ORPHANS_H
#define PLUGINS_FLOW_ASYNC_ORPHANS_H

#include "plugins/flow/async/async.h"

/* A prepare that sleeps until one hold ends, or any action becomes an orphan. */
struct hold_sleeper {
    struct sleeper sleeper;
    struct buffer *buffer;
    LIST_ENTRY(hold_sleeper) link; /* in the flow's `hold_sleepers` */
};

bool hold_is_orphaned(const struct flow *flow, const struct hold *hold);

/*
 * Under the buffer's lock. hold_sleeper_sleep must follow, once that is dropped. `orphanings` is
 * the flow's count from before the caller looked for orphans in its way.
 */
void hold_sleeper_add(struct flow *flow, struct hold_sleeper *self, struct hold *blocker,
                      uint64_t orphanings);
void hold_sleeper_sleep(struct flow *flow, struct hold_sleeper *self);

/* The bytes of the device's set-aside copies that orphans keep from being spilled. */
size_t orphans_bytes_held(const struct flow *flow, struct device *device);

/* The operation of gpubuf_flow. */
void async_lane_orphaned(void *self);

#endif
