/*
 * Changing a set: cut the stretches at the region's two ends, change those between, then tidy up.
 * Each step that allocates leaves the members as they were if it fails.
 */
#include "plugins/support/ranges/ranges.h"

#include "plugins/support/ranges/layers.h"
#include "plugins/support/ranges/tree.h"

#include <assert.h>
#include <stdlib.h>

enum {
    /*
     * A walk takes some hundred bytes of stack for each layer. A stretch that would pass this many
     * is spelt out as solid stretches, one for each row.
     */
    MOST_LAYERS = 128
};

static struct stretch *new_stretch(size_t start, size_t end)
{
    struct stretch *const stretch = malloc(sizeof *stretch);
    if (stretch) {
        *stretch = (struct stretch){.start = start, .end = end};
    }
    return stretch;
}

static void erase(ranges *set, struct stretch *stretch)
{
    tree_remove(set, stretch);
    layers_free(stretch->layers);
    free(stretch);
}

void ranges_clear(ranges *set)
{
    while (set->root) {
        erase(set, set->root);
    }
}

/* Splits the stretch that straddles `offset`, if one does. The set's members do not change. */
static bool cut(ranges *set, size_t offset)
{
    struct stretch *const head = tree_first_after(set, offset);
    if (!head || head->start >= offset) {
        return true;
    }
    struct stretch *const tail = new_stretch(offset, head->end);
    if (!tail || !layers_clone(head->layers, &tail->layers)) {
        free(tail);
        return false;
    }
    head->end = offset;
    tree_insert(set, tail);
    return true;
}

static bool has_any(const struct layer *layers, size_t start, size_t end, bool member)
{
    const gpubuf_region between = region_between(start, end);
    return start < end && !layers_walk(layers, &between, member, &refuse_any_piece);
}

static void make_solid(struct stretch *stretch)
{
    layers_free(stretch->layers);
    stretch->layers = NULL;
}

/* Moves the start up to the first run, and makes the stretch solid if that run is its only one. */
static void shrink_to_pattern(struct stretch *stretch)
{
    assert(stretch->layers->member && !stretch->layers->below);
    const pattern *const columns = &stretch->layers->columns;
    stretch->start = pattern_next(columns, stretch->start, true);
    const size_t hole = pattern_next(columns, stretch->start, false);
    if (hole >= stretch->end || pattern_next(columns, hole, true) >= stretch->end) {
        stretch->end = min_size(hole, stretch->end);
        make_solid(stretch);
    }
}

/* Drops what layers the stretch can do without. False if it had no member, and is gone. */
static bool simplify(ranges *set, struct stretch *stretch)
{
    if (!stretch->layers) {
        return true;
    }
    stretch->layers = layers_prune(stretch->layers, stretch->start, stretch->end);
    if (stretch->layers && !stretch->layers->below) {
        shrink_to_pattern(stretch);
    } else if (!has_any(stretch->layers, stretch->start, stretch->end, true)) {
        erase(set, stretch);
        return false;
    } else if (!has_any(stretch->layers, stretch->start, stretch->end, false)) {
        make_solid(stretch);
    }
    return true;
}

/* Whether stretching `first` to the end of `second` would keep the members as they are. */
static bool continues(const struct stretch *first, const struct stretch *second)
{
    if (!first->layers || !second->layers) {
        return !first->layers && !second->layers && first->end == second->start;
    }
    return layers_equal(first->layers, second->layers) &&
           !has_any(first->layers, first->end, second->start, true);
}

/* Simplifies and joins the stretches that touch the bytes from `start` to `end`. */
static void tidy(ranges *set, size_t start, size_t end)
{
    /* A stretch that a cut has simplified may now join the one beyond it. */
    const struct stretch *const first = tree_first_after(set, start ? start - 1 : 0);
    const struct stretch *const last = tree_first_after(set, end);
    start = first ? min_size(start, first->start) : start;
    end = last && last->start <= end ? last->end : end;

    struct stretch *previous = NULL;
    for (size_t offset = start ? start - 1 : 0; offset <= end;) {
        struct stretch *const stretch = tree_first_after(set, offset);
        if (!stretch) {
            return;
        }
        offset = stretch->end;
        if (!simplify(set, stretch)) {
            continue;
        }
        if (previous && continues(previous, stretch)) {
            const size_t joined_end = stretch->end;
            erase(set, stretch);
            previous->end = joined_end;
        } else {
            previous = stretch;
        }
    }
}

static bool set_one_row(ranges *set, size_t start, size_t end, bool member)
{
    struct stretch *const added = member ? new_stretch(start, end) : NULL;
    if ((member && !added) || !cut(set, start) || !cut(set, end)) {
        free(added);
        return false;
    }
    for (struct stretch *old; (old = tree_first_after(set, start)) && old->start < end;) {
        erase(set, old);
    }
    if (added) {
        tree_insert(set, added);
    }
    return true;
}

static bool insert_each_row(void *set, const gpubuf_region *piece)
{
    for (size_t row = 0; row < piece->rows; row++) {
        const size_t start = piece->offset + row * piece->stride;
        if (!set_one_row(set, start, start + piece->bytes, true)) {
            return false;
        }
    }
    return true;
}

/* Replaces a layered stretch by solid ones. */
static bool spell_out(ranges *set, struct stretch *stretch)
{
    ranges solid = {0};
    const gpubuf_region whole = region_between(stretch->start, stretch->end);
    if (!layers_walk(stretch->layers, &whole, true, &(piece_sink){insert_each_row, &solid})) {
        ranges_clear(&solid);
        return false;
    }
    erase(set, stretch);
    while (solid.root) {
        struct stretch *const moved = solid.root;
        tree_remove(&solid, moved);
        tree_insert(set, moved);
    }
    return true;
}

/* For bytes that no stretch has. */
static bool add_rows_between(ranges *set, const gpubuf_region *region, size_t start, size_t end)
{
    struct stretch *const added = new_stretch(start, end);
    if (!added || !layers_with(NULL, region, true, start, end, &added->layers)) {
        free(added);
        return false;
    }
    if (added->layers) {
        tree_insert(set, added);
    } else {
        free(added); /* no row lies there */
    }
    return true;
}

/* For a stretch within the region's span. */
static bool set_rows_in(ranges *set, struct stretch *stretch, const gpubuf_region *region,
                        bool member)
{
    if (!stretch->layers) {
        return member || layers_all_but(region, &stretch->layers);
    }
    struct layer *changed = NULL;
    if (!layers_with(stretch->layers, region, member, stretch->start, stretch->end, &changed)) {
        return false;
    }
    if (changed) {
        layers_free(stretch->layers);
        stretch->layers = changed;
    } else {
        erase(set, stretch);
    }
    return true;
}

static bool set_many_rows(ranges *set, const gpubuf_region *region, bool member)
{
    const size_t end = region_end(region);
    bool ok = cut(set, region->offset) && cut(set, end);
    for (size_t offset = region->offset; ok && offset < end;) {
        struct stretch *const stretch = tree_first_after(set, offset);
        if (!stretch || stretch->start > offset) {
            const size_t stop = stretch ? min_size(stretch->start, end) : end;
            ok = !member || add_rows_between(set, region, offset, stop);
            offset = stop;
        } else if (layers_count(stretch->layers) >= MOST_LAYERS) {
            ok = spell_out(set, stretch);
        } else {
            offset = stretch->end;
            ok = set_rows_in(set, stretch, region, member);
        }
    }
    return ok;
}

bool ranges_set(ranges *set, const gpubuf_region *region, bool member)
{
    assert(region->bytes > 0 && (region->rows == 1 || region->bytes < region->stride));
    const bool ok = region->rows == 1 ? set_one_row(set, region->offset, region_end(region), member)
                                      : set_many_rows(set, region, member);
    tidy(set, region->offset, region_end(region));
    return ok;
}
