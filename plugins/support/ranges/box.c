/* The parts of box geometry that must look at planes. */
#include "plugins/support/ranges/box.h"

static size_t box_end(const struct box *box)
{
    return region_end(&box->plane) + (box->planes - 1) * box->stride;
}

/* The last plane that starts by `offset`, or else the first. */
static size_t plane_at(const struct box *box, size_t offset)
{
    return box->planes == 1 || offset <= box->plane.offset
               ? 0
               : min_size((offset - box->plane.offset) / box->stride, box->planes - 1);
}

static bool any_plane_overlaps(const struct box *box, const gpubuf_region *region)
{
    const size_t last = plane_at(box, region_end(region) - 1);
    for (size_t index = plane_at(box, region->offset); index <= last; index++) {
        const gpubuf_region plane = box_plane(box, index);
        if (region_overlaps(&plane, region)) {
            return true;
        }
    }
    return false;
}

bool box_planes_overlap(const struct box *a, const struct box *b)
{
    if (a->stride == b->stride) {
        /* Every plane of the later box lies as its first does. */
        return a->plane.offset <= b->plane.offset ? any_plane_overlaps(a, &b->plane)
                                                  : any_plane_overlaps(b, &a->plane);
    }
    const gpubuf_region a_bounds = box_bounds(a);
    const gpubuf_region b_bounds = box_bounds(b);
    const struct box *const fewer = a->planes <= b->planes ? a : b;
    const size_t planes = region_overlaps(&a_bounds, &b_bounds) ? fewer->planes : 0;
    for (size_t index = 0; index < planes; index++) {
        const gpubuf_region plane = box_plane(fewer, index);
        if (any_plane_overlaps(fewer == a ? b : a, &plane)) {
            return true;
        }
    }
    return false;
}

/* For a region that ends by the box's end. Each turn takes its rows that start in one plane. */
static bool contains_region(const struct box *outer, const gpubuf_region *inner)
{
    const bool repeats = outer->planes > 1 && inner->stride % outer->stride == 0;
    const size_t distinct_rows = repeats ? 1 : inner->rows;
    for (size_t row = 0; row < distinct_rows;) {
        const size_t start = inner->offset + row * inner->stride;
        const gpubuf_region plane = box_plane(outer, plane_at(outer, start));
        if (start >= region_end(&plane)) {
            return false;
        }
        const size_t rows =
            min_size(distinct_rows - row, (region_end(&plane) - 1 - start) / inner->stride + 1);
        const gpubuf_region part = region_of_rows(start, inner->bytes, rows, inner->stride);
        if (!region_contains(&plane, &part)) {
            return false;
        }
        row += rows;
    }
    return true;
}

bool box_planes_contain(const struct box *outer, const struct box *inner)
{
    if (inner->plane.offset < outer->plane.offset || box_end(inner) > box_end(outer)) {
        return false;
    }
    if (outer->plane.rows == 1) {
        return true;
    }
    const size_t distinct_planes = inner->stride == outer->stride ? 1 : inner->planes;
    for (size_t index = 0; index < distinct_planes; index++) {
        const gpubuf_region plane = box_plane(inner, index);
        if (!contains_region(outer, &plane)) {
            return false;
        }
    }
    return true;
}

/* The tile that has the box's columns in every row of its span, if its planes' rows line up. */
static gpubuf_region columns_of(const struct box *box, size_t row_stride)
{
    const gpubuf_region *const plane = &box->plane;
    const size_t stride = box->planes > 1 ? box->stride : plane->stride;
    const bool lines_up = stride % row_stride == 0 && plane->stride % row_stride == 0;
    if (box->planes == 1 && (plane->rows == 1 || !lines_up)) {
        return *plane;
    }
    if (!lines_up || plane->bytes >= row_stride) {
        return region_between(plane->offset, box_end(box));
    }
    const size_t rows = (box_end(box) - plane->bytes - plane->offset) / row_stride + 1;
    return region_of_rows(plane->offset, plane->bytes, rows, row_stride);
}

/* The same with each plane's span as a row. A tile within one plane is one such row. */
static gpubuf_region slabs_of(const struct box *box, size_t plane_stride)
{
    const gpubuf_region span = region_span(&box->plane);
    return box->planes == 1 && span.bytes < plane_stride ? span : box_bounds(box);
}

/* It is where the columns that have both cross the slabs that have both. */
struct box box_around(const struct box *a, const struct box *b, size_t limit)
{
    if ((a->planes | b->planes) == 1) {
        const gpubuf_region region = region_around(&a->plane, &b->plane, limit);
        return box_of(&region);
    }
    if (box_contains(a, b) || box_contains(b, a)) {
        return box_size(a) >= box_size(b) ? *a : *b;
    }
    const struct box *const grid = a->planes > 1 ? a : b;
    const size_t row_stride = grid->plane.stride;
    const gpubuf_region a_columns = columns_of(a, row_stride);
    const gpubuf_region b_columns = columns_of(b, row_stride);
    const gpubuf_region a_slabs = slabs_of(a, grid->stride);
    const gpubuf_region b_slabs = slabs_of(b, grid->stride);
    const gpubuf_region columns = region_around(&a_columns, &b_columns, limit);
    const gpubuf_region slabs = region_around(&a_slabs, &b_slabs, limit);
    const struct box lesser =
        box_of(region_size(&columns) < region_size(&slabs) ? &columns : &slabs);
    if (columns.rows == 1 || slabs.rows == 1) {
        return lesser;
    }
    const size_t column =
        (slabs.offset % row_stride + row_stride - columns.offset % row_stride) % row_stride;
    const size_t rows = (column + slabs.bytes - 1) / row_stride + 1;
    if (column > slabs.offset || rows == 1 || rows * row_stride >= slabs.stride) {
        return lesser;
    }
    const struct box crossing = {
        {slabs.offset - column, columns.bytes, rows, row_stride}, slabs.rows, slabs.stride};
    return box_end(&crossing) <= limit && box_contains(&crossing, a) && box_contains(&crossing, b)
               ? crossing
               : lesser;
}

/* Most sets are all or nothing across a box's span, which saves a look at each plane. */
static bool any_byte(const struct box *box, const ranges *set, bool member)
{
    const gpubuf_region span = region_between(box->plane.offset, box_end(box));
    if (box->planes > 1 && !ranges_any(set, &span, member)) {
        return false;
    }
    for (size_t index = 0; index < box->planes; index++) {
        const gpubuf_region plane = box_plane(box, index);
        if (member ? ranges_intersect(set, &plane) : !ranges_cover(set, &plane)) {
            return true;
        }
    }
    return false;
}

bool box_intersects_set(const struct box *box, const ranges *set)
{
    return set->root && any_byte(box, set, true);
}

bool box_is_in_set(const struct box *box, const ranges *set)
{
    return !any_byte(box, set, false);
}

bool box_add_to_set(const struct box *box, ranges *set)
{
    bool ok = true;
    for (size_t index = 0; ok && index < box->planes; index++) {
        const gpubuf_region plane = box_plane(box, index);
        ok = ranges_add(set, &plane);
    }
    return ok;
}
