/* Choosing, for one task's holds on one buffer, among the copies that there are. Pure. */
#ifndef PLUGINS_FLOW_ASYNC_WINDOWS_H
#define PLUGINS_FLOW_ASYNC_WINDOWS_H

#include "plugins/flow/async/async.h"

/* Sets each hold's `window`. Holds that overlap get the same one, so that they alias. */
void windows_group(struct buffer *buffer, const gpubuf_task *task);

/*
 * A copy at `place` that serves the task's holds with this window, or NULL. With `tight`, one that
 * is larger counts only if it could not be spilled anyway.
 */
struct copy *windows_find(const struct buffer *buffer, const gpubuf_task *task, int place,
                          const gpubuf_region *window, bool tight);

/* Gives the copy to the task's holds that have none: those with this window, or all for NULL. */
void windows_assign(struct buffer *buffer, const gpubuf_task *task, const gpubuf_region *window,
                    struct copy *copy);

/* Whether a nested hold overlaps one of the same task in another copy, so they cannot alias. */
bool windows_split_alias(const struct buffer *buffer, const gpubuf_task *task);

#endif
