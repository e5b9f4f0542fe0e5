/* Comparing what an action did with what it declared. */
#ifndef FLOW_CHECK_JUDGE_H
#define FLOW_CHECK_JUDGE_H

#include "plugins/flow/check/watch.h"

/* Reports changes to a fetched claim's zone that no open action has declared. Each only once. */
void judge_changes(const claim *entry, const name *action, verdict *result);

/* Reports a fetched GPUBUF_WRITE claim that still holds poison. */
void judge_overwrite(const claim *entry, const name *action, verdict *result);

#endif
