/* Exact geometry of regions: runs of bytes a fixed stride apart. */
#ifndef COMMON_REGION_H
#define COMMON_REGION_H

#include "common/compiler.h"

#include <gpubuf/flow.h>

static inline gpubuf_region region_between(size_t start, size_t end)
{
    return (gpubuf_region){start, end - start, 1, end - start};
}

/* In the one form that every function here expects: rows that touch are a single row. */
static inline gpubuf_region region_of_rows(size_t offset, size_t bytes, size_t rows, size_t stride)
{
    if (rows == 1 || bytes == stride) {
        return region_between(offset, offset + bytes * rows);
    }
    return (gpubuf_region){offset, bytes, rows, stride};
}

static inline size_t region_end(const gpubuf_region *region)
{
    return region->offset + (region->rows - 1) * region->stride + region->bytes;
}

static inline size_t region_size(const gpubuf_region *region)
{
    return region->rows * region->bytes;
}

static inline gpubuf_region region_span(const gpubuf_region *region)
{
    return region_between(region->offset, region_end(region));
}

static inline gpubuf_region region_span_of_both(const gpubuf_region *a, const gpubuf_region *b)
{
    return region_between(min_size(a->offset, b->offset), max_size(region_end(a), region_end(b)));
}

static inline bool region_equals(const gpubuf_region *a, const gpubuf_region *b)
{
    return a->offset == b->offset && a->bytes == b->bytes && a->rows == b->rows &&
           a->stride == b->stride;
}

static inline bool region_spans_overlap(const gpubuf_region *a, const gpubuf_region *b)
{
    return a->offset < region_end(b) && b->offset < region_end(a);
}

/*
 * After how many rows the region meets anything with that period as it did before: the least common
 * multiple of the two strides, in rows. It is never more than the region has.
 */
size_t region_row_classes(const gpubuf_region *region, size_t period);

/* For regions whose spans overlap, and of which one at least has several rows. */
bool region_rows_overlap(const gpubuf_region *a, const gpubuf_region *b);

/* For an `outer` of several rows whose span contains that of `inner`. */
bool region_rows_contain(const gpubuf_region *outer, const gpubuf_region *inner);

static inline bool region_overlaps(const gpubuf_region *a, const gpubuf_region *b)
{
    return region_spans_overlap(a, b) && ((a->rows | b->rows) == 1 || region_rows_overlap(a, b));
}

static inline bool region_contains(const gpubuf_region *outer, const gpubuf_region *inner)
{
    return outer->offset <= inner->offset && region_end(inner) <= region_end(outer) &&
           (outer->rows == 1 || region_rows_contain(outer, inner));
}

/* A region that contains both and ends by `limit`: a tile where one will do, or else their span. */
gpubuf_region region_around(const gpubuf_region *a, const gpubuf_region *b, size_t limit);

#endif
