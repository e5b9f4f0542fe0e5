/* The operations of gpubuf_flow on a context. */
#ifndef PLUGINS_FLOW_ASYNC_CONTEXT_H
#define PLUGINS_FLOW_ASYNC_CONTEXT_H

#include "plugins/flow/async/async.h"

gpubuf_status async_attach_context(void *self, gpubuf_lane *lane);
void async_detach_context(void *self, gpubuf_lane *lane);

#endif
