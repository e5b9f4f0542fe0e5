/* Whether a prepare would go ahead at once. */
#ifndef PLUGINS_FLOW_ASYNC_READINESS_H
#define PLUGINS_FLOW_ASYNC_READINESS_H

#include "plugins/flow/async/async.h"

/* The operation of gpubuf_flow. */
gpubuf_status async_is_ready(void *self, gpubuf_task *task, bool *out);

#endif
