/* The check on an allocator's results. */
#ifndef BENCH_EXTENTS_H
#define BENCH_EXTENTS_H

#include <stddef.h>

typedef struct bench_extent {
    void *pointer; /* NULL: not live */
    size_t bytes;
} bench_extent;

/* Ends the command unless the live blocks are aligned and share no byte. */
void extents_verify(const bench_extent *blocks, size_t count);

#endif
