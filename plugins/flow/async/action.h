/* The operations of gpubuf_flow that take a task. */
#ifndef PLUGINS_FLOW_ASYNC_ACTION_H
#define PLUGINS_FLOW_ASYNC_ACTION_H

#include <gpubuf/flow.h>

gpubuf_status async_prepare_action(void *self, gpubuf_task *task);
gpubuf_status async_register_action(void *self, gpubuf_task *task);
gpubuf_status async_cancel_action(void *self, gpubuf_task *task);
gpubuf_status async_wait_till_ready(void *self, gpubuf_task *task);
gpubuf_status async_synchronize(void *self, gpubuf_task *task);
gpubuf_status async_discard(void *self, gpubuf_task *task);

#endif
