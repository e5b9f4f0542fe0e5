/* Giving each hold of a task a copy: the whole buffer where that fits, or else a window. */
#ifndef PLUGINS_FLOW_ASYNC_PLACEMENT_H
#define PLUGINS_FLOW_ASYNC_PLACEMENT_H

#include "plugins/flow/async/async.h"

/* Holds and places every access of the task, or fails and holds nothing. */
gpubuf_status placement_hold_and_place(struct flow *flow, gpubuf_task *task);

#endif
