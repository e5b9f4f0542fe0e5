/* The first two steps of a prepare, holding and placing, with the waits that they may need. */
#ifndef PLUGINS_FLOW_ASYNC_ADMISSION_H
#define PLUGINS_FLOW_ASYNC_ADMISSION_H

#include "plugins/flow/async/async.h"

/* Holds every access of the task and gives it a copy, or fails and holds nothing. */
gpubuf_status admit(struct flow *flow, gpubuf_task *task);

#endif
