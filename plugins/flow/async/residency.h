/* Giving each hold of a task a copy: the whole buffer where that fits, or else a window. */
#ifndef ASYNC_RESIDENCY_H
#define ASYNC_RESIDENCY_H

#include "state.h"

/* Holds and places every access of the task, or fails and holds nothing. */
gpubuf_status residency_hold_and_place(struct flow *flow, gpubuf_task *task);

#endif
