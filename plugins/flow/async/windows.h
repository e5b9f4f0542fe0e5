/*
 * Choosing among the copies that there are, for one task's holds on one buffer.
 *
 * Overlapping operands of an action must alias, so holds that overlap form a group, and a group
 * gets one copy. The first hold of a group stands for it, and has the smallest window that would
 * do.
 */
#ifndef PLUGINS_FLOW_ASYNC_WINDOWS_H
#define PLUGINS_FLOW_ASYNC_WINDOWS_H

#include "plugins/flow/async/async.h"

/* Groups the holds that follow `first_on_buffer`, unless that has been done. */
void windows_group(struct hold *first_on_buffer);

/* Whether a copy of that shape would contain each hold, with its rows and planes evenly spaced. */
bool windows_would_serve(const struct box *window, const struct hold *group);

/* Whether some hold of the group has no copy yet. */
bool windows_group_lacks_copy(const struct hold *group);

/*
 * The best copy at `place` that serves the group, or NULL. With `tight`, one that is larger than
 * the group's window counts only if it could not be spilled anyway.
 */
struct copy *windows_find(const struct hold *group, int place, bool tight);

/* Whether a nested hold overlaps one of its group in another copy, so that they cannot alias. */
bool windows_group_is_split(const struct hold *group);

#endif
