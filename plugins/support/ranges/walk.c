/* Reading a set: which pieces of a region are in it, and which are not. */
#include "plugins/support/ranges/layers.h"
#include "plugins/support/ranges/tree.h"

typedef bool layers_walker(const struct layer *top, const gpubuf_region *region, bool member,
                           const piece_sink *sink);

/* What to do with the pieces of the region that lie in one layered stretch. */
typedef struct within_stretch {
    layers_walker *walker;
    const struct layer *layers;
    bool member;
    const piece_sink *sink;
} within_stretch;

static bool walk_within(void *user, const gpubuf_region *piece)
{
    const within_stretch *const within = user;
    return within->walker(within->layers, piece, within->member, within->sink);
}

static bool walk(const ranges *set, const gpubuf_region *region, bool member, layers_walker *walker,
                 const piece_sink *sink)
{
    const size_t end = region_end(region);
    for (size_t start = region->offset; start < end;) {
        const struct stretch *const stretch = tree_first_after(set, start);
        const bool in_stretch = stretch && stretch->start <= start;
        const size_t stop = in_stretch ? stretch->end : stretch ? stretch->start : end;
        if (in_stretch && stretch->layers) {
            within_stretch within = {walker, stretch->layers, member, sink};
            if (!split_between(region, start, stop, &(piece_sink){walk_within, &within})) {
                return false;
            }
        } else if (in_stretch == member && !split_between(region, start, stop, sink)) {
            return false;
        }
        start = stop;
    }
    return true;
}

bool ranges_walk(const ranges *set, const gpubuf_region *region, bool member, ranges_visitor *visit,
                 void *user)
{
    return walk(set, region, member, layers_walk, &(piece_sink){visit, user});
}

bool ranges_walk_roughly(const ranges *set, const gpubuf_region *region, bool member,
                         ranges_visitor *visit, void *user)
{
    return walk(set, region, member, layers_walk_roughly, &(piece_sink){visit, user});
}

bool ranges_any(const ranges *set, const gpubuf_region *region, bool member)
{
    return !walk(set, region, member, layers_walk, &refuse_any_piece);
}

bool ranges_have_other_stride(const ranges *set, const gpubuf_region *region, size_t *stride)
{
    for (const struct stretch *stretch = tree_first_after(set, region->offset);
         stretch && stretch->start < region_end(region);
         stretch = tree_first_after(set, stretch->end)) {
        for (const struct layer *layer = stretch->layers; layer; layer = layer->below) {
            if (*stride && *stride != layer->columns.period) {
                return true;
            }
            *stride = layer->columns.period;
        }
    }
    return false;
}
