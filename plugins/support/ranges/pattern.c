/* Repeating sets of bytes. */
#include "plugins/support/ranges/pattern.h"

#include "common/compiler.h"

#include <assert.h>
#include <stdint.h>
#include <string.h>

/* Odd exactly when the column is inside. */
static size_t edges_up_to(const pattern *columns, size_t column)
{
    size_t low = 0;
    size_t high = columns->count;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (columns->edges[middle] <= column) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

/* The edges from `start` to `end` go, and each end gets one if its neighbour is of the other kind.
 */
static void set_columns(pattern *columns, size_t start, size_t end, bool inside)
{
    const size_t before = start == 0 ? 0 : edges_up_to(columns, start - 1);
    const size_t after = edges_up_to(columns, end);
    const size_t opens = (before % 2 == 1) != inside;
    const size_t closes = (after % 2 == 1) != inside;
    const size_t kept = columns->count - after;
    memmove(&columns->edges[before + opens + closes], &columns->edges[after],
            kept * sizeof(size_t));
    if (opens) {
        columns->edges[before] = start;
    }
    if (closes) {
        columns->edges[before + opens] = end;
    }
    columns->count = before + opens + closes + kept;
}

void pattern_set(pattern *columns, size_t offset, size_t width, bool inside)
{
    assert(width > 0 && width <= columns->period);
    const size_t start = offset % columns->period;
    set_columns(columns, start, min_size(start + width, columns->period), inside);
    if (start + width > columns->period) {
        set_columns(columns, 0, start + width - columns->period, inside);
    }
    assert(columns->count % 2 == 0);
}

bool pattern_equals(const pattern *a, const pattern *b)
{
    return a->period == b->period && a->count == b->count &&
           memcmp(a->edges, b->edges, a->count * sizeof(size_t)) == 0;
}

size_t pattern_next(const pattern *columns, size_t offset, bool inside)
{
    /* At worst: to the end of this period, then past the first run or gap of the next. */
    for (int step = 0; step < 3; step++) {
        const size_t column = offset % columns->period;
        const size_t edge = edges_up_to(columns, column);
        if ((edge % 2 == 1) == inside) {
            return offset;
        }
        offset += (edge < columns->count ? columns->edges[edge] : columns->period) - column;
    }
    return SIZE_MAX;
}
