/* Checks that live blocks do not overlap. */
#include "tools/gpubuf/bench/overlap.h"

#include "tools/gpubuf/bench/session.h"

#include <stdlib.h>

static int compare_starts(const void *left, const void *right)
{
    const uintptr_t a = (uintptr_t)((const live_block *)left)->pointer;
    const uintptr_t b = (uintptr_t)((const live_block *)right)->pointer;
    return (a > b) - (a < b);
}

void verify_no_overlap(const live_block *blocks, size_t count)
{
    live_block *live = bench_calloc(count, sizeof(*live));
    size_t live_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (blocks[i].pointer) {
            live[live_count++] = blocks[i];
        }
    }
    qsort(live, live_count, sizeof(*live), compare_starts);
    uintptr_t end = 0;
    for (size_t i = 0; i < live_count; i++) {
        const uintptr_t start = (uintptr_t)live[i].pointer;
        bench_verify(start % GPUBUF_ALIGNMENT == 0, "a block is misaligned");
        bench_verify(start >= end, "two live blocks overlap");
        end = start + live[i].bytes;
    }
    free(live);
}
