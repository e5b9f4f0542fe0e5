/* What the link can do, which a loop's bound is reckoned from. */
#ifndef TOOLS_GPUBUF_BENCH_LOOPS_LINK_H
#define TOOLS_GPUBUF_BENCH_LOOPS_LINK_H

#include "tools/gpubuf/bench/loops/program.h"

/* Bytes a second. `both` counts the two directions together, while both are busy. */
typedef struct link_rates {
    double up, down, both;
} link_rates;

/* Times copies of `bytes`: the driver's own, or gpubuf's staged ones for pageable memory. */
link_rates link_measure(const bench_session *session, loop_memory memory, size_t bytes);

/* The least time in which the link could move that. */
double link_seconds(link_rates rates, loop_traffic traffic);

#endif
