/* Sends findings to the logger and to the caller. */
#include "plugins/flow/check/checker.h"

#include <stdarg.h>

void report(checker *check, finding *result, const char *format, ...)
{
    finding found;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(found.text, sizeof found.text, format, arguments);
    va_end(arguments);

    atomic_fetch_add(&check->findings, 1);
    check->services->log(check->services, GPUBUF_LOG_ERROR, "%s", found.text);
    if (!result->text[0]) {
        *result = found;
    }
}

gpubuf_status finding_status(const checker *check, const finding *result)
{
    return result->text[0] ? check->services->fail(GPUBUF_ERROR_CHECK, "%s", result->text)
                           : GPUBUF_OK;
}

void report_stale_pointers(checker *check, finding *result, bool thorough)
{
    pointer_owner user;
    while (quarantine_find(&check->quarantine, thorough, &user)) {
        report(check, result,
               "a pointer to %s was used after %s had ended; prepare another action, or keep the "
               "address with gpubuf_buffer_fix()",
               user.buffer.text, user.action.text);
    }
}
