/*
 * The live blocks of gpubuf_malloc, in hash tables by address.
 *
 * Each context adds to a table of its own, so threads share no lock. A table outlives its context,
 * with the blocks still in it, and passes to the next context that is made.
 */
#ifndef CORE_SRC_MEMORY_BLOCK_TABLE_H
#define CORE_SRC_MEMORY_BLOCK_TABLE_H

#include "core/src/base/lock_order.h"

#include <gpubuf/strategy.h>

struct live_block {
    struct live_block *next;   /* in its bucket, or among an allocator's spares */
    void *address;             /* what the caller got: the block's, or aligned further */
    gpubuf_timeline *timeline; /* that it was allocated on */
    gpubuf_block block;
};

struct block_total {
    size_t blocks, bytes;
};

struct block_table {
    _Alignas(CACHE_LINE) word_lock lock; /* protects the next four, and `totals` */
    unsigned shift;                      /* 64 less the logarithm of the bucket count */
    struct live_block **buckets;
    size_t count, capacity;

    uint32_t index; /* its context's gpubuf_lane::index */
    struct block_table *next, *next_unused;
    struct block_total totals[]; /* the host's, then each device's */
};

/* All of a runtime's. Zero is empty. */
struct block_tables {
    struct block_table *_Atomic all; /* only grows */
    word_lock lock;                  /* protects the rest, and adding to `all` */
    struct block_table *unused;      /* those that no context has */
    uint32_t count;
};

/* NULL if malloc fails. */
struct block_table *block_tables_take(struct block_tables *tables, int device_count);

void block_tables_give_back(struct block_tables *tables, struct block_table *table);

/* Looks in every table, `*hint` first, which it updates. Takes the block out if `remove`. */
struct live_block *block_tables_find(struct block_tables *tables, const void *address, bool remove,
                                     struct block_table **hint);

struct block_total block_tables_total(struct block_tables *tables, int place);

/* Frees the tables, and every block that the application did not. Returns the total of those. */
struct block_total block_tables_close(struct block_tables *tables,
                                      const gpubuf_strategy_stack *strategy);

/* If malloc fails, the chains grow longer instead. */
void block_table_grow(struct block_table *table);

static inline struct live_block **block_table_bucket(const struct block_table *table,
                                                     const void *address)
{
    assert_locked(&table->lock);
    /* Fibonacci hashing: 2^64 over the golden ratio spreads aligned addresses evenly. */
    return &table->buckets[((uintptr_t)address * UINT64_C(0x9E3779B97F4A7C15)) >> table->shift];
}

static inline struct block_total *block_table_total(struct block_table *table, int place)
{
    assert_locked(&table->lock);
    return table->totals + 1 + place;
}

static inline void block_table_add(struct block_table *table, struct live_block *live)
{
    word_lock_take(&table->lock);
    struct live_block **const bucket = block_table_bucket(table, live->address);
    live->next = *bucket;
    *bucket = live;
    struct block_total *const total = block_table_total(table, live->block.place);
    total->blocks++;
    total->bytes += live->block.bytes;
    if (UNLIKELY(++table->count > table->capacity)) {
        block_table_grow(table);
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
        table->count--;
        struct block_total *const total = block_table_total(table, live->block.place);
        total->blocks--;
        total->bytes -= live->block.bytes;
    }
    word_lock_drop(&table->lock);
    return live;
}

#endif
