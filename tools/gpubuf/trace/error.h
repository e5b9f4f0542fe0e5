/* How the parts of the trace reader word a failure. */
#ifndef TOOLS_GPUBUF_TRACE_ERROR_H
#define TOOLS_GPUBUF_TRACE_ERROR_H

#include "tools/gpubuf/trace/trace.h"

/* Words a failure and returns false. `row` is left out if it is 0. */
bool trace_fail(trace_error *error, uint32_t row, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

static inline bool trace_has_failed(const trace_error *error)
{
    return error->text[0] != '\0';
}

#endif
