/* One upload or download of 32-bit words in some shape: by gpubuf, and by each method by hand. */
#ifndef TOOLS_GPUBUF_BENCH_TRANSFER_METHODS_H
#define TOOLS_GPUBUF_BENCH_TRANSFER_METHODS_H

#include "tools/gpubuf/bench/session.h"

typedef struct transfer_shape {
    size_t words, rows, stride; /* `rows` runs of `words`, `stride` apart */
    bool scattered;             /* each row starts somewhere in its stride; uploads only */
    bool pageable;
    bool down;
} transfer_shape;

/* Measures gpubuf and each valid method, in GB/s, and gives its rate over the best of theirs. */
double transfer_measure(bench_session *session, bench_row *row, transfer_shape shape);

#endif
