/* Reports a failed check and aborts. */
#include "tests/support/require.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void fail_at(const char *file, int line, const char *format, ...)
{
    char cause[2048];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    (void)fprintf(stderr, "%s:%d: FAILED: %s\n", file, line, cause);
    abort();
}

void require_status_at(const char *file, int line, const char *call, gpubuf_status status,
                       gpubuf_status expected)
{
    if (status != expected) {
        fail_at(file, line, "%s gave %s, not %s: %s", call, gpubuf_status_name(status),
                gpubuf_status_name(expected), status == GPUBUF_OK ? "" : gpubuf_last_error());
    }
}
