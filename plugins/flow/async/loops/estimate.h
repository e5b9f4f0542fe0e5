/* Estimates how long a pass takes under a schedule, so that schedules can be compared. */
#ifndef PLUGINS_FLOW_ASYNC_LOOPS_ESTIMATE_H
#define PLUGINS_FLOW_ASYNC_LOOPS_ESTIMATE_H

#include "plugins/flow/async/loops/forecast.h"

/*
 * Less is better, and the unit means nothing. `least_bytes` is what a pass must spill
 * whatever the schedule. `scratch` has room for `length` values.
 */
double estimate_pass(const struct expected_use *loop, size_t length, size_t least_bytes,
                     double *scratch);

#endif
