/* Comparing what an action did with what it declared. */
#ifndef PLUGINS_FLOW_CHECK_COMPARE_H
#define PLUGINS_FLOW_CHECK_COMPARE_H

#include "plugins/flow/check/watch.h"

/* Reports changes to a fetched claim's zone that no open action has declared. Each only once. */
void compare_with_expected(const claim *operand, const name *action, finding *result);

/* Reports a fetched GPUBUF_WRITE claim that still holds poison. */
void compare_with_poison(const claim *operand, const name *action, finding *result);

#endif
