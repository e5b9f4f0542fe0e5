/* Sends findings to the logger, and the first of a call to its caller. */
#ifndef PLUGINS_FLOW_CHECK_FINDINGS_H
#define PLUGINS_FLOW_CHECK_FINDINGS_H

#include "plugins/flow/check/checker.h"

enum {
    FINDING_BYTES = 512 /* two names and a sentence */
};

/* All zero is none. */
typedef struct finding {
    char text[FINDING_BYTES];
} finding;

/* Logs and counts a finding, and keeps it in `first` if that is empty. */
__attribute__((format(printf, 3, 4))) void report(checker *check, finding *first,
                                                  const char *format, ...);

/* GPUBUF_ERROR_CHECK with the finding as this thread's error, or GPUBUF_OK if there is none. */
gpubuf_status finding_status(const checker *check, const finding *first);

/* Reports that a pointer was used after its action ended. */
void report_stale_pointer(checker *check, finding *first, const pointer_owner *owner);

/* Reports host pointers that were used after their actions ended. See quarantine_find(). */
void report_stale_pointers(checker *check, finding *first, bool thorough);

#endif
