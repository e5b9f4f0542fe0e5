/*
 * A set of byte offsets: which bytes of a buffer are stale, say, or have been written. Its size
 * follows the number of regions put in and out, and not their rows. It knows no lock and no device.
 *
 * The set is a search tree of disjoint stretches. A stretch is solid, or has layers: repeating
 * patterns, one for each stride that was used there. The topmost layer over a byte decides it.
 *
 *   regions put in    ######          ##  ##  ##  ##  ##  ##
 *   then taken out                    ---      ---      ---
 *
 *   layers                            out: 3 of every 9
 *                                     in:  2 of every 4
 *   stretches         [solid]         [                    ]
 *   members           ######              ##  #   ##  ##   #
 *
 *   member    a byte that is in the set
 *   stretch   the bytes between two offsets, outside of which the set has none       tree.c
 *   layer     a pattern, and whether its bytes are in or out                         layers.c
 *   pattern   the bytes whose column, their offset modulo a period, is in some runs  pattern.c
 *   piece     a region that a walk shows                                             walk.c
 *
 * With one stride, a call costs the logarithm of the number of stretches. Where strides mix, the
 * exact answer can take a piece for each plane of a grid, and at worst for each row: see split.h.
 */
#ifndef PLUGINS_SUPPORT_RANGES_RANGES_H
#define PLUGINS_SUPPORT_RANGES_RANGES_H

#include "common/region.h"

struct stretch {
    size_t start, end;
    struct layer *layers; /* the top one; NULL if every byte is a member */
    struct stretch *left, *right;
    uint32_t priority;
};

/* All zero is empty. */
typedef struct ranges {
    struct stretch *root; /* NULL exactly when the set is empty, unless a change has failed */
    uint32_t insertions;  /* the seed of the next stretch's priority */
} ranges;

/* Returns false to stop the walk. */
typedef bool ranges_visitor(void *user, const gpubuf_region *piece);

void ranges_clear(ranges *set);

/*
 * Puts a region in or out. False if malloc fails. Then each of the region's bytes is either as it
 * was or as asked, and the call may be repeated.
 */
bool ranges_set(ranges *set, const gpubuf_region *region, bool member);

/*
 * Shows `visit` all of the region that is in, or out, as disjoint pieces in no fixed order. False
 * if it stopped. It allocates nothing.
 */
bool ranges_walk(const ranges *set, const gpubuf_region *region, bool member, ranges_visitor *visit,
                 void *user);

/*
 * The same in fewer pieces, since it shows each layer whole. They may overlap, and may include
 * bytes of the region that a higher layer has changed.
 */
bool ranges_walk_roughly(const ranges *set, const gpubuf_region *region, bool member,
                         ranges_visitor *visit, void *user);

/*
 * Whether a layer within the region's span has another period than `*stride`. If that is 0, it
 * becomes the first period found, so that several sets can be asked in turn.
 */
bool ranges_have_other_stride(const ranges *set, const gpubuf_region *region, size_t *stride);

/* Whether some byte of the region is in, or out. */
bool ranges_any(const ranges *set, const gpubuf_region *region, bool member);

static inline bool ranges_intersect(const ranges *set, const gpubuf_region *region)
{
    return set->root && ranges_any(set, region, true);
}

static inline bool ranges_cover(const ranges *set, const gpubuf_region *region)
{
    /* Most sets are one solid stretch, and every action asks. */
    const struct stretch *const root = set->root;
    if (root && !root->layers && root->start <= region->offset && region_end(region) <= root->end) {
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
