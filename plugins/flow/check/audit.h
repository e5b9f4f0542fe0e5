/* The `check` flow's operations on actions. `self` is the checker. */
#ifndef FLOW_CHECK_AUDIT_H
#define FLOW_CHECK_AUDIT_H

#include "plugins/flow/check/checker.h"

gpubuf_status audit_prepare(void *self, gpubuf_task *task);
gpubuf_status audit_register(void *self, gpubuf_task *task);
gpubuf_status audit_cancel(void *self, gpubuf_task *task);

/* Reports every action that is still open. */
void report_open_actions(checker *check, verdict *result);

#endif
