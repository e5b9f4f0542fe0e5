/* The tables of live blocks: everything but adding and finding in one. */
#include "core/src/memory/block_table.h"

#include "core/src/base/checks.h"
#include "core/src/order/timeline.h"

#include <stdlib.h>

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

gpubuf_status block_tables_start(struct block_tables *tables, int device_count)
{
    const size_t places = (size_t)device_count + 1;
    tables->usage = malloc(places * sizeof *tables->usage);
    if (!tables->usage) {
        return fail_malloc("a runtime");
    }
    for (size_t i = 0; i < places; i++) {
        tables->usage[i] = usage_make();
    }
    tables->places = places;
    return GPUBUF_OK;
}

static struct block_table *create(const struct block_tables *tables)
{
    const size_t counts_bytes = tables->places * sizeof(struct place_count);
    struct block_table *const table =
        aligned_alloc(CACHE_LINE, sizeof *table + (counts_bytes / CACHE_LINE + 1) * CACHE_LINE);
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
    for (size_t i = 0; i < tables->places; i++) {
        table->counts[i] =
            (struct place_count){0, usage_share_make(&tables->usage[i], &table->lock)};
    }
    return table;
}

struct block_table *block_tables_take(struct block_tables *tables)
{
    word_lock_take(&tables->lock);
    struct block_table *table = tables->unused;
    if (table) {
        tables->unused = table->next_unused;
    } else if ((table = create(tables))) {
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

/* If malloc fails, the chains grow longer instead. */
static void grow(struct block_table *table)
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

void block_table_settle_and_drop_lock(struct block_table *table, struct place_count *count)
{
    if (count->blocks > table->capacity) {
        grow(table);
    }
    word_lock_drop(&table->lock);
    usage_share_settle(&count->bytes);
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

size_t block_tables_count(struct block_tables *tables, int place)
{
    size_t blocks = 0;
    for (struct block_table *table = tables->all; table; table = table->next) {
        word_lock_take(&table->lock);
        blocks += block_table_count(table, place)->blocks;
        word_lock_drop(&table->lock);
    }
    return blocks;
}

struct block_total block_tables_free_leaked(struct block_tables *tables,
                                            const gpubuf_strategy_stack *strategy)
{
    struct block_total leaked = {0, 0};
    for (struct block_table *table = tables->all; table; table = table->next) {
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
    }
    return leaked;
}

void block_tables_destroy(struct block_tables *tables)
{
    while (tables->all) {
        struct block_table *const table = tables->all;
        tables->all = table->next;
        free(table->buckets);
        free(table);
    }
    free(tables->usage);
}
