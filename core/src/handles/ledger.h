/*
 * The live blocks of gpubuf_malloc, by address.
 *
 * Each context writes in a ledger of its own, so threads share no lock. A ledger outlives its
 * context, with the blocks still in it, and passes to the next context that is made.
 */
#ifndef CORE_HANDLES_LEDGER_H
#define CORE_HANDLES_LEDGER_H

#include "handles/handle.h"

struct entry {
    struct entry *next;        /* in its bucket, or among a context's spare entries */
    void *address;             /* what the caller got: the block's, or aligned further */
    gpubuf_timeline *timeline; /* that it was allocated on */
    gpubuf_block block;
};

struct ledger_total {
    size_t blocks, bytes;
};

struct ledger {
    _Alignas(CACHE_LINE) word_lock lock; /* protects the next four, and `totals` */
    unsigned shift;                      /* 64 less the logarithm of the bucket count */
    struct entry **buckets;
    size_t count, capacity;

    uint32_t index;
    struct ledger *next, *next_spare;
    struct ledger_total totals[]; /* the host's, then each device's */
};

/* NULL if the heap is full. */
struct ledger *ledger_take(gpubuf_runtime *runtime);

void ledger_give_back(struct handles *handles, struct ledger *ledger);

/* With its lock held. If the heap is full, chains grow longer instead. */
void ledger_grow(struct ledger *ledger);

/* Looks in every ledger, `*hint` first, which it updates. Takes the entry out if `remove`. */
struct entry *ledgers_search(struct handles *handles, const void *address, bool remove,
                             struct ledger **hint);

struct ledger_total ledgers_total(gpubuf_runtime *runtime, int place);

/* Frees every block that the application did not. */
void ledgers_close(gpubuf_runtime *runtime);

static inline struct entry **ledger_bucket(const struct ledger *ledger, const void *address)
{
    return &ledger->buckets[((uintptr_t)address * UINT64_C(0x9E3779B97F4A7C15)) >> ledger->shift];
}

static inline struct ledger_total *ledger_total_of(struct ledger *ledger, const struct entry *entry)
{
    return ledger->totals + 1 + entry->block.place;
}

static inline void ledger_add(struct ledger *ledger, struct entry *entry)
{
    word_lock_take(&ledger->lock);
    struct entry **const bucket = ledger_bucket(ledger, entry->address);
    entry->next = *bucket;
    *bucket = entry;
    ledger_total_of(ledger, entry)->blocks++;
    ledger_total_of(ledger, entry)->bytes += entry->block.bytes;
    if (UNLIKELY(++ledger->count > ledger->capacity)) {
        ledger_grow(ledger);
    }
    word_lock_drop(&ledger->lock);
}

static inline struct entry *ledger_find(struct ledger *ledger, const void *address, bool remove)
{
    word_lock_take(&ledger->lock);
    struct entry **link = ledger_bucket(ledger, address);
    while (*link && (*link)->address != address) {
        link = &(*link)->next;
    }
    struct entry *const entry = *link;
    if (LIKELY(entry && remove)) {
        *link = entry->next;
        ledger->count--;
        ledger_total_of(ledger, entry)->blocks--;
        ledger_total_of(ledger, entry)->bytes -= entry->block.bytes;
    }
    word_lock_drop(&ledger->lock);
    return entry;
}

#endif
