/*
 * Device shadows whose actions have ended. They are filled with NaNs and kept for a while: a kernel
 * that reads through an old pointer gets those, and one that writes changes them.
 */
#ifndef PLUGINS_FLOW_CHECK_DEVICE_QUARANTINE_H
#define PLUGINS_FLOW_CHECK_DEVICE_QUARANTINE_H

#include "plugins/flow/check/findings.h"
#include "plugins/flow/check/nans.h"
#include "plugins/flow/check/shadow.h"

/* Takes over a shadow, from the user of the stream that it was last used on. */
void device_quarantine_admit(checker *check, shadow *copy, const gpubuf_region *used,
                             const pointer_owner *owner);

/* Looks for writes in the latest shadows of the context's stream, and in one older one. Blocks. */
void device_quarantine_check_stream(checker *check, const gpubuf_lane *lane, finding *first);

/* Likewise for the latest shadow of each buffer that a host action is about to use. */
void device_quarantine_check_buffers(checker *check, const gpubuf_task *task, finding *first);

/* Likewise for every shadow. */
void device_quarantine_check_all(checker *check, finding *first);

/* Reports a shadow whose NaNs are among an action's results. */
void device_quarantine_trace(checker *check, const nans_seen *seen, finding *first);

enum {
    ANY_DEVICE = GPUBUF_DEFAULT_DEVICE /* in place of a device number */
};

/* Frees the oldest shadow of a device, or all of them. False if it has none. */
bool device_quarantine_free_oldest(checker *check, int device);
bool device_quarantine_free_all(checker *check, int device);

#endif
