/* Words that cross the link in some shape: by gpubuf, and by each way of doing it by hand. */
#ifndef BENCH_CROSSING_H
#define BENCH_CROSSING_H

#include "tools/gpubuf/bench/session.h"

typedef struct crossing_shape {
    size_t words, rows, stride; /* `rows` runs of `words`, `stride` apart */
    bool scattered;             /* each row starts somewhere in its stride; uploads only */
    bool pageable;
    bool down;
} crossing_shape;

/* Measures gpubuf and each valid method, in GB/s, and gives its rate over the best of theirs. */
double crossing_measure(bench_session *session, bench_row *row, crossing_shape shape);

#endif
