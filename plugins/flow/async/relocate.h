/*
 * Giving a whole copy a block of another length. It stays the same copy, with the same bytes
 * current, and the old block is freed behind the move. After a failure it is where it was.
 *
 * The requester's task holds the whole buffer, and the buffer has no fixed address.
 */
#ifndef PLUGINS_FLOW_ASYNC_RELOCATE_H
#define PLUGINS_FLOW_ASYNC_RELOCATE_H

#include "plugins/flow/async/transfer.h"

/* Whether the strategy could lengthen the block where it is, to `bytes` and some spare. */
bool relocate_in_place_unlocking(struct requester *requester, struct copy *copy, size_t bytes);

enum relocation {
    RELOCATE_IF_FREE,     /* with as much spare as can be had without spilling */
    RELOCATE_BY_SPILLING, /* the same, but it spills if there is not room enough even for none */
    RELOCATE_EXACTLY      /* with no spare, and by spilling */
};

/* To a block of the strategy's, of at least `bytes`. Only a shared copy may change its place. */
gpubuf_status relocate_unlocking(struct requester *requester, struct copy *copy, int place,
                                 size_t bytes, enum relocation how);

/* A host copy, or a shared one, to `bytes` from malloc. */
gpubuf_status relocate_to_pageable_unlocking(struct requester *requester, struct copy *copy,
                                             size_t bytes);

#endif
