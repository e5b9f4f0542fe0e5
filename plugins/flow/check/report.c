/* Sends findings to the logger and to the caller. */
#include "plugins/flow/check/checker.h"

#include <stdarg.h>

void report(checker *check, verdict *result, const char *format, ...)
{
    verdict finding;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(finding.text, sizeof finding.text, format, arguments);
    va_end(arguments);

    atomic_fetch_add(&check->findings, 1);
    check->services->log(check->services, GPUBUF_LOG_ERROR, "%s", finding.text);
    if (!result->text[0]) {
        *result = finding;
    }
}

gpubuf_status verdict_status(const checker *check, const verdict *result)
{
    return result->text[0] ? check->services->fail(GPUBUF_ERROR_CHECK, "%s", result->text)
                           : GPUBUF_OK;
}

void report_stale_pointers(checker *check, verdict *result, bool thorough)
{
    culprit user;
    while (quarantine_find(&check->ward, thorough, &user)) {
        report(check, result,
               "a pointer to %s was used after %s had ended; prepare another action, or keep the "
               "address with gpubuf_buffer_fix()",
               user.buffer.text, user.action.text);
    }
}
