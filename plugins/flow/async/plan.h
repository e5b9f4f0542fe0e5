/* Which bytes must move. Pure: it reads a buffer's state, and queues and changes nothing. */
#ifndef PLUGINS_FLOW_ASYNC_PLAN_H
#define PLUGINS_FLOW_ASYNC_PLAN_H

#include "plugins/flow/async/async.h"

/* Some regions. All zero is empty. A function that returns false found no host memory. */
struct pieces {
    gpubuf_region *items;
    size_t count, capacity;
    bool may_overlap; /* only after widen_pieces; all that is made here is disjoint */
};

void pieces_free(struct pieces *pieces);

/* Their bytes, added up. */
size_t pieces_size(const struct pieces *pieces);

/* From their first byte to their last. There must be some. */
gpubuf_region pieces_span(const struct pieces *pieces);

bool pieces_add(struct pieces *pieces, const gpubuf_region *piece);

/* Adds the parts of `region` that are in, or out of, the set. */
bool pieces_add_from(struct pieces *pieces, const ranges *set, const gpubuf_region *region,
                     bool member);

bool pieces_add_from_box(struct pieces *pieces, const ranges *set, const struct box *box,
                         bool member);

/* Keeps only the parts that are in, or out of, the set. */
bool pieces_keep(struct pieces *pieces, const ranges *set, bool member);

/* The bytes of `box` that have been written and are stale in `copy`. */
bool plan_missing(const struct copy *copy, const struct box *box, struct pieces *out);

/* Moves to `taken` those of the missing pieces that `source` has. */
bool plan_take(const struct copy *source, struct pieces *missing, struct pieces *taken);

/* The written bytes that are current in the copy. */
bool plan_current(const struct copy *copy, struct pieces *out);

/* The bytes that no other copy has. */
bool plan_only_here(const struct copy *copy, struct pieces *out);

/* Whether the pieces, which lie in `box`, are exactly what is stale of it in `copy`. */
bool plan_is_all_that_is_stale(const struct copy *copy, const struct box *box,
                               const struct pieces *pieces);

#endif
