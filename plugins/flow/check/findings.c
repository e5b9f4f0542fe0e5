/* Words, logs and counts findings. */
#include "plugins/flow/check/findings.h"

#include "plugins/flow/check/quarantine.h"

#include <stdarg.h>

void report(checker *check, finding *first, const char *format, ...)
{
    finding found;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(found.text, sizeof found.text, format, arguments);
    va_end(arguments);

    atomic_fetch_add(&check->findings, 1);
    check->services->log(check->services, GPUBUF_LOG_ERROR, "%s", found.text);
    if (!first->text[0]) {
        *first = found;
    }
}

gpubuf_status finding_status(const checker *check, const finding *first)
{
    return first->text[0] ? check->services->fail(GPUBUF_ERROR_CHECK, "%s", first->text)
                          : GPUBUF_OK;
}

void report_stale_pointer(checker *check, finding *first, const pointer_owner *owner)
{
    report(check, first,
           "a pointer to %s was used after %s had ended; prepare another action, or keep the "
           "address with gpubuf_buffer_fix()",
           owner->buffer.text, owner->action.text);
}

void report_stale_pointers(checker *check, finding *first, bool thorough)
{
    pointer_owner owner;
    while (quarantine_find(check->quarantine, thorough, &owner)) {
        report_stale_pointer(check, first, &owner);
    }
}
