/* Refuses to wrap memory that a live buffer wraps already: the two would not see each other. */
#ifndef PLUGINS_FLOW_CHECK_WRAPPED_H
#define PLUGINS_FLOW_CHECK_WRAPPED_H

#include "plugins/flow/check/checker.h"

/*
 * Notes that the buffer is about to wrap `memory`. GPUBUF_ERROR_CHECK if that overlaps another
 * buffer's, unless both are read-only. `*out` is for wrapped_forget().
 */
gpubuf_status wrapped_note(checker *check, const buffer_record *buffer,
                           const gpubuf_wrapped *memory, struct wrapped_range **out);

/* NULL is allowed. */
void wrapped_forget(checker *check, struct wrapped_range *range);

#endif
