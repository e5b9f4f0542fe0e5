/* Which bytes must move. */
#include "plugins/flow/async/plan.h"

#include "plugins/flow/async/copies.h"

#include <stdlib.h>

void pieces_free(struct pieces *pieces)
{
    free(pieces->items);
    *pieces = (struct pieces){0};
}

size_t pieces_size(const struct pieces *pieces)
{
    size_t bytes = 0;
    for (size_t i = 0; i < pieces->count; i++) {
        bytes += region_size(&pieces->items[i]);
    }
    return bytes;
}

gpubuf_region pieces_span(const struct pieces *pieces)
{
    assert(pieces->count > 0);
    gpubuf_region span = region_span(pieces->items);
    for (size_t i = 1; i < pieces->count; i++) {
        span = region_span_of_both(&span, &pieces->items[i]);
    }
    return span;
}

/* A walk cuts a tile where the set's stretches meet; joined again, it is one driver copy. */
static bool join(gpubuf_region *last, const gpubuf_region *piece)
{
    if ((last->rows | piece->rows) == 1 && region_end(last) == piece->offset) {
        *last = region_between(last->offset, region_end(piece));
        return true;
    }
    if (last->bytes != piece->bytes || piece->offset <= last->offset) {
        return false;
    }
    const size_t stride = last->rows > 1 ? last->stride : piece->offset - last->offset;
    if (piece->offset != last->offset + last->rows * stride ||
        (piece->rows > 1 && piece->stride != stride) || (last->rows | piece->rows) == 1) {
        return false;
    }
    *last = region_of_rows(last->offset, last->bytes, last->rows + piece->rows, stride);
    return true;
}

bool pieces_add(struct pieces *pieces, const gpubuf_region *piece)
{
    if (pieces->count && join(&pieces->items[pieces->count - 1], piece)) {
        return true;
    }
    if (pieces->count == pieces->capacity) {
        const size_t capacity = 2 * pieces->capacity + 4;
        gpubuf_region *const items = realloc(pieces->items, capacity * sizeof *items);
        if (!items) {
            return false;
        }
        pieces->items = items;
        pieces->capacity = capacity;
    }
    pieces->items[pieces->count++] = *piece;
    return true;
}

static bool append(void *pieces, const gpubuf_region *piece)
{
    return pieces_add(pieces, piece);
}

bool pieces_add_from(struct pieces *pieces, const ranges *set, const gpubuf_region *region,
                     bool member)
{
    if (!ranges_any(set, region, !member)) {
        return pieces_add(pieces, region);
    }
    return ranges_walk(set, region, member, append, pieces);
}

bool pieces_add_from_box(struct pieces *pieces, const ranges *set, const struct box *box,
                         bool member)
{
    bool ok = true;
    for (size_t index = 0; ok && index < box->planes; index++) {
        const gpubuf_region plane = box_plane(box, index);
        ok = pieces_add_from(pieces, set, &plane, member);
    }
    return ok;
}

static bool select_parts(const struct pieces *pieces, const ranges *set, bool member,
                         struct pieces *out)
{
    for (size_t i = 0; i < pieces->count; i++) {
        if (!pieces_add_from(out, set, &pieces->items[i], member)) {
            return false;
        }
    }
    return true;
}

bool pieces_keep(struct pieces *pieces, const ranges *set, bool member)
{
    struct pieces kept = {0};
    const bool ok = select_parts(pieces, set, member, &kept);
    pieces_free(pieces);
    *pieces = kept;
    return ok;
}

bool plan_missing(const struct copy *copy, const struct box *box, struct pieces *out)
{
    assert_locked(&copy->buffer->lock);
    const ranges *const written = &copy->buffer->written;
    return pieces_add_from_box(out, &copy->stale, box, true) &&
           (box_is_in_set(box, written) || pieces_keep(out, written, true));
}

bool plan_take(const struct copy *source, struct pieces *missing, struct pieces *taken)
{
    return select_parts(missing, &source->stale, false, taken) &&
           (taken->count == 0 || pieces_keep(missing, &source->stale, true));
}

bool plan_current(const struct copy *copy, struct pieces *out)
{
    assert_locked(&copy->buffer->lock);
    const struct box box = copy_box(copy);
    return pieces_add_from_box(out, &copy->stale, &box, false) &&
           pieces_keep(out, &copy->buffer->written, true);
}

bool plan_only_here(const struct copy *copy, struct pieces *out)
{
    bool ok = plan_current(copy, out);
    struct copy_search search = copies_overlapping(copy->buffer, &copy->extent);
    for (const struct copy *other; ok && out->count && (other = copies_next(&search));) {
        if (other != copy) {
            ok = pieces_keep(out, &other->stale, true);
        }
    }
    return ok;
}

static bool add_size(void *bytes, const gpubuf_region *piece)
{
    *(size_t *)bytes += region_size(piece);
    return true;
}

bool plan_is_all_that_is_stale(const struct copy *copy, const struct box *box,
                               const struct pieces *pieces)
{
    assert_locked(&copy->buffer->lock);
    size_t stale_bytes = 0;
    for (size_t index = 0; index < box->planes; index++) {
        const gpubuf_region plane = box_plane(box, index);
        (void)ranges_walk(&copy->stale, &plane, true, add_size, &stale_bytes);
    }
    bool is_all = !pieces->may_overlap && stale_bytes == pieces_size(pieces);
    for (size_t i = 0; is_all && i < pieces->count; i++) {
        is_all = ranges_cover(&copy->stale, &pieces->items[i]);
    }
    return is_all;
}
