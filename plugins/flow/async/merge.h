/* Moving a buffer's idle windows into a copy that contains them, and freeing them. */
#ifndef PLUGINS_FLOW_ASYNC_MERGE_H
#define PLUGINS_FLOW_ASYNC_MERGE_H

#include "plugins/flow/async/async.h"

/*
 * For a device copy. It leaves a window that is in use, or that the context would have to wait
 * for, and any whose bytes it fails to move; so nothing is lost, and it has no failure to report.
 */
void merge_windows_unlocking(struct flow *flow, struct context *context, struct copy *into);

#endif
