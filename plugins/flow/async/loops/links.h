/* Finds, for each use of a loop, the uses before and after it that concern the same copy. */
#ifndef PLUGINS_FLOW_ASYNC_LOOPS_LINKS_H
#define PLUGINS_FLOW_ASYNC_LOOPS_LINKS_H

#include "plugins/flow/async/loops/forecast.h"

/* Zeroes every decision, and fills in its three distances. False if malloc fails. */
bool link_uses(struct expected_use *loop, size_t length);

#endif
