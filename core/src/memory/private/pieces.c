/* Finding, cutting and merging the pieces of a private pool. */
#include "core/src/memory/private/pieces.h"

#include "core/src/base/checks.h"

#include <stdlib.h>

static bool is_free(const struct piece *piece)
{
    return piece && piece->free_link;
}

static char *end_of(const struct piece *piece)
{
    return piece->address + piece->bytes;
}

static void list_as_free(struct pieces *self, struct piece *piece)
{
    piece->next_free = self->free;
    piece->free_link = &self->free;
    if (self->free) {
        self->free->free_link = &piece->next_free;
    }
    self->free = piece;
}

static void unlist(struct piece *piece)
{
    *piece->free_link = piece->next_free;
    if (piece->next_free) {
        piece->next_free->free_link = piece->free_link;
    }
    piece->free_link = NULL;
}

/* Either may be NULL. */
static void join(struct piece *below, struct piece *above)
{
    if (below) {
        below->above = above;
    }
    if (above) {
        above->below = below;
    }
}

gpubuf_status pieces_stock(struct pieces *self)
{
    for (size_t i = 0; i < COUNT_OF(self->spares); i++) {
        if (!self->spares[i] && !(self->spares[i] = malloc(sizeof(struct piece)))) {
            return fail_malloc("a block's record");
        }
    }
    return GPUBUF_OK;
}

/* Cuts a free piece at an address inside it, and returns the upper part. */
static struct piece *cut(struct pieces *self, struct piece *lower, char *address)
{
    struct piece **const spare = &self->spares[self->spares[0] ? 0 : 1];
    struct piece *const upper = *spare;
    assert(upper && is_free(lower) && lower->address < address && address < end_of(lower));
    *spare = NULL;
    *upper = (struct piece){.address = address,
                            .bytes = (size_t)(end_of(lower) - address),
                            .slab = lower->slab,
                            .branch = lower->branch};
    fences_add_all(&upper->fences, &lower->fences);
    lower->bytes -= upper->bytes;
    join(upper, lower->above);
    join(lower, upper);
    list_as_free(self, upper);
    return upper;
}

/* Makes a block of free addresses that start in `from` or above it. */
static struct piece *carve(struct pieces *self, struct piece *from, char *address, size_t bytes)
{
    while (end_of(from) <= address) {
        from = from->above;
    }
    struct piece *const block = from->address < address ? cut(self, from, address) : from;
    char *const end = address + bytes;
    for (struct piece *piece = block; piece && piece->address < end; piece = piece->above) {
        if (end_of(piece) > end) {
            (void)cut(self, piece, end);
        }
        unlist(piece);
    }
    block->block_bytes = bytes;
    block->branch = 0;
    block->timeline = NULL;
    self->live_bytes += bytes;
    return block;
}

static bool may_use(const struct pieces *self, const struct piece *piece,
                    const struct piece_request *request, enum patience patience)
{
    if (!is_free(piece) ||
        (pieces_branch_is_open(self, piece->branch) && piece->branch != request->branch)) {
        return false;
    }
    for (uint32_t i = 0; i < piece->fences.count && patience != WAIT; i++) {
        const gpubuf_fence fence = gpubuf_fences(&piece->fences)[i];
        if (!timeline_follows(request->timeline, fence) &&
            !(patience == ASK_THE_DRIVER && fence_poll(fence))) {
            return false;
        }
    }
    return true;
}

static size_t padding_to_align(const char *address, size_t alignment)
{
    return -(uintptr_t)address & (alignment - 1);
}

struct piece *pieces_take(struct pieces *self, const struct piece_request *request,
                          enum patience patience)
{
    struct piece *best = NULL;
    size_t best_bytes = SIZE_MAX;
    for (struct piece *start = self->free; start && best_bytes != request->bytes;
         start = start->next_free) {
        if (may_use(self, start->below, request, patience)) {
            continue; /* its run is measured from where that starts */
        }
        size_t bytes = 0;
        for (const struct piece *at = start; may_use(self, at, request, patience); at = at->above) {
            bytes += at->bytes;
        }
        if (bytes >= padding_to_align(start->address, request->alignment) + request->bytes &&
            bytes < best_bytes) {
            best = start;
            best_bytes = bytes;
        }
    }
    if (!best) {
        return NULL;
    }
    char *const address = best->address + padding_to_align(best->address, request->alignment);
    struct piece *const block = carve(self, best, address, request->bytes);
    block->branch = request->branch;
    block->timeline = request->timeline;
    return block;
}

gpubuf_status pieces_take_at(struct pieces *self, char *address, size_t bytes, struct piece **out)
{
    const struct slab *slab = self->slabs;
    while (slab && (uintptr_t)address - (uintptr_t)slab->address >= slab->bytes) {
        slab = slab->next;
    }
    struct piece *const first = slab ? slab->first : NULL;
    for (const struct piece *piece = first; piece; piece = piece->above) {
        if (end_of(piece) <= address) {
            continue;
        }
        if (!is_free(piece)) {
            return fail(GPUBUF_ERROR_BUSY, "%zu bytes at %p overlap a live block, at %p", bytes,
                        (void *)address, (void *)piece->address);
        }
        if ((size_t)(end_of(piece) - address) >= bytes) {
            *out = carve(self, first, address, bytes);
            return GPUBUF_OK;
        }
    }
    return fail(GPUBUF_ERROR_RANGE, "%zu bytes at %p are not all the private pool's", bytes,
                (void *)address);
}

void pieces_add_pending(const struct piece *block, gpubuf_fence_set *pending)
{
    const char *const end = block->address + block->block_bytes;
    for (const struct piece *piece = block; piece && piece->address < end; piece = piece->above) {
        fences_add_all(pending, &piece->fences);
    }
}

/* Whether each stream with pending work in `a` has some in `b`. */
static bool streams_are_among(const gpubuf_fence_set *a, const gpubuf_fence_set *b)
{
    for (uint32_t i = 0; i < a->count; i++) {
        const gpubuf_fence fence = gpubuf_fences(a)[i];
        bool found = fence_is_done(fence);
        for (uint32_t j = 0; j < b->count && !found; j++) {
            found = gpubuf_fences(b)[j].timeline == fence.timeline &&
                    !fence_is_done(gpubuf_fences(b)[j]);
        }
        if (!found) {
            return false;
        }
    }
    return true;
}

static uint64_t open_branch(const struct pieces *self, const struct piece *piece)
{
    return pieces_branch_is_open(self, piece->branch) ? piece->branch : 0;
}

static void merge_if_alike(struct pieces *self, struct piece *lower, struct piece *upper)
{
    if (!is_free(lower) || !is_free(upper) || lower->slab != upper->slab ||
        open_branch(self, lower) != open_branch(self, upper) ||
        !streams_are_among(&lower->fences, &upper->fences) ||
        !streams_are_among(&upper->fences, &lower->fences)) {
        return;
    }
    fences_add_all(&lower->fences, &upper->fences);
    lower->bytes += upper->bytes;
    join(lower, upper->above);
    unlist(upper);
    fences_clear(&upper->fences);
    free(upper);
}

void pieces_give(struct pieces *self, struct piece *block, uint64_t branch,
                 const gpubuf_fence_set *fences)
{
    const char *const end = block->address + block->block_bytes;
    self->live_bytes -= block->block_bytes;
    for (struct piece *next = block; next;) {
        struct piece *const piece = next;
        next = end_of(piece) < end ? piece->above : NULL;
        piece->branch = branch;
        fences_add_all(&piece->fences, fences);
        list_as_free(self, piece);
        merge_if_alike(self, piece, piece->above);
        merge_if_alike(self, piece->below, piece);
    }
}

static struct piece *last_piece(const struct slab *slab)
{
    struct piece *piece = slab->first;
    while (piece->above && piece->above->slab == slab) {
        piece = piece->above;
    }
    return piece;
}

size_t pieces_free_at_end(const struct pieces *self, const struct piece_request *request)
{
    const struct piece *piece =
        self->slabs && self->slabs->reservation ? last_piece(self->slabs) : NULL;
    size_t bytes = 0;
    for (; may_use(self, piece, request, KNOWN_TO_BE_DONE); piece = piece->below) {
        bytes += piece->bytes;
    }
    return bytes;
}

void pieces_add_slab(struct pieces *self, struct slab *slab, struct piece *whole)
{
    *whole = (struct piece){.address = slab->address, .bytes = slab->bytes, .slab = slab};
    for (const struct slab *other = self->slabs; other && slab->reservation; other = other->next) {
        if (other->reservation != slab->reservation) {
            continue;
        }
        if (other->address + other->bytes == slab->address) {
            join(last_piece(other), whole);
        } else if (other->address == end_of(whole)) {
            join(whole, other->first);
        }
    }
    list_as_free(self, whole);
    slab->first = whole;
    slab->owner = self;
    slab->next = self->slabs;
    self->slabs = slab;
    self->slab_bytes += slab->bytes;
}

bool pieces_remove_slab(struct pieces *self, struct slab **link, gpubuf_fence_set *pending)
{
    struct slab *const slab = *link;
    struct piece *const after = last_piece(slab)->above;
    for (const struct piece *piece = slab->first; piece != after; piece = piece->above) {
        if (!is_free(piece)) {
            return false;
        }
    }
    join(slab->first->below, NULL);
    join(NULL, after);
    while (slab->first != after) {
        struct piece *const piece = slab->first;
        slab->first = piece->above;
        fences_add_all(pending, &piece->fences);
        fences_clear(&piece->fences);
        unlist(piece);
        free(piece);
    }
    *link = slab->next;
    self->slab_bytes -= slab->bytes;
    return true;
}

size_t pieces_run_bytes(const struct slab *slab)
{
    size_t bytes = 0;
    for (const struct piece *at = slab->first->below ? NULL : slab->first; at; at = at->above) {
        bytes += at->bytes;
    }
    return bytes;
}

void pieces_destroy(struct pieces *self)
{
    assert(!self->slabs && !self->free);
    for (size_t i = 0; i < COUNT_OF(self->spares); i++) {
        free(self->spares[i]);
    }
}
