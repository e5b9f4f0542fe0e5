/* Changing a set of ranges. Its tree is a treap. */
#include "plugins/support/ranges/ranges.h"

#include "plugins/support/ranges/pattern.h"

#include <stdlib.h>

struct stretch *ranges_stretch_after(const ranges *set, size_t offset)
{
    struct stretch *found = NULL;
    for (struct stretch *node = set->root; node;) {
        if (node->end > offset) {
            found = node;
            node = node->left;
        } else {
            node = node->right;
        }
    }
    return found;
}

static uint32_t next_priority(ranges *set)
{
    uint32_t mixed = ++set->insertions * 0x9E3779B9U;
    mixed = (mixed ^ (mixed >> 16)) * 0x85EBCA6BU;
    mixed = (mixed ^ (mixed >> 13)) * 0xC2B2AE35U;
    return mixed ^ (mixed >> 16);
}

static void insert(ranges *set, struct stretch *added)
{
    added->priority = next_priority(set);
    struct stretch **link = &set->root;
    while (*link && (*link)->priority >= added->priority) {
        link = added->start < (*link)->start ? &(*link)->left : &(*link)->right;
    }
    struct stretch *rest = *link;
    struct stretch **lower = &added->left;
    struct stretch **higher = &added->right;
    *link = added;
    while (rest) {
        if (rest->start < added->start) {
            *lower = rest;
            lower = &rest->right;
            rest = rest->right;
        } else {
            *higher = rest;
            higher = &rest->left;
            rest = rest->left;
        }
    }
    *lower = NULL;
    *higher = NULL;
}

static void erase(ranges *set, struct stretch *erased)
{
    struct stretch **link = &set->root;
    while (*link != erased) {
        link = erased->start < (*link)->start ? &(*link)->left : &(*link)->right;
    }
    struct stretch *lower = erased->left;
    struct stretch *higher = erased->right;
    while (lower && higher) {
        if (lower->priority >= higher->priority) {
            *link = lower;
            link = &lower->right;
            lower = lower->right;
        } else {
            *link = higher;
            link = &higher->left;
            higher = higher->left;
        }
    }
    *link = lower ? lower : higher;
    free(erased->pattern);
    free(erased);
}

void ranges_clear(ranges *set)
{
    while (set->root) {
        erase(set, set->root);
    }
}

static struct stretch *new_stretch(size_t start, size_t end)
{
    struct stretch *const stretch = malloc(sizeof *stretch);
    if (stretch) {
        *stretch = (struct stretch){.start = start, .end = end};
    }
    return stretch;
}

/* Splits the stretch that straddles `offset`, if one does. The set's members do not change. */
static bool cut(ranges *set, size_t offset)
{
    struct stretch *const head = ranges_stretch_after(set, offset);
    if (!head || head->start >= offset) {
        return true;
    }
    struct stretch *const tail = new_stretch(offset, head->end);
    if (!tail || (head->pattern && !(tail->pattern = pattern_clone(head->pattern)))) {
        free(tail);
        return false;
    }
    head->end = offset;
    insert(set, tail);
    return true;
}

/* Drops a pattern that has one run or none inside its stretch. False if the stretch is gone. */
static bool simplify(ranges *set, struct stretch *stretch)
{
    if (!stretch->pattern) {
        return true;
    }
    const size_t first = pattern_next(stretch->pattern, stretch->start, true);
    if (first >= stretch->end) {
        erase(set, stretch);
        return false;
    }
    stretch->start = first;
    const size_t hole = pattern_next(stretch->pattern, first, false);
    if (hole >= stretch->end || pattern_next(stretch->pattern, hole, true) >= stretch->end) {
        stretch->end = min_size(hole, stretch->end);
        free(stretch->pattern);
        stretch->pattern = NULL;
    }
    return true;
}

static bool continues(const struct stretch *first, const struct stretch *second)
{
    if (!first->pattern || !second->pattern) {
        return !first->pattern && !second->pattern && first->end == second->start;
    }
    return pattern_equals(first->pattern, second->pattern) &&
           pattern_next(first->pattern, first->end, true) >= second->start;
}

/* Simplifies and joins the stretches that touch the bytes from `start` to `end`. */
static void tidy(ranges *set, size_t start, size_t end)
{
    /* A stretch that a cut has simplified may now join the one beyond it. */
    const struct stretch *const first = ranges_stretch_after(set, start ? start - 1 : 0);
    const struct stretch *const last = ranges_stretch_after(set, end);
    start = first ? min_size(start, first->start) : start;
    end = last && last->start <= end ? last->end : end;

    struct stretch *previous = NULL;
    for (size_t offset = start ? start - 1 : 0; offset <= end;) {
        struct stretch *const stretch = ranges_stretch_after(set, offset);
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

static bool set_run(ranges *set, size_t start, size_t end, bool member)
{
    struct stretch *const added = member ? new_stretch(start, end) : NULL;
    if ((member && !added) || !cut(set, start) || !cut(set, end)) {
        free(added);
        return false;
    }
    for (struct stretch *old; (old = ranges_stretch_after(set, start)) && old->start < end;) {
        erase(set, old);
    }
    if (added) {
        insert(set, added);
    }
    return true;
}

/* Rewrites a patterned stretch as one solid stretch for each run. */
static bool expand(ranges *set, struct stretch *stretch)
{
    for (;;) {
        const size_t start = pattern_next(stretch->pattern, stretch->start, true);
        if (start >= stretch->end) {
            erase(set, stretch);
            return true;
        }
        const size_t end = pattern_next(stretch->pattern, start, false);
        if (end >= stretch->end) {
            return simplify(set, stretch);
        }
        struct stretch *const run = new_stretch(start, end);
        if (!run) {
            return false;
        }
        stretch->start = end;
        insert(set, run);
    }
}

static bool set_each_row(ranges *set, const gpubuf_region *region, size_t start, size_t end,
                         bool member)
{
    size_t row = start - (start - region->offset) % region->stride;
    for (; row < end; row += region->stride) {
        const size_t from = max_size(row, start);
        const size_t to = min_size(row + region->bytes, end);
        if (from < to && !set_run(set, from, to, member)) {
            return false;
        }
    }
    return true;
}

/* What `old`, or else a uniform pattern, becomes once the region's columns are set. */
static struct pattern *repainted(const struct pattern *old, const gpubuf_region *region,
                                 bool member)
{
    struct pattern *const uniform = old ? NULL : pattern_uniform(region->stride, !member);
    const struct pattern *const base = old ? old : uniform;
    struct pattern *const result =
        base ? pattern_with(base, region->offset, region->bytes, member) : NULL;
    free(uniform);
    return result;
}

static bool fill_gap(ranges *set, const gpubuf_region *region, size_t start, size_t end)
{
    struct stretch *const added = new_stretch(start, end);
    if (!added || !(added->pattern = repainted(NULL, region, true))) {
        free(added);
        return false;
    }
    insert(set, added);
    return true;
}

/* Applies the region to the gap or stretch at `*offset`, and moves past what is finished. */
static bool set_rows_at(ranges *set, const gpubuf_region *region, bool member, size_t *offset)
{
    const size_t start = *offset;
    struct stretch *const stretch = ranges_stretch_after(set, start);
    if (!stretch || stretch->start > start) {
        *offset = min_size(stretch ? stretch->start : SIZE_MAX, region_end(region));
        return !member || fill_gap(set, region, start, *offset);
    }
    if (stretch->pattern && stretch->pattern->period != region->stride) {
        /* Two periods share no pattern, so the coarser one is spelt out run by run. */
        if (stretch->pattern->period > region->stride) {
            return expand(set, stretch);
        }
        *offset = stretch->end;
        return set_each_row(set, region, start, *offset, member);
    }
    *offset = stretch->end;
    if (!stretch->pattern && member) {
        return true;
    }
    struct pattern *const pattern = repainted(stretch->pattern, region, member);
    if (pattern) {
        free(stretch->pattern);
        stretch->pattern = pattern;
    }
    return pattern != NULL;
}

bool ranges_set(ranges *set, const gpubuf_region *region, bool member)
{
    const size_t end = region_end(region);
    bool ok;
    if (region->rows == 1) {
        ok = set_run(set, region->offset, end, member);
    } else {
        ok = cut(set, region->offset) && cut(set, end);
        for (size_t offset = region->offset; ok && offset < end;) {
            ok = set_rows_at(set, region, member, &offset);
        }
    }
    tidy(set, region->offset, end);
    return ok;
}
