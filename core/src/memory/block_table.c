/* The tables of live blocks: everything but adding and finding in one. */
#include "core/src/memory/block_table.h"

#include "core/src/order/timeline.h"

#include <stdlib.h>
#include <string.h>

enum {
    /* 128 buckets, or 1 KiB: a context that allocates little should cost little. */
    FIRST_SHIFT = 64 - 7,
    /* At most half full, so that a free nearly always finds its block first in the chain. */
    BUCKETS_PER_BLOCK = 2
};

static size_t bucket_count(unsigned shift)
{
    return (size_t)1 << (64 - shift);
}

static struct block_table *create(int device_count)
{
    const size_t totals_bytes = ((size_t)device_count + 1) * sizeof(struct block_total);
    struct block_table *const table =
        aligned_alloc(CACHE_LINE, sizeof *table + (totals_bytes / CACHE_LINE + 1) * CACHE_LINE);
    struct live_block **const buckets =
        calloc(bucket_count(FIRST_SHIFT), sizeof(struct live_block *));
    if (!table || !buckets) {
        free(table);
        free(buckets);
        return NULL;
    }
    *table = (struct block_table){.shift = FIRST_SHIFT,
                                  .buckets = buckets,
                                  .capacity = bucket_count(FIRST_SHIFT) / BUCKETS_PER_BLOCK};
    memset(table->totals, 0, totals_bytes);
    return table;
}

struct block_table *block_tables_take(struct block_tables *tables, int device_count)
{
    word_lock_take(&tables->lock);
    struct block_table *table = tables->unused;
    if (table) {
        tables->unused = table->next_unused;
    } else if ((table = create(device_count))) {
        table->index = tables->count++;
        table->next = tables->all;
        tables->all = table;
    }
    word_lock_drop(&tables->lock);
    return table;
}

void block_tables_give_back(struct block_tables *tables, struct block_table *table)
{
    word_lock_take(&tables->lock);
    table->next_unused = tables->unused;
    tables->unused = table;
    word_lock_drop(&tables->lock);
}

void block_table_grow(struct block_table *table)
{
    assert_locked(&table->lock);
    const size_t old_count = bucket_count(table->shift);
    struct live_block **const old = table->buckets;
    struct live_block **const buckets = calloc(2 * old_count, sizeof(struct live_block *));
    if (!buckets) {
        return;
    }
    table->buckets = buckets;
    table->shift--;
    table->capacity *= 2;
    for (size_t i = 0; i < old_count; i++) {
        while (old[i]) {
            struct live_block *const live = old[i];
            struct live_block **const bucket = block_table_bucket(table, live->address);
            old[i] = live->next;
            live->next = *bucket;
            *bucket = live;
        }
    }
    free(old);
}

struct live_block *block_tables_find(struct block_tables *tables, const void *address, bool remove,
                                     struct block_table **hint)
{
    struct live_block *live = *hint ? block_table_find(*hint, address, remove) : NULL;
    for (struct block_table *table = tables->all; table && !live; table = table->next) {
        live = block_table_find(table, address, remove);
        *hint = table;
    }
    return live;
}

struct block_total block_tables_total(struct block_tables *tables, int place)
{
    struct block_total total = {0, 0};
    for (struct block_table *table = tables->all; table; table = table->next) {
        word_lock_take(&table->lock);
        total.blocks += block_table_total(table, place)->blocks;
        total.bytes += block_table_total(table, place)->bytes;
        word_lock_drop(&table->lock);
    }
    return total;
}

struct block_total block_tables_close(struct block_tables *tables,
                                      const gpubuf_strategy_stack *strategy)
{
    struct block_total leaked = {0, 0};
    while (tables->all) {
        struct block_table *const table = tables->all;
        tables->all = table->next;
        for (size_t i = 0; i < bucket_count(table->shift); i++) {
            while (table->buckets[i]) {
                struct live_block *const live = table->buckets[i];
                const gpubuf_fence fence = timeline_mark(live->timeline);
                table->buckets[i] = live->next;
                leaked.blocks++;
                leaked.bytes += live->block.bytes;
                GPUBUF_STRATEGY_CALL(strategy, free, &live->block, table->index, &fence,
                                     fence.timeline != NULL);
                free(live);
            }
        }
        free(table->buckets);
        free(table);
    }
    return leaked;
}
