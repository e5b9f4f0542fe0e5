/* Making and growing the table of live blocks. */
#include "interop/hooks/table.h"

#include <stdlib.h>

enum {
    FIRST_SHIFT = 64 - 10, /* 8 KiB of buckets */
    /* At most half full, so that a free nearly always finds its block first in the chain. */
    BUCKETS_PER_BLOCK = 2
};

static size_t bucket_count(unsigned shift)
{
    return (size_t)1 << (64 - shift);
}

gpubuf_status table_start(void)
{
    hooks.shift = FIRST_SHIFT;
    hooks.room = (ptrdiff_t)(bucket_count(FIRST_SHIFT) / BUCKETS_PER_BLOCK);
    hooks.buckets = calloc(bucket_count(FIRST_SHIFT), sizeof(struct block *));
    return hooks.buckets ? GPUBUF_OK : fail_malloc();
}

void table_grow_and_drop_lock(void)
{
    const size_t old_count = bucket_count(hooks.shift);
    struct block **const old = hooks.buckets;
    struct block **const buckets = calloc(2 * old_count, sizeof(struct block *));
    if (buckets) {
        hooks.buckets = buckets;
        hooks.shift--;
        hooks.room += (ptrdiff_t)(old_count / BUCKETS_PER_BLOCK);
        for (size_t i = 0; i < old_count; i++) {
            while (old[i]) {
                struct block *const moved = old[i];
                struct block **const bucket = table_bucket(moved->pointer);
                old[i] = moved->next;
                moved->next = *bucket;
                *bucket = moved;
            }
        }
        free(old);
    }
    word_lock_drop(&hooks.lock);
}
