/* The list of reserved ranges. */
#include "core/src/memory/reserved_ranges.h"

#include <stdlib.h>

struct reserved_range {
    struct reserved_range *next;
    const void *start;
    size_t bytes;
};

static struct reserved_range **link_to(struct reserved_ranges *ranges, const void *address)
{
    assert_locked(&ranges->lock);
    struct reserved_range **link = &ranges->first;
    while (*link && (uintptr_t)address - (uintptr_t)(*link)->start >= (*link)->bytes) {
        link = &(*link)->next;
    }
    return link;
}

void reserved_ranges_add(struct reserved_ranges *ranges, const gpubuf_block *reservation)
{
    struct reserved_range *const added = malloc(sizeof *added);
    if (added) {
        word_lock_take(&ranges->lock);
        *added = (struct reserved_range){ranges->first, reservation->pointer, reservation->bytes};
        ranges->first = added;
        word_lock_drop(&ranges->lock);
    }
}

void reserved_ranges_remove(struct reserved_ranges *ranges, const gpubuf_block *reservation)
{
    word_lock_take(&ranges->lock);
    struct reserved_range **const link = link_to(ranges, reservation->pointer);
    struct reserved_range *const removed = *link;
    if (removed) {
        *link = removed->next;
    }
    word_lock_drop(&ranges->lock);
    free(removed);
}

const void *reserved_ranges_find(struct reserved_ranges *ranges, const void *address)
{
    word_lock_take(&ranges->lock);
    const struct reserved_range *const found = *link_to(ranges, address);
    const void *const start = found ? found->start : NULL;
    word_lock_drop(&ranges->lock);
    return start;
}
