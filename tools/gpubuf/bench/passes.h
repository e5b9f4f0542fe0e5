/* One allocator's replay of one trace, from a cold start. */
#ifndef TOOLS_GPUBUF_BENCH_PASSES_H
#define TOOLS_GPUBUF_BENCH_PASSES_H

#include "tools/gpubuf/bench/allocators.h"
#include "tools/gpubuf/trace/trace.h"

typedef struct passes_result {
    bool completed;          /* false: memory ran out, and the rest is unset */
    double cold_ns, warm_ns; /* for each operation, in the first pass and the last */
    double reserved;         /* the peak over the trace's peak of live bytes; zero if unknown */
} passes_result;

/* Three passes: the first and the last are timed, and the one between is verified. */
passes_result passes_run(const bench_session *session, const bench_allocator *allocator,
                         const trace *played, size_t limit);

#endif
