/* The map from addresses to allocations, and walks over the ranges that work declares. */
#include "region.h"

static struct span *regions;
static struct span *dead; /* allocations that a reset of their device destroyed */
static uintptr_t allocation_cursor;

static void forget_dead(uintptr_t start, uintptr_t end)
{
    for (struct span *span; (span = spans_first(dead, start, end));) {
        spans_remove(&dead, span);
        heap_free(span, sizeof *span);
    }
}

void region_remember_as_dead(const struct region *region)
{
    struct span *span = heap_alloc(sizeof *span);
    *span = (struct span){.start = region->span.start, .end = region->span.end};
    spans_insert(&dead, span);
}

void report_if_dead(uintptr_t address)
{
    if (spans_first(dead, address, address + 1))
        violation("the memory at %p died when its device was reset", as_pointer(address));
}

struct region *region_add(enum region_kind kind, CUcontext context, uintptr_t start, size_t bytes)
{
    struct region *region = heap_alloc(sizeof *region);
    *region = (struct region){.span = {.start = start, .end = start + bytes},
                              .kind = kind,
                              .context = context,
                              .key = start,
                              .readers = ~0U,
                              .writers = ~0U,
                              .own = {.bytes = bytes},
                              .freshness = &region->own};
    forget_dead(start, start + bytes);
    spans_insert(&regions, &region->span);
    return region;
}

void region_remove(struct region *region)
{
    spans_remove(&regions, &region->span);
    freshness_clear(&region->own);
    heap_free(region, sizeof *region);
}

struct region *region_first(uintptr_t start, uintptr_t end)
{
    return spans_first(regions, start, end);
}

struct region *region_at(uintptr_t address)
{
    struct region *region = region_first(address, address + 1);
    return region && !region->freed ? region : NULL;
}

standin_range region_whole(const struct region *region)
{
    return (standin_range){.address = as_pointer(region->span.start),
                           .bytes = region->span.end - region->span.start,
                           .mode = STANDIN_WRITE};
}

bool region_is_host(const struct region *region)
{
    return region->kind == REGION_LOCKED || region->kind == REGION_REGISTERED;
}

bool is_device_address(uintptr_t address)
{
    return address >= ALLOCATION_ARENA && address < RESERVATION_ARENA + ARENA_BYTES;
}

bool range_bounds(const standin_range *range, uintptr_t *start, uintptr_t *end)
{
    *start = (uintptr_t)range->address;
    return !__builtin_mul_overflow(range->rows ? range->rows - 1 : 0, range->pitch, end) &&
           !__builtin_add_overflow(*end, range->bytes, end) &&
           !__builtin_add_overflow(*end, *start, end);
}

static bool permits(const struct region *region, standin_mode mode, CUcontext context,
                    enum reach reach)
{
    const unsigned owner = 1U << device_of(region->context);
    const unsigned user = 1U << device_of(context);
    const unsigned allowed = mode & STANDIN_WRITE ? region->writers : region->readers;
    if (reach == REACH_BY_COPY)
        return (allowed & (owner | user)) != 0;
    if (region->kind == REGION_DEVICE)
        return owner == user || (!region->stream_ordered && (context->enabled_peers & owner));
    return (allowed & user) != 0;
}

bool range_is_reachable(const standin_range *range, CUcontext context, enum reach reach)
{
    uintptr_t at = 0;
    uintptr_t end = 0;
    if (!range_bounds(range, &at, &end))
        return false;
    while (at < end) {
        const struct region *region = region_at(at);
        if (!region)
            report_if_dead(at);
        if (!region || !permits(region, range->mode, context, reach))
            return false;
        at = region->span.end;
        if (at < end && region->kind != REGION_MAPPING)
            return false;
    }
    return true;
}

struct piece piece_start(const standin_range *range)
{
    return (struct piece){.range = range};
}

static bool begin_row(struct piece *piece)
{
    const standin_range *range = piece->range;
    const size_t rows = range->rows ? range->rows : 1;
    if (piece->rows_begun == rows || !range->bytes)
        return false;
    const size_t together = range->pitch == range->bytes ? rows : 1;
    piece->address = (uintptr_t)range->address + piece->rows_begun * range->pitch;
    piece->row_left = together * range->bytes;
    piece->rows_begun += together;
    return true;
}

bool piece_next(struct piece *piece)
{
    piece->address += piece->bytes;
    if (!piece->row_left && !begin_row(piece))
        return false;
    struct region *region = piece->region;
    if (!region || piece->address < region->span.start || piece->address >= region->span.end)
        region = region_first(piece->address, piece->address + 1);
    piece->region = region;
    piece->key = piece->address;
    piece->bytes = piece->row_left;
    if (region) {
        piece->key = region->key + (piece->address - region->span.start);
        if (piece->bytes > region->span.end - piece->address)
            piece->bytes = region->span.end - piece->address;
    }
    piece->row_left -= piece->bytes;
    return true;
}

static uint8_t *view_piece(const struct piece *piece, bool overwrites)
{
    struct region *region = piece->region;
    if (!is_device_address(piece->address))
        return as_pointer(piece->address);
    if (!region->bytes)
        region->bytes =
            region->kind == REGION_MAPPING ? mapping_bytes(region) : heap_alloc(region->own.bytes);
    const size_t offset = piece->address - region->span.start;
    noise_on_first_use(region->freshness, region->bytes, offset, piece->bytes, overwrites);
    return region->bytes + offset;
}

void *region_view(const standin_range *range, bool overwrites)
{
    uint8_t *first = NULL;
    for (struct piece piece = piece_start(range); piece_next(&piece);) {
        if (!piece.region)
            return NULL;
        uint8_t *bytes = view_piece(&piece, overwrites);
        if (!first)
            first = bytes;
    }
    return first;
}

uintptr_t arena_find(struct span *taken, uintptr_t arena, uintptr_t *cursor, size_t bytes,
                     size_t alignment)
{
    if (bytes > ARENA_BYTES || alignment > ARENA_BYTES)
        return 0;
    for (int pass = 0; pass < 2; pass++) {
        uintptr_t at = pass == 0 && *cursor ? *cursor : arena;
        for (;;) {
            at = (at + alignment - 1) & ~(alignment - 1);
            if (at + bytes > arena + ARENA_BYTES)
                break;
            const struct span *in_the_way = spans_first(taken, at, at + bytes);
            if (!in_the_way) {
                *cursor = at + bytes;
                return at;
            }
            at = in_the_way->end;
        }
    }
    return 0;
}

uintptr_t regions_find_room(size_t bytes)
{
    return arena_find(regions, ALLOCATION_ARENA, &allocation_cursor, bytes, ALLOCATION_ALIGNMENT);
}

void regions_reset(void)
{
    regions = NULL;
    dead = NULL;
    allocation_cursor = 0;
}
