/* Words why a trace is refused. */
#include "tools/gpubuf/trace/error.h"

#include <stdarg.h>
#include <stdio.h>

bool trace_fail(trace_error *error, uint32_t row, const char *format, ...)
{
    const int used = row ? snprintf(error->text, sizeof error->text, "row %u: ", row) : 0;
    va_list values;
    va_start(values, format);
    vsnprintf(error->text + used, sizeof error->text - (size_t)used, format, values);
    va_end(values);
    /* The message quotes the file, which must not be able to steer a terminal. */
    for (char *at = error->text; *at; at++) {
        *at = (char)(*at >= ' ' && *at <= '~' ? *at : '?');
    }
    return false;
}
