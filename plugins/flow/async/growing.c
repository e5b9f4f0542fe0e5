/* Telling that an operand grows, and giving it room to. */
#include "plugins/flow/async/growing.h"

#include "plugins/flow/async/copies.h"

enum {
    /* An operand with more than this part new grows fast enough by itself, or is the next tile. */
    MOST_NEW_PART = 4,
    /* A tile that is then used with one halo, and with another, has stopped growing. */
    LEAST_TIMES_OUTGROWN = 2,
    SPARE_PART = 2
};

/* For two ranges, or two tiles with one corner and stride; otherwise zero. */
static size_t bytes_in_common(const gpubuf_region *a, const gpubuf_region *b)
{
    if (a->rows == 1 && b->rows == 1) { /* the caller has found that they overlap */
        return min_size(region_end(a), region_end(b)) - max_size(a->offset, b->offset);
    }
    return a->offset == b->offset && a->stride == b->stride
               ? min_size(a->rows, b->rows) * min_size(a->bytes, b->bytes)
               : 0;
}

const struct copy *growing_find_last(const struct buffer *buffer, int device,
                                     const struct box *needed)
{
    const size_t size = region_size(&needed->plane);
    const gpubuf_region bounds = box_bounds(needed);
    const struct copy *best = NULL;
    size_t least = size - size / MOST_NEW_PART;
    struct copy_search search = copies_overlapping(buffer, &bounds);
    for (const struct copy *copy; (copy = copies_next(&search));) {
        const struct box box = copy_box(copy);
        const bool is_alike =
            copy->place == device && box.planes == needed->planes && box.stride == needed->stride;
        const size_t common = is_alike ? bytes_in_common(&box.plane, &needed->plane) : 0;
        if (common >= least && common < size) {
            best = copy;
            least = common;
        }
    }
    return best;
}

/* One plane of a window that is being outgrown. A range or a tile is its own only plane. */
struct growth {
    gpubuf_region last, needed;
    size_t spare;       /* the most to add */
    size_t bytes_after; /* how much further its end may go */
    size_t element_size;
};

static size_t round_down(size_t bytes, size_t unit)
{
    return bytes - bytes % unit;
}

static gpubuf_region longer_range(const struct growth *growth)
{
    const gpubuf_region *const range = &growth->needed;
    const bool goes_down = range->offset < growth->last.offset;
    const bool goes_up = region_end(range) > region_end(&growth->last);
    const size_t each =
        round_down(growth->spare / (goes_down && goes_up ? 2 : 1), growth->element_size);
    return region_between(range->offset - (goes_down ? min_size(each, range->offset) : 0),
                          region_end(range) + (goes_up ? min_size(each, growth->bytes_after) : 0));
}

/* A row's length is the window's pitch, so it keeps what it can of the stride's alignment. */
static size_t pitch_unit(size_t element_size, const gpubuf_region *tile)
{
    size_t unit = element_size;
    while (unit % GPUBUF_ALIGNMENT && tile->stride % (2 * unit) == 0 &&
           2 * unit <= tile->bytes / MOST_NEW_PART) {
        unit *= 2;
    }
    return unit;
}

static gpubuf_region larger_tile(const struct growth *growth)
{
    const gpubuf_region *const tile = &growth->needed;
    /* A side that the last window had spare on is growing too, though it has not yet run out. */
    const bool gets_longer = tile->rows != growth->last.rows;
    gpubuf_region grown = *tile;
    if (tile->bytes != growth->last.bytes) {
        const size_t wanted =
            min_size(growth->spare / (gets_longer ? 2 : 1) / tile->rows, growth->bytes_after);
        const size_t bytes = round_down(min_size(tile->bytes + wanted, tile->stride),
                                        pitch_unit(growth->element_size, tile));
        grown.bytes = max_size(tile->bytes, bytes);
    }
    const size_t wider_by = grown.bytes - tile->bytes;
    if (gets_longer) {
        grown.rows += min_size((growth->spare - wider_by * tile->rows) / grown.bytes,
                               (growth->bytes_after - wider_by) / tile->stride);
    }
    return region_of_rows(grown.offset, grown.bytes, grown.rows, grown.stride);
}

struct window_choice growing_choose(const struct copy *last, const struct box *needed,
                                    size_t most_spare)
{
    if (last->times_outgrown < LEAST_TIMES_OUTGROWN) {
        return (struct window_choice){*needed, (uint8_t)(last->times_outgrown + 1), false};
    }
    const gpubuf_storage *const storage = last->buffer->storage;
    const gpubuf_region *const plane = &needed->plane;
    struct growth growth = {
        .last = copy_box(last).plane,
        .needed = *plane,
        .spare = min_size(region_size(plane) / SPARE_PART, most_spare / needed->planes),
        .bytes_after = storage->bytes - (region_end(plane) + (needed->planes - 1) * needed->stride),
        .element_size = storage->element_size};
    if (needed->planes > 1) {
        growth.bytes_after =
            min_size(growth.bytes_after, needed->stride - region_span(plane).bytes);
    }
    struct box grown = *needed;
    grown.plane = plane->rows == 1 ? longer_range(&growth) : larger_tile(&growth);
    if (grown.planes > 1 && grown.plane.rows == 1) { /* its rows now touch, so it is a tile */
        const gpubuf_region tile = box_bounds(&grown);
        grown = box_of(&tile);
    }
    return (struct window_choice){grown, LEAST_TIMES_OUTGROWN, true};
}
