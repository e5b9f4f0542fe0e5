/*
 * Exact geometry of boxes: regions of one shape, its *planes*, a fixed stride apart.
 *
 *     planes    ## ## ##        ## ## ##        ## ## ##
 *     bounds    --------        --------        --------
 *
 * A box's *bounds* are the region that has each plane's span as a row. Indexes know only regions,
 * so they are searched by the bounds, and what they find is then compared with the box itself.
 * A region is a box of one plane, and for that each function here is the region's own.
 */
#ifndef PLUGINS_SUPPORT_RANGES_BOX_H
#define PLUGINS_SUPPORT_RANGES_BOX_H

#include "plugins/support/ranges/ranges.h"

struct box {
    gpubuf_region plane; /* the first; if there are several, it has several rows */
    size_t planes;
    size_t stride; /* at least a plane's span; zero for one plane */
};

static inline struct box box_of(const gpubuf_region *region)
{
    return (struct box){*region, 1, 0};
}

static inline gpubuf_region box_plane(const struct box *box, size_t index)
{
    gpubuf_region plane = box->plane;
    plane.offset += index * box->stride;
    return plane;
}

static inline size_t box_size(const struct box *box)
{
    return box->planes * region_size(&box->plane);
}

static inline gpubuf_region box_bounds(const struct box *box)
{
    const gpubuf_region *const plane = &box->plane;
    return box->planes == 1 ? *plane
                            : region_of_rows(plane->offset, region_end(plane) - plane->offset,
                                             box->planes, box->stride);
}

static inline bool box_equals(const struct box *a, const struct box *b)
{
    return a->planes == b->planes && a->stride == b->stride && region_equals(&a->plane, &b->plane);
}

/* These two are for boxes of which one at least has several planes. */
bool box_planes_overlap(const struct box *a, const struct box *b);
bool box_planes_contain(const struct box *outer, const struct box *inner);

static inline bool box_overlaps(const struct box *a, const struct box *b)
{
    return (a->planes | b->planes) == 1 ? region_overlaps(&a->plane, &b->plane)
                                        : box_planes_overlap(a, b);
}

static inline bool box_overlaps_region(const struct box *box, const gpubuf_region *region)
{
    const struct box other = box_of(region);
    return box_overlaps(box, &other);
}

/* A row of `inner` that runs from one plane of `outer` into the next does not count as in it. */
static inline bool box_contains(const struct box *outer, const struct box *inner)
{
    return (outer->planes | inner->planes) == 1 ? region_contains(&outer->plane, &inner->plane)
                                                : box_planes_contain(outer, inner);
}

/* A box that contains both and ends by `limit`: on their grid if they share one, or else a region.
 */
struct box box_around(const struct box *a, const struct box *b, size_t limit);

/* ranges_intersect, ranges_cover and ranges_add for a box. */
bool box_intersects_set(const struct box *box, const ranges *set);
bool box_is_in_set(const struct box *box, const ranges *set);
bool box_add_to_set(const struct box *box, ranges *set);

#endif
