/* The check on an allocator's results. */
#ifndef TOOLS_GPUBUF_BENCH_OVERLAP_H
#define TOOLS_GPUBUF_BENCH_OVERLAP_H

#include <stddef.h>

typedef struct live_block {
    void *pointer; /* NULL: not live */
    size_t bytes;
} live_block;

/* Ends the command unless the live blocks are aligned and share no byte. */
void verify_no_overlap(const live_block *blocks, size_t count);

#endif
