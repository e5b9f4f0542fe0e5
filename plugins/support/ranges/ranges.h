/*
 * A set of byte offsets, with logarithmic cost for each call.
 *
 * It is a tree of disjoint stretches, each either solid or a repeating pattern, so that a tile or
 * a strided run costs the same whatever its number of rows. It knows no lock and no device.
 */
#ifndef COMMON_RANGES_H
#define COMMON_RANGES_H

#include "common/region.h"

struct stretch {
    size_t start, end;
    struct pattern *pattern; /* NULL: every byte is a member */
    struct stretch *left, *right;
    uint32_t priority;
};

/* All zero is empty. */
typedef struct ranges {
    struct stretch *root;
    uint32_t insertions;
} ranges;

/* Returns false to stop the walk. */
typedef bool ranges_visitor(void *user, const gpubuf_region *piece);

void ranges_clear(ranges *set);

/* Puts a region in or out. False if the heap is full: it is then partly done, and may be redone. */
bool ranges_set(ranges *set, const gpubuf_region *region, bool member);

/* Shows `visit` disjoint pieces: all of the region that is in, or out. False if it stopped. */
bool ranges_walk(const ranges *set, const gpubuf_region *region, bool member, ranges_visitor *visit,
                 void *user);

/* The first stretch that ends after `offset`, or NULL. */
struct stretch *ranges_stretch_after(const ranges *set, size_t offset);

/* Whether some byte of the region is in, or out. */
bool ranges_any(const ranges *set, const gpubuf_region *region, bool member);

static inline bool ranges_intersect(const ranges *set, const gpubuf_region *region)
{
    return set->root && ranges_any(set, region, true);
}

static inline bool ranges_cover(const ranges *set, const gpubuf_region *region)
{
    const struct stretch *const root = set->root;
    if (root && !root->pattern && root->start <= region->offset &&
        region_end(region) <= root->end) {
        return true;
    }
    return !ranges_any(set, region, false);
}

static inline bool ranges_add(ranges *set, const gpubuf_region *region)
{
    return ranges_cover(set, region) || ranges_set(set, region, true);
}

static inline bool ranges_remove(ranges *set, const gpubuf_region *region)
{
    return !ranges_intersect(set, region) || ranges_set(set, region, false);
}

#endif
