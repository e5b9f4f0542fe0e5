/*
 * The ranges of addresses that the strategies have reserved from the driver. Adjacent blocks in one
 * of them can be used as one, even by a copy; two plain allocations that happen to touch cannot.
 */
#ifndef CORE_SRC_MEMORY_RESERVED_RANGES_H
#define CORE_SRC_MEMORY_RESERVED_RANGES_H

#include "core/src/base/lock_order.h"

#include <gpubuf/strategy.h>

/* Zero is empty. There are a few for each device. */
struct reserved_ranges {
    word_lock lock;
    struct reserved_range *first;
};

/* If malloc fails, the range stays unknown. */
void reserved_ranges_add(struct reserved_ranges *ranges, const gpubuf_block *reservation);

void reserved_ranges_remove(struct reserved_ranges *ranges, const gpubuf_block *reservation);

/* The start of the one that has the address, or NULL. */
const void *reserved_ranges_find(struct reserved_ranges *ranges, const void *address);

#endif
