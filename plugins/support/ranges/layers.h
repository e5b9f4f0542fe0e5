/*
 * The layers of one stretch, as a list from the top down. A byte is a member if the first layer
 * whose pattern has it says so. One that no pattern has is not.
 *
 * In a list, no pattern is empty, patterns of one period are disjoint, and the last layer is "in".
 * Here NULL is the empty list, which has no members. A solid stretch is the caller's business.
 */
#ifndef PLUGINS_SUPPORT_RANGES_LAYERS_H
#define PLUGINS_SUPPORT_RANGES_LAYERS_H

#include "plugins/support/ranges/split.h"

struct layer {
    struct layer *below;
    bool member;
    pattern columns;
    size_t edges[]; /* what `columns.edges` points to */
};

void layers_free(struct layer *top);
size_t layers_count(const struct layer *top);
bool layers_equal(const struct layer *a, const struct layer *b);

/* These three make a new list. They return false if malloc fails. */
bool layers_clone(const struct layer *top, struct layer **out);
/* Every byte but those in the region's columns. */
bool layers_all_but(const gpubuf_region *region, struct layer **out);
/* `top` with the region's columns put in or out, as needed for a stretch from `start` to `end`. */
bool layers_with(const struct layer *top, const gpubuf_region *region, bool member, size_t start,
                 size_t end, struct layer **out);

/* Frees the layers that make no difference from `start` to `end`, and gives the new top. */
struct layer *layers_prune(struct layer *top, size_t start, size_t end);

/* What ranges_walk and ranges_walk_roughly do within one stretch. */
bool layers_walk(const struct layer *top, const gpubuf_region *region, bool member,
                 const piece_sink *sink);
bool layers_walk_roughly(const struct layer *top, const gpubuf_region *region, bool member,
                         const piece_sink *sink);

#endif
