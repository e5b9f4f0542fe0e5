/* Prints a session's rows. */
#ifndef BENCH_REPORT_H
#define BENCH_REPORT_H

#include "tools/gpubuf/bench/session.h"

/* `gpu_name` is NULL on the CPU. Each returns the exit status. */
int report_text(const bench_session *session, const char *gpu_name);
int report_json(const bench_session *session, const char *gpu_name);

#endif
