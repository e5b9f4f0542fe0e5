/* This thread's last error, and the names of the statuses. */
#include "core/src/base/error.h"

#include "common/compiler.h"
#include "core/src/base/text.h"

#include <gpubuf/runtime.h>
#include <string.h>

static _Thread_local char last_error[ERROR_BYTES];

gpubuf_status fail(gpubuf_status status, const char *format, ...)
{
    char text[ERROR_BYTES];
    va_list arguments;
    va_start(arguments, format);
    format_to_fit(text, sizeof text, format, arguments);
    va_end(arguments);
    memcpy(last_error, text, strlen(text) + 1);
    return status;
}

void error_save(struct saved_error *out)
{
    memcpy(out->text, last_error, strlen(last_error) + 1);
}

gpubuf_status error_restore(gpubuf_status status, const struct saved_error *saved)
{
    memcpy(last_error, saved->text, strlen(saved->text) + 1);
    return status;
}

const char *gpubuf_last_error(void)
{
    return last_error;
}

gpubuf_status gpubuf_set_last_error(gpubuf_status status, const char *message)
{
    return fail(status, "%s", message ? message : "");
}

const char *gpubuf_status_name(gpubuf_status status)
{
#define NAMED(value) [value] = #value
    static const char *const names[] = {
        NAMED(GPUBUF_OK),
        NAMED(GPUBUF_ERROR_INVALID),
        NAMED(GPUBUF_ERROR_RANGE),
        NAMED(GPUBUF_ERROR_OUT_OF_MEMORY),
        NAMED(GPUBUF_ERROR_SYSTEM),
        NAMED(GPUBUF_ERROR_BUSY),
        NAMED(GPUBUF_ERROR_CONFIG),
        NAMED(GPUBUF_ERROR_PLUGIN),
        NAMED(GPUBUF_ERROR_NO_DEVICE),
        NAMED(GPUBUF_ERROR_DRIVER),
        NAMED(GPUBUF_ERROR_DEVICE_FAULT),
        NAMED(GPUBUF_ERROR_UNSUPPORTED),
        NAMED(GPUBUF_ERROR_CAPTURING),
        NAMED(GPUBUF_ERROR_FORKED),
        NAMED(GPUBUF_ERROR_CHECK),
    };
#undef NAMED
    return (size_t)status < COUNT_OF(names) ? names[status] : "an unknown gpubuf_status";
}
