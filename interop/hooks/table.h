/* The hooks' live blocks, in a hash table by address. */
#ifndef INTEROP_HOOKS_TABLE_H
#define INTEROP_HOOKS_TABLE_H

#include "interop/hooks/state.h"

gpubuf_status table_start(void);

/* If malloc fails, the chains grow longer instead. */
void table_grow_and_drop_lock(void);

static FAST_PATH struct block **table_bucket(const void *pointer)
{
    assert_locked(&hooks.lock);
    return &hooks.buckets[hash_of((uintptr_t)pointer) >> hooks.shift];
}

/* What points to the block; it holds NULL if there is none. */
static FAST_PATH struct block **table_find(const void *pointer)
{
    struct block **link = table_bucket(pointer);
    while (*link && UNLIKELY((*link)->pointer != pointer)) {
        link = &(*link)->next;
    }
    return link;
}

static FAST_PATH void table_add(struct block *added)
{
    word_lock_take(&hooks.lock);
    struct block **const bucket = table_bucket(added->pointer);
    added->next = *bucket;
    *bucket = added;
    if (UNLIKELY(--hooks.room < 0)) {
        table_grow_and_drop_lock();
        return;
    }
    word_lock_drop(&hooks.lock);
}

/* NULL if there is none. */
static FAST_PATH struct block *table_remove(const void *pointer)
{
    word_lock_take(&hooks.lock);
    struct block **const link = table_find(pointer);
    struct block *const removed = *link;
    if (LIKELY(removed)) {
        *link = removed->next;
        hooks.room++;
    }
    word_lock_drop(&hooks.lock);
    return removed;
}

static inline gpubuf_status fail_not_live(const void *pointer)
{
    (void)fail(GPUBUF_ERROR_INVALID, "%p is not a live block of the hooks", pointer);
    return GPUBUF_ERROR_INVALID;
}

#endif
