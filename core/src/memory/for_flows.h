/*
 * The strategy stack as flows get it. What they allocate counts as in use, and a request of theirs
 * that is refused reclaims idle memory first, both as for gpubuf_malloc.
 */
#ifndef CORE_SRC_MEMORY_FOR_FLOWS_H
#define CORE_SRC_MEMORY_FOR_FLOWS_H

#include "core/src/loader/table.h"
#include "core/src/memory/block_table.h"
#include "core/src/memory/reclaim.h"

struct stack_for_flows {
    struct flat_stack flat;
    struct memory_holder *holder;
    struct block_tables *tables;
};

/* Lays it over the holder's whole stack. */
void stack_for_flows_init(struct stack_for_flows *stack, struct memory_holder *holder,
                          struct block_tables *tables);

#endif
