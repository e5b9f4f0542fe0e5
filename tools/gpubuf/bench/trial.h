/* One allocator's replay of one trace, from a cold start. */
#ifndef BENCH_TRIAL_H
#define BENCH_TRIAL_H

#include "tools/gpubuf/bench/allocators.h"
#include "tools/gpubuf/trace/trace.h"

typedef struct trial_result {
    bool completed;          /* false: memory ran out, and the rest is unset */
    double cold_ns, warm_ns; /* for each operation, in the first pass and the last */
    double reserved;         /* the peak over the trace's peak of live bytes; zero if unknown */
} trial_result;

/* Three passes: the first and the last are timed, and the one between is verified. */
trial_result trial_run(const bench_session *session, const bench_allocator *allocator,
                       const trace *played, size_t limit);

#endif
