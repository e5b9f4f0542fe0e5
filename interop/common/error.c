/* Wording a failure as this thread's last error. */
#include "interop/common/error.h"

#include <gpubuf/runtime.h>

#include <stdarg.h>
#include <stdio.h>

enum {
    MESSAGE_BYTES = 512
};

gpubuf_status fail(gpubuf_status status, const char *format, ...)
{
    char message[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    return gpubuf_set_last_error(status, message);
}
