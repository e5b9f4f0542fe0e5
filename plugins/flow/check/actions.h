/* The `check` flow's operations on actions. `self` is the checker. */
#ifndef PLUGINS_FLOW_CHECK_ACTIONS_H
#define PLUGINS_FLOW_CHECK_ACTIONS_H

#include "plugins/flow/check/findings.h"

gpubuf_status action_prepare(void *self, gpubuf_task *task);
gpubuf_status action_register(void *self, gpubuf_task *task);
gpubuf_status action_cancel(void *self, gpubuf_task *task);
gpubuf_status action_wait_till_ready(void *self, gpubuf_task *task);

/* Whether an open action of that place has an operand in the storage. */
bool action_is_open_on(checker *check, const gpubuf_storage *storage, int place);

/* Such a stream may have a collective's kernel, which waits for another thread's launch. */
bool action_is_open_on_stream(checker *check, const gpubuf_timeline *timeline);

/* Reports every action that is still open. */
void report_open_actions(checker *check, finding *first);

#endif
