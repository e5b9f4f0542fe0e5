/* Repeating sets of bytes. */
#include "plugins/support/ranges/pattern.h"

#include "common/compiler.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

static struct pattern *allocate(size_t period, size_t capacity)
{
    struct pattern *const pattern = malloc(sizeof *pattern + capacity * sizeof(size_t));
    if (pattern) {
        pattern->period = period;
        pattern->count = 0;
    }
    return pattern;
}

static struct pattern *clone_with_room(const struct pattern *pattern, size_t more_edges)
{
    struct pattern *const clone = allocate(pattern->period, pattern->count + more_edges);
    if (clone) {
        clone->count = pattern->count;
        memcpy(clone->edges, pattern->edges, pattern->count * sizeof(size_t));
    }
    return clone;
}

/* Odd exactly when the column is a member. */
static size_t edges_up_to(const struct pattern *pattern, size_t column)
{
    size_t low = 0;
    size_t high = pattern->count;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (pattern->edges[middle] <= column) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

/* Adds two edges at most. */
static void set_columns(struct pattern *pattern, size_t start, size_t end, bool member)
{
    const size_t before = start == 0 ? 0 : edges_up_to(pattern, start - 1);
    const size_t after = edges_up_to(pattern, end);
    const size_t opens = (before % 2 == 1) != member;
    const size_t closes = (after % 2 == 1) != member;
    const size_t kept = pattern->count - after;
    memmove(&pattern->edges[before + opens + closes], &pattern->edges[after],
            kept * sizeof(size_t));
    if (opens) {
        pattern->edges[before] = start;
    }
    if (closes) {
        pattern->edges[before + opens] = end;
    }
    pattern->count = before + opens + closes + kept;
}

struct pattern *pattern_uniform(size_t period, bool member)
{
    struct pattern *const pattern = allocate(period, 2);
    if (pattern) {
        pattern->edges[0] = 0;
        pattern->edges[1] = period;
        pattern->count = member ? 2 : 0;
    }
    return pattern;
}

struct pattern *pattern_clone(const struct pattern *pattern)
{
    return clone_with_room(pattern, 0);
}

struct pattern *pattern_with(const struct pattern *pattern, size_t offset, size_t width,
                             bool member)
{
    struct pattern *const changed = clone_with_room(pattern, 4);
    if (changed) {
        const size_t start = offset % pattern->period;
        set_columns(changed, start, min_size(start + width, pattern->period), member);
        if (start + width > pattern->period) {
            set_columns(changed, 0, start + width - pattern->period, member);
        }
    }
    return changed;
}

bool pattern_equals(const struct pattern *a, const struct pattern *b)
{
    return a->period == b->period && a->count == b->count &&
           memcmp(a->edges, b->edges, a->count * sizeof(size_t)) == 0;
}

size_t pattern_next(const struct pattern *pattern, size_t offset, bool member)
{
    /* At worst: to the end of this period, then past the first run or gap of the next. */
    for (int step = 0; step < 3; step++) {
        const size_t column = offset % pattern->period;
        const size_t edge = edges_up_to(pattern, column);
        if ((edge % 2 == 1) == member) {
            return offset;
        }
        offset += (edge < pattern->count ? pattern->edges[edge] : pattern->period) - column;
    }
    return SIZE_MAX;
}
