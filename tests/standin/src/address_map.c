/* The map from addresses to allocations, and walks over the ranges that work declares. */
#include "tests/standin/src/memory.h"

static struct span *allocations;
static struct span *dead; /* allocations that a reset of their device destroyed */
static uintptr_t allocation_cursor;

static void forget_dead(uintptr_t start, uintptr_t end)
{
    for (struct span *span; (span = spans_first(dead, start, end));) {
        spans_remove(&dead, span);
        private_free(span, sizeof *span);
    }
}

void allocation_remember_as_dead(const struct allocation *allocation)
{
    struct span *span = private_alloc(sizeof *span);
    *span = (struct span){.start = allocation->span.start, .end = allocation->span.end};
    spans_insert(&dead, span);
}

void report_if_dead(uintptr_t address)
{
    if (spans_first(dead, address, address + 1))
        violation("the memory at %p died when its device was reset", as_pointer(address));
}

struct allocation *allocation_add(enum allocation_kind kind, CUcontext context, uintptr_t start,
                                  size_t bytes)
{
    assert_driver_locked();
    struct allocation *allocation = private_alloc(sizeof *allocation);
    *allocation = (struct allocation){.span = {.start = start, .end = start + bytes},
                                      .kind = kind,
                                      .context = context,
                                      .key = start,
                                      .readers = ~0U,
                                      .writers = ~0U,
                                      .own_pages = {.bytes = bytes},
                                      .used_pages = &allocation->own_pages};
    forget_dead(start, start + bytes);
    spans_insert(&allocations, &allocation->span);
    return allocation;
}

void allocation_remove(struct allocation *allocation)
{
    assert_driver_locked();
    spans_remove(&allocations, &allocation->span);
    used_pages_clear(&allocation->own_pages);
    private_free(allocation, sizeof *allocation);
}

struct allocation *allocation_first(uintptr_t start, uintptr_t end)
{
    assert_driver_locked();
    return spans_first(allocations, start, end);
}

struct allocation *allocation_at(uintptr_t address)
{
    struct allocation *allocation = allocation_first(address, address + 1);
    return allocation && !allocation->freed ? allocation : NULL;
}

standin_range allocation_whole(const struct allocation *allocation)
{
    return (standin_range){.address = as_pointer(allocation->span.start),
                           .bytes = allocation->span.end - allocation->span.start,
                           .mode = STANDIN_WRITE};
}

bool allocation_is_host(const struct allocation *allocation)
{
    return allocation->kind == MEMORY_LOCKED || allocation->kind == MEMORY_REGISTERED;
}

bool is_device_address(uintptr_t address)
{
    return address >= FIRST_ALLOCATED_ADDRESS &&
           address < FIRST_RESERVED_ADDRESS + ADDRESS_SPACE_BYTES;
}

bool range_bounds(const standin_range *range, uintptr_t *start, uintptr_t *end)
{
    *start = (uintptr_t)range->address;
    return !__builtin_mul_overflow(range->rows ? range->rows - 1 : 0, range->pitch, end) &&
           !__builtin_add_overflow(*end, range->bytes, end) &&
           !__builtin_add_overflow(*end, *start, end);
}

static bool permits(const struct allocation *allocation, standin_mode mode, CUcontext context,
                    enum reach reach)
{
    const unsigned owner = 1U << device_of(allocation->context);
    const unsigned user = 1U << device_of(context);
    const unsigned allowed = mode & STANDIN_WRITE ? allocation->writers : allocation->readers;
    if (reach == REACH_BY_COPY)
        return (allowed & (owner | user)) != 0;
    if (allocation->kind == MEMORY_DEVICE)
        return owner == user || (!allocation->stream_ordered && (context->enabled_peers & owner));
    return (allowed & user) != 0;
}

bool range_is_reachable(const standin_range *range, CUcontext context, enum reach reach)
{
    uintptr_t at = 0;
    uintptr_t end = 0;
    if (!range_bounds(range, &at, &end))
        return false;
    while (at < end) {
        const struct allocation *allocation = allocation_at(at);
        if (!allocation)
            report_if_dead(at);
        if (!allocation || !permits(allocation, range->mode, context, reach))
            return false;
        at = allocation->span.end;
        if (at < end && allocation->kind != MEMORY_MAPPING)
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
    struct allocation *allocation = piece->allocation;
    if (!allocation || piece->address < allocation->span.start ||
        piece->address >= allocation->span.end)
        allocation = allocation_first(piece->address, piece->address + 1);
    piece->allocation = allocation;
    piece->key = piece->address;
    piece->bytes = piece->row_left;
    if (allocation) {
        piece->key = allocation->key + (piece->address - allocation->span.start);
        if (piece->bytes > allocation->span.end - piece->address)
            piece->bytes = allocation->span.end - piece->address;
    }
    piece->row_left -= piece->bytes;
    return true;
}

static uint8_t *view_piece(const struct piece *piece, bool overwrites)
{
    struct allocation *allocation = piece->allocation;
    if (!is_device_address(piece->address))
        return as_pointer(piece->address);
    if (!allocation->bytes)
        allocation->bytes = allocation->kind == MEMORY_MAPPING
                                ? mapping_bytes(allocation)
                                : private_alloc(allocation->own_pages.bytes);
    const size_t offset = piece->address - allocation->span.start;
    noise_on_first_use(allocation->used_pages, allocation->bytes, offset, piece->bytes, overwrites);
    return allocation->bytes + offset;
}

void *allocation_view(const standin_range *range, bool overwrites)
{
    uint8_t *first = NULL;
    for (struct piece piece = piece_start(range); piece_next(&piece);) {
        if (!piece.allocation)
            return NULL;
        uint8_t *bytes = view_piece(&piece, overwrites);
        if (!first)
            first = bytes;
    }
    return first;
}

uintptr_t find_unused_addresses(struct span *taken, uintptr_t first, uintptr_t *cursor,
                                size_t bytes, size_t alignment)
{
    if (bytes > ADDRESS_SPACE_BYTES || alignment > ADDRESS_SPACE_BYTES)
        return 0;
    for (int pass = 0; pass < 2; pass++) {
        uintptr_t at = pass == 0 && *cursor ? *cursor : first;
        for (;;) {
            at = (at + alignment - 1) & ~(alignment - 1);
            if (at + bytes > first + ADDRESS_SPACE_BYTES)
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

uintptr_t allocations_find_room(size_t bytes)
{
    return find_unused_addresses(allocations, FIRST_ALLOCATED_ADDRESS, &allocation_cursor, bytes,
                                 ALLOCATION_ALIGNMENT);
}

void allocations_reset(void)
{
    allocations = NULL;
    dead = NULL;
    allocation_cursor = 0;
}
