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

/* Reports a buffer whose guards were read, going by the NaNs in the action's results. */
void compare_with_mark(const declaration *declared, const nans_seen *seen, const name *action,
                       finding *first);

/* Reports an output on the CPU that was written in the wrapped memory, and not in its shadow. */
void compare_with_wrapped(const checked_operand *operand, const name *action, finding *first);

#endif
