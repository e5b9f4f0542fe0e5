/*
 * When a buffer that has had to take windows on a device gets a whole copy again.
 *
 * It goes on taking windows while memory is short, since a whole copy would only be spilled. Now
 * and then an action tries whether one fits without spilling, and if so merges the windows into it.
 */
#ifndef PLUGINS_FLOW_ASYNC_WHOLE_AGAIN_H
#define PLUGINS_FLOW_ASYNC_WHOLE_AGAIN_H

#include "plugins/flow/async/async.h"

/* For a device copy that has joined its buffer, and for a window that is leaving. */
void whole_again_note_added(struct flow *flow, const struct copy *copy);
void whole_again_note_removed(const struct copy *window);

/* What did not fit at the old size may at the new. */
void whole_again_note_resized(const struct flow *flow, struct buffer *buffer);

/* Whether with `bytes` more, overlapping windows would take clearly more room than the whole. */
bool whole_again_is_smaller(const struct buffer *buffer, int device, size_t bytes);

/* For a task whose holds are taken, and not yet placed. It never spills, and never fails. */
void whole_again_try(struct flow *flow, const gpubuf_task *task);

#endif
