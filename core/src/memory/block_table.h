/*
 * The live blocks of gpubuf_malloc, in hash tables by address.
 *
 * Each context adds to a table of its own, so threads share no lock. A table outlives its context,
 * with the blocks still in it, and passes to the next context that is made.
 */
#ifndef CORE_SRC_MEMORY_BLOCK_TABLE_H
#define CORE_SRC_MEMORY_BLOCK_TABLE_H

#include "core/src/memory/usage.h"

#include <gpubuf/strategy.h>

struct live_block {
    struct live_block *next;   /* in its bucket, or among an allocator's spares */
    void *address;             /* what the caller got: the block's, or aligned further */
    gpubuf_timeline *timeline; /* that it was allocated on */
    struct place_count *count; /* of its table and place */
    gpubuf_block block;
};

/* What one table has at one place. */
struct place_count {
    size_t blocks;
    struct usage_share bytes;
};

struct block_table {
    _Alignas(CACHE_LINE) word_lock lock; /* protects the next three, and `counts` */
    unsigned shift;                      /* 64 less the logarithm of the bucket count */
    struct live_block **buckets;
    size_t capacity; /* it grows when any one place has more blocks */

    uint32_t index; /* its context's gpubuf_lane::index */
    struct block_table *next, *next_unused;
    struct place_count counts[]; /* the host's, then each device's */
};

/* All of a runtime's. Zero is empty, until block_tables_start. */
struct block_tables {
    size_t places;
    struct usage *usage;             /* for each place */
    struct block_table *_Atomic all; /* only grows */
    word_lock lock;                  /* protects the rest, and adding to `all` */
    struct block_table *unused;      /* those that no context has */
    uint32_t count;
};

struct block_total {
    size_t blocks, bytes;
};

gpubuf_status block_tables_start(struct block_tables *tables, int device_count);

static inline struct usage *block_tables_usage(const struct block_tables *tables, int place)
{
    assert((size_t)(place - GPUBUF_HOST) < tables->places);
    return &tables->usage[place - GPUBUF_HOST];
}

/* NULL if malloc fails. */
struct block_table *block_tables_take(struct block_tables *tables);

void block_tables_give_back(struct block_tables *tables, struct block_table *table);

/* Looks in every table, `*hint` first, which it updates. Takes the block out if `remove`. */
struct live_block *block_tables_find(struct block_tables *tables, const void *address, bool remove,
                                     struct block_table **hint);

size_t block_tables_count(struct block_tables *tables, int place);

/* Frees every block that the application did not, and returns their total. */
struct block_total block_tables_free_leaked(struct block_tables *tables,
                                            const gpubuf_strategy_stack *strategy);

/* Comes after the flows' fini, which may still free. */
void block_tables_destroy(struct block_tables *tables);

/* After a change that may call for more buckets, or for usage_share_settle. */
void block_table_settle_and_drop_lock(struct block_table *table, struct place_count *count);

static inline struct live_block **block_table_bucket(const struct block_table *table,
                                                     const void *address)
{
    assert_locked(&table->lock);
    /* Fibonacci hashing: 2^64 over the golden ratio spreads aligned addresses evenly. */
    return &table->buckets[((uintptr_t)address * UINT64_C(0x9E3779B97F4A7C15)) >> table->shift];
}

static inline struct place_count *block_table_count(struct block_table *table, int place)
{
    return &table->counts[place - GPUBUF_HOST];
}

static inline void block_table_add(struct block_table *table, struct live_block *live)
{
    struct place_count *const count = live->count;
    assert(count == block_table_count(table, live->block.place));
    word_lock_take(&table->lock);
    struct live_block **const bucket = block_table_bucket(table, live->address);
    live->next = *bucket;
    *bucket = live;
    count->blocks++;
    if (UNLIKELY(usage_share_add(&count->bytes, live->block.bytes) ||
                 count->blocks > table->capacity)) {
        block_table_settle_and_drop_lock(table, count);
        return;
    }
    word_lock_drop(&table->lock);
}

static inline struct live_block *block_table_find(struct block_table *table, const void *address,
                                                  bool remove)
{
    word_lock_take(&table->lock);
    struct live_block **link = block_table_bucket(table, address);
    while (*link && (*link)->address != address) {
        link = &(*link)->next;
    }
    struct live_block *const live = *link;
    if (LIKELY(live && remove)) {
        *link = live->next;
        live->count->blocks--;
        if (UNLIKELY(usage_share_remove(&live->count->bytes, live->block.bytes))) {
            block_table_settle_and_drop_lock(table, live->count);
            return live;
        }
    }
    word_lock_drop(&table->lock);
    return live;
}

#endif
