/* Compares what an action did, once it has been fetched, with what it declared. */
#ifndef PLUGINS_FLOW_CHECK_COMPARE_H
#define PLUGINS_FLOW_CHECK_COMPARE_H

#include "plugins/flow/check/findings.h"
#include "plugins/flow/check/operand.h"

/* Reports the first watched byte that has changed though no open action may write it. */
void compare_with_expected(const declaration *declared, bool is_cancelled, const name *action,
                           finding *first);

/* Reports a GPUBUF_WRITE operand that still holds poison. */
void compare_with_poison(const checked_operand *operand, const name *action, finding *first);

#endif
