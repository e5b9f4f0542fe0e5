/* Pageable memory for a loop to wrap: anonymous, or a mapped file. */
#ifndef TOOLS_GPUBUF_BENCH_LOOPS_HOST_MEMORY_H
#define TOOLS_GPUBUF_BENCH_LOOPS_HOST_MEMORY_H

#include "tools/gpubuf/bench/loops/program.h"

/* The caller unmaps it. A file is made in $TMPDIR, has no name, and is in the page cache. */
char *host_memory_map(loop_memory kind, size_t bytes);

#endif
