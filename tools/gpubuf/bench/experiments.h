/* The experiments. Each adds its rows to the session. */
#ifndef TOOLS_GPUBUF_BENCH_EXPERIMENTS_H
#define TOOLS_GPUBUF_BENCH_EXPERIMENTS_H

#include "tools/gpubuf/bench/session.h"

typedef void bench_experiment(bench_session *session);

bench_experiment bench_traces, bench_churn, bench_action;

/* These need a GPU, and exist only in a build with CUDA. */
bench_experiment bench_dependency, bench_transfer, bench_pageable, bench_strided, bench_pipeline,
    bench_unified, bench_loops;

/* Whether --loop may name it. */
bool bench_has_loop(const char *name);

#endif
