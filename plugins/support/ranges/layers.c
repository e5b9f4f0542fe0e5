/* Making, changing and reading lists of layers. */
#include "plugins/support/ranges/layers.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

void layers_free(struct layer *top)
{
    while (top) {
        struct layer *const below = top->below;
        free(top);
        top = below;
    }
}

size_t layers_count(const struct layer *top)
{
    size_t count = 0;
    for (; top; top = top->below) {
        count++;
    }
    return count;
}

bool layers_equal(const struct layer *a, const struct layer *b)
{
    while (a && b && a->member == b->member && pattern_equals(&a->columns, &b->columns)) {
        a = a->below;
        b = b->below;
    }
    return !a && !b;
}

/* With room to take columns out once, and to put them in once. */
static struct layer *new_layer(const pattern *columns, bool member)
{
    const size_t room = columns->count + (size_t)2 * MOST_NEW_EDGES;
    struct layer *const layer = malloc(sizeof *layer + room * sizeof layer->edges[0]);
    if (layer) {
        layer->below = NULL;
        layer->member = member;
        layer->columns = (pattern){columns->period, columns->count, layer->edges};
        if (columns->count) {
            memcpy(layer->edges, columns->edges, columns->count * sizeof layer->edges[0]);
        }
    }
    return layer;
}

bool layers_clone(const struct layer *top, struct layer **out)
{
    struct layer *clone = NULL;
    for (struct layer **link = &clone; top; top = top->below, link = &(*link)->below) {
        *link = new_layer(&top->columns, top->member);
        if (!*link) {
            layers_free(clone);
            return false;
        }
    }
    *out = clone;
    return true;
}

bool layers_all_but(const gpubuf_region *region, struct layer **out)
{
    size_t every_column[] = {0, region->stride};
    struct layer *const layer = new_layer(&(pattern){region->stride, 2, every_column}, true);
    if (layer) {
        pattern_set(&layer->columns, region->offset, region->bytes, false);
        *out = layer;
    }
    return layer != NULL;
}

struct layer *layers_prune(struct layer *top, size_t start, size_t end)
{
    struct layer **past_last_member = &top;
    for (struct layer **link = &top; *link;) {
        struct layer *const layer = *link;
        if (pattern_next(&layer->columns, start, true) >= end) {
            *link = layer->below;
            free(layer);
        } else {
            link = &layer->below;
            past_last_member = layer->member ? link : past_last_member;
        }
    }
    layers_free(*past_last_member);
    *past_last_member = NULL;
    return top;
}

/*
 * The layer that new columns can join, or NULL. They may sink past layers that agree with them, and
 * past those of their own period, which no longer have these columns.
 */
static struct layer *layer_to_join(struct layer *top, size_t period, bool member)
{
    for (; top && (top->member == member || top->columns.period == period); top = top->below) {
        if (top->member == member && top->columns.period == period) {
            return top;
        }
    }
    return NULL;
}

/* The rest of a walk: the layers that have yet to be asked about a piece. */
typedef struct descent {
    const struct layer *layer;
    bool member;
    const piece_sink *sink;
} descent;

static bool walk_down(const struct layer *top, const gpubuf_region *region, bool member,
                      const piece_sink *sink);

static bool descend(void *user, const gpubuf_region *piece)
{
    const descent *const rest = user;
    return walk_down(rest->layer, piece, rest->member, rest->sink);
}

bool layers_with(const struct layer *top, const gpubuf_region *region, bool member, size_t start,
                 size_t end, struct layer **out)
{
    assert(region->rows > 1);
    struct layer *list = NULL;
    if (!layers_clone(top, &list)) {
        return false;
    }
    /* So a program that repeats its operands keeps a bounded number of layers. */
    for (struct layer *layer = list; layer; layer = layer->below) {
        if (layer->columns.period == region->stride) {
            pattern_set(&layer->columns, region->offset, region->bytes, false);
        }
    }
    descent still_wrong = {list, !member, &refuse_any_piece};
    if (!split_between(region, start, end, &(piece_sink){descend, &still_wrong})) {
        struct layer *layer = layer_to_join(list, region->stride, member);
        if (!layer) {
            layer = new_layer(&(pattern){.period = region->stride}, member);
            if (!layer) {
                layers_free(list);
                return false;
            }
            layer->below = list;
            list = layer;
        }
        pattern_set(&layer->columns, region->offset, region->bytes, true);
    }
    *out = layers_prune(list, start, end);
    return true;
}

static bool has_none(const gpubuf_region *region, const struct layer *layer, bool inside)
{
    return split_by_pattern(region, &layer->columns, inside, &refuse_any_piece);
}

/* The recursion is as deep as the list is long, which ranges.c bounds. */
static bool walk_down(const struct layer *top, const gpubuf_region *region, bool member,
                      const piece_sink *sink)
{
    /* A layer that misses the region, or has all of it, must not cut it into pieces. */
    while (top && has_none(region, top, true)) {
        top = top->below;
    }
    if (!top || has_none(region, top, false)) {
        return member != (top && top->member) || sink->visit(sink->user, region);
    }
    if (top->member == member && !split_by_pattern(region, &top->columns, true, sink)) {
        return false;
    }
    if (!top->below) {
        return member || split_by_pattern(region, &top->columns, false, sink);
    }
    descent rest = {top->below, member, sink};
    return split_by_pattern(region, &top->columns, false, &(piece_sink){descend, &rest});
}

bool layers_walk(const struct layer *top, const gpubuf_region *region, bool member,
                 const piece_sink *sink)
{
    /* The usual question is about an operand that is itself a layer, perhaps under others. */
    const struct layer *layer = top;
    for (; layer && layer->member == top->member; layer = layer->below) {
        if (has_none(region, layer, false)) {
            return member != top->member || sink->visit(sink->user, region);
        }
    }
    /* Or about the first that was taken out of a solid stretch: the hole in the last layer. */
    if (layer && layer->member && !layer->below && has_none(region, layer, true)) {
        return member || sink->visit(sink->user, region);
    }
    return walk_down(top, region, member, sink);
}

bool layers_walk_roughly(const struct layer *top, const gpubuf_region *region, bool member,
                         const piece_sink *sink)
{
    for (; top; top = top->below) {
        /* A byte that no layer has is, in particular, not in the last. */
        const bool shows_outside = !member && !top->below;
        if ((top->member == member || shows_outside) &&
            !split_by_pattern(region, &top->columns, !shows_outside, sink)) {
            return false;
        }
    }
    return true;
}
