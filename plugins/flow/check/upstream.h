/* Hands tasks to the upstream flow, once the checker's own state allows that. */
#ifndef PLUGINS_FLOW_CHECK_UPSTREAM_H
#define PLUGINS_FLOW_CHECK_UPSTREAM_H

#include "plugins/flow/check/checker.h"

/* `upload_first` has a flag for each access: bring its bytes though it is a GPUBUF_WRITE. */
gpubuf_status upstream_prepare(checker *check, gpubuf_task *task, const bool *upload_first);

/* Operations of the flow. `self` is the checker. */
gpubuf_status upstream_synchronize_to_host(void *self, gpubuf_task *task);
gpubuf_status upstream_synchronize_to_device(void *self, gpubuf_task *task);

#endif
