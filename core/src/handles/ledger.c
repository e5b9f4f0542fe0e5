/* The live blocks of gpubuf_malloc: everything but the fast path. */
#include "handles/ledger.h"

#include "base/log.h"
#include "core/src/order/timeline.h"

#include <stdlib.h>
#include <string.h>

enum {
    FIRST_SHIFT = 64 - 7,
    BUCKETS_PER_ENTRY = 2
};

static size_t bucket_count(unsigned shift)
{
    return (size_t)1 << (64 - shift);
}

static struct ledger *create(struct handles *handles, size_t places)
{
    const size_t totals_bytes = places * sizeof(struct ledger_total);
    struct ledger *const ledger =
        aligned_alloc(CACHE_LINE, sizeof *ledger + (totals_bytes / CACHE_LINE + 1) * CACHE_LINE);
    struct entry **const buckets = calloc(bucket_count(FIRST_SHIFT), sizeof(struct entry *));
    if (!ledger || !buckets) {
        free(ledger);
        free(buckets);
        return NULL;
    }
    *ledger = (struct ledger){.shift = FIRST_SHIFT,
                              .buckets = buckets,
                              .capacity = bucket_count(FIRST_SHIFT) / BUCKETS_PER_ENTRY,
                              .index = handles->ledger_count++,
                              .next = handles->ledgers};
    memset(ledger->totals, 0, totals_bytes);
    handles->ledgers = ledger;
    return ledger;
}

struct ledger *ledger_take(gpubuf_runtime *runtime)
{
    struct handles *const handles = runtime->handles;
    pthread_mutex_lock(&handles->lock);
    struct ledger *ledger = handles->spare_ledgers;
    if (ledger) {
        handles->spare_ledgers = ledger->next_spare;
    } else {
        ledger = create(handles, (size_t)runtime->info.device_count + 1);
    }
    pthread_mutex_unlock(&handles->lock);
    return ledger;
}

void ledger_give_back(struct handles *handles, struct ledger *ledger)
{
    pthread_mutex_lock(&handles->lock);
    ledger->next_spare = handles->spare_ledgers;
    handles->spare_ledgers = ledger;
    pthread_mutex_unlock(&handles->lock);
}

void ledger_grow(struct ledger *ledger)
{
    const size_t old_count = bucket_count(ledger->shift);
    struct entry **const old = ledger->buckets;
    struct entry **const buckets = calloc(2 * old_count, sizeof(struct entry *));
    if (!buckets) {
        return;
    }
    ledger->buckets = buckets;
    ledger->shift--;
    ledger->capacity *= 2;
    for (size_t i = 0; i < old_count; i++) {
        while (old[i]) {
            struct entry *const entry = old[i];
            struct entry **const bucket = ledger_bucket(ledger, entry->address);
            old[i] = entry->next;
            entry->next = *bucket;
            *bucket = entry;
        }
    }
    free(old);
}

struct entry *ledgers_search(struct handles *handles, const void *address, bool remove,
                             struct ledger **hint)
{
    struct entry *entry = *hint ? ledger_find(*hint, address, remove) : NULL;
    for (struct ledger *ledger = handles->ledgers; ledger && !entry; ledger = ledger->next) {
        entry = ledger_find(ledger, address, remove);
        *hint = ledger;
    }
    return entry;
}

struct ledger_total ledgers_total(gpubuf_runtime *runtime, int place)
{
    struct ledger_total total = {0, 0};
    for (struct ledger *ledger = runtime->handles->ledgers; ledger; ledger = ledger->next) {
        word_lock_take(&ledger->lock);
        total.blocks += ledger->totals[place + 1].blocks;
        total.bytes += ledger->totals[place + 1].bytes;
        word_lock_drop(&ledger->lock);
    }
    return total;
}

void ledgers_close(gpubuf_runtime *runtime)
{
    struct ledger_total leaked = {0, 0};
    while (runtime->handles->ledgers) {
        struct ledger *const ledger = runtime->handles->ledgers;
        runtime->handles->ledgers = ledger->next;
        for (size_t i = 0; i < bucket_count(ledger->shift); i++) {
            while (ledger->buckets[i]) {
                struct entry *const entry = ledger->buckets[i];
                const gpubuf_fence fence = timeline_mark(entry->timeline);
                ledger->buckets[i] = entry->next;
                leaked.blocks++;
                leaked.bytes += entry->block.bytes;
                GPUBUF_STRATEGY_CALL(&runtime->strategy, free, &entry->block, ledger->index, &fence,
                                     fence.timeline != NULL);
                free(entry);
            }
        }
        free(ledger->buckets);
        free(ledger);
    }
    if (leaked.blocks) {
        log_message(runtime, runtime->keeps_released_handles ? GPUBUF_LOG_ERROR : GPUBUF_LOG_INFO,
                    "leak at close: %zu blocks of gpubuf_malloc (%zu bytes) were never freed",
                    leaked.blocks, leaked.bytes);
    }
}
