/* Divides a region by the claims that cover it. Pure arithmetic: it allocates nothing. */
#include "plugins/flow/check/claims.h"

#include "common/region.h"

/* Whether the region holds that byte; lowers `*until` to where the answer changes. */
static bool covers(const gpubuf_region *region, size_t offset, size_t *until)
{
    if (region->rows == 0) {
        return false;
    }
    if (offset < region->offset) {
        *until = min_size(*until, region->offset);
        return false;
    }
    const size_t row = (offset - region->offset) / region->stride;
    if (row >= region->rows) {
        return false;
    }
    const size_t start = region->offset + row * region->stride;
    const bool inside = offset < start + region->bytes;
    *until = min_size(*until, start + (inside ? region->bytes : region->stride));
    return inside;
}

static unsigned declared_bits(const claim *owner)
{
    const bool writable = owner->mode != GPUBUF_READ && !owner->cancelled;
    return BYTE_HELD | (writable ? BYTE_WRITABLE : 0) |
           (owner->mode == GPUBUF_WRITE ? BYTE_OVERWRITE : 0);
}

piece pieces_of(const claim *claims, const gpubuf_region *region)
{
    return (piece){.offset = region->offset, .claims = claims, .region = region};
}

bool piece_next(piece *each)
{
    const gpubuf_region *region = each->region;
    size_t row_end = region->offset + each->row * region->stride + region->bytes;
    each->offset += each->bytes;
    if (each->offset == row_end) {
        each->row++;
        row_end += region->stride;
        each->offset = row_end - region->bytes;
    }
    if (each->row >= region->rows) {
        return false;
    }
    size_t until = row_end;
    each->bits = 0;
    for (const claim *other = each->claims; other; other = other->next) {
        each->bits |= covers(&other->region, each->offset, &until) ? declared_bits(other) : 0;
        each->bits |= covers(&other->zone, each->offset, &until) ? BYTE_WATCHED : 0;
    }
    each->bytes = until - each->offset;
    return true;
}

gpubuf_region zone_around(const gpubuf_region *region, size_t margin)
{
    const size_t bytes = region->bytes + 2 * margin;
    if (bytes >= region->stride) {
        return region_between(region->offset - margin, region_end(region) + margin);
    }
    return region_of_rows(region->offset - margin, bytes, region->rows, region->stride);
}

unsigned char *claim_address(const claim *owner, size_t offset)
{
    const size_t distance = offset - owner->region.offset;
    return owner->pointer + distance / owner->region.stride * owner->pitch +
           distance % owner->region.stride;
}
