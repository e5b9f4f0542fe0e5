/* Prints a session's rows. */
#ifndef TOOLS_GPUBUF_BENCH_REPORT_H
#define TOOLS_GPUBUF_BENCH_REPORT_H

#include "tools/gpubuf/bench/session.h"

/* Each returns the exit status. */
int report_text(const bench_session *session);
int report_json(const bench_session *session);

#endif
