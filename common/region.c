/* The parts of region geometry that must look at rows. */
#include "common/region.h"

static bool touches(const gpubuf_region *region, size_t start, size_t end)
{
    if (start <= region->offset) {
        return end > region->offset;
    }
    const size_t row = (start - region->offset) / region->stride;
    const size_t row_start = region->offset + row * region->stride;
    if (row >= region->rows) {
        return false;
    }
    return start < row_start + region->bytes ||
           (row + 1 < region->rows && row_start + region->stride < end);
}

size_t region_row_classes(const gpubuf_region *region, size_t period)
{
    size_t divisor = period; /* becomes the greatest common one, by Euclid */
    for (size_t rest = region->stride % period; rest;) {
        const size_t next = divisor % rest;
        divisor = rest;
        rest = next;
    }
    return min_size(period / divisor, region->rows);
}

bool region_rows_overlap(const gpubuf_region *a, const gpubuf_region *b)
{
    if (a->stride == b->stride) {
        /* Every row of the later region lies as its first does. */
        return a->offset <= b->offset ? touches(a, b->offset, b->offset + b->bytes)
                                      : touches(b, a->offset, a->offset + a->bytes);
    }
    const gpubuf_region *const fewer = a->rows <= b->rows ? a : b;
    const gpubuf_region *const other = fewer == a ? b : a;
    /* The row in which `other` starts, and after it one of each class. */
    const size_t first =
        other->offset > fewer->offset ? (other->offset - fewer->offset) / fewer->stride : 0;
    const size_t end = min_size(first + 1 + region_row_classes(fewer, other->stride), fewer->rows);
    for (size_t row = first; row < end; row++) {
        const size_t start = fewer->offset + row * fewer->stride;
        if (touches(other, start, start + fewer->bytes)) {
            return true;
        }
    }
    return false;
}

bool region_rows_contain(const gpubuf_region *outer, const gpubuf_region *inner)
{
    const size_t distinct_rows = region_row_classes(inner, outer->stride);
    for (size_t row = 0; row < distinct_rows; row++) {
        const size_t column = (inner->offset + row * inner->stride - outer->offset) % outer->stride;
        if (column + inner->bytes > outer->bytes) {
            return false;
        }
    }
    return true;
}

gpubuf_region region_around(const gpubuf_region *a, const gpubuf_region *b, size_t limit)
{
    const gpubuf_region *const first = a->offset <= b->offset ? a : b;
    const gpubuf_region *const second = first == a ? b : a;
    const gpubuf_region span = region_span_of_both(a, b);
    const size_t stride = a->rows > 1 ? a->stride : b->stride;
    if ((a->rows | b->rows) == 1 || (b->rows > 1 && b->stride != stride)) {
        return span;
    }

    size_t row = (second->offset - first->offset) / stride;
    const size_t column = (second->offset - first->offset) % stride;
    size_t to_the_left = 0;
    size_t width = max_size(first->bytes, column + second->bytes);
    if (width >= stride) {
        /* The second starts left of the first, one row further down. */
        to_the_left = stride - column;
        width = max_size(to_the_left + first->bytes, second->bytes);
        row++;
    }
    if (width >= stride || to_the_left > first->offset) {
        return span;
    }
    const gpubuf_region tile = region_of_rows(first->offset - to_the_left, width,
                                              max_size(first->rows, row + second->rows), stride);
    return region_end(&tile) <= limit ? tile : span;
}
