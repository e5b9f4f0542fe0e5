/* Where the benchmark's traces come from. */
#ifndef TOOLS_GPUBUF_BENCH_INPUTS_H
#define TOOLS_GPUBUF_BENCH_INPUTS_H

#include "tools/gpubuf/bench/session.h"
#include "tools/gpubuf/trace/trace.h"

typedef struct named_trace {
    char name[48];
    trace events;
} named_trace;

/* Reads the operands; with none, the installed samples; with none, or --quick, makes one up. */
void inputs_load(bench_session *session);
void inputs_free(bench_session *session);

#endif
