/* The copies that open an operand, fetch it, and then publish or restore it. */
#include "plugins/flow/check/operand.h"

#include "common/try.h"
#include "plugins/flow/check/buffers.h"
#include "plugins/flow/check/poison.h"

#include <string.h>

enum {
    /*
     * A forgotten halo is a few rows or planes away, and a range is at least one of those. So NaNs
     * go this many times its length to each side, up to eight planes of 512 by 512 doubles.
     */
    REACH_IN_LENGTHS = 16,
    MAX_REACH = 16 << 20,
    MAX_FILLED_BYTES = 256 << 20, /* a column of a huge matrix would take too long */
};

typedef enum filler {
    AS_IT_IS,
    WITH_POISON,
    WITH_NANS,
} filler;

/* Copies runs between one image and the context's side. */
typedef struct transfer {
    const watch *watch;
    const checked_operand *real; /* whose real copy is that side; NULL if the shadow is */
    unsigned char *image;
    filler fills; /* each run of the image, first */
    copy_batch batch;
} transfer;

static unsigned char *real_address(const checked_operand *self, size_t offset)
{
    const size_t distance = offset - self->region.offset;
    return self->pointer + distance / self->region.stride * self->pitch +
           distance % self->region.stride;
}

static void transfer_run(void *user, size_t offset, size_t bytes)
{
    transfer *const self = user;
    unsigned char *const side =
        self->real ? real_address(self->real, offset) : self->watch->shadow->memory + offset;
    if (self->fills == WITH_POISON) {
        poison_fill(self->watch->seed, self->image, offset, bytes);
    } else if (self->fills == WITH_NANS) {
        nan_fill(self->watch->mark, self->image, offset, bytes);
    }
    if (self->batch.uploads) {
        batch_add(&self->batch, side, self->image + offset, bytes);
    } else {
        batch_add(&self->batch, self->image + offset, side, bytes);
    }
}

static transfer with_real_copy(const checked_operand *self, unsigned char *image, bool uploads)
{
    const watch *watched = self->declaration->watch;
    return (transfer){watched, self, image, AS_IT_IS, watch_batch(watched, uploads)};
}

/* An upload to the memory that the action works on. */
static transfer to_working_copy(const checked_operand *self, unsigned char *image)
{
    transfer made = with_real_copy(self, image, true);
    made.real = made.watch->shadow ? NULL : self;
    return made;
}

static gpubuf_status transfer_outside(transfer *self, const gpubuf_region *region, byte_kind kind)
{
    watch_visit_outside(self->watch, region, kind, NULL, transfer_run, self);
    return batch_finish(&self->batch);
}

/* In place, poison would show through a raw address. */
static bool may_poison_in_place(const watch *watched)
{
    return !buffer_raw_modes(watched->check, watched->buffer);
}

static void note_run(void *found, size_t offset, size_t bytes)
{
    (void)offset, (void)bytes;
    *(bool *)found = true;
}

/* A nested operand has no bytes of its own: the outer one has seen to them. */
static bool may_have_stale_bytes(const declaration *part_of, const gpubuf_region *region)
{
    const watch *watched = part_of->watch;
    bool has_own_bytes = false;
    if (watched->check->mirrored && watched->lane->timeline) {
        watch_visit_outside(watched, region, DECLARED, part_of, note_run, &has_own_bytes);
    }
    return has_own_bytes;
}

bool operand_needs_upload(const declaration *part_of, const gpubuf_access *access)
{
    const watch *watched = part_of->watch;
    gpubuf_region region = access->region;
    region.offset += watched->check->margin;
    return access->mode == GPUBUF_WRITE && !watched->shadow && may_poison_in_place(watched) &&
           may_have_stale_bytes(part_of, &region);
}

/* Bytes that an earlier operand declared are in place already, and may have been written there. */
static gpubuf_status load_contents(checked_operand *self, bool was_uploaded)
{
    const watch *watched = self->declaration->watch;
    transfer down = with_real_copy(self, watched->expected, false);
    TRY(transfer_outside(&down, &self->region, DECLARED));

    /* Another thread may have ended a raw address since operand_needs_upload() was asked. */
    const bool poisons =
        self->mode == GPUBUF_WRITE &&
        (watched->shadow ||
         (may_poison_in_place(watched) &&
          (was_uploaded || !may_have_stale_bytes(self->declaration, &self->region))));
    if (!poisons && !watched->shadow) {
        return GPUBUF_OK;
    }
    self->is_poisoned = poisons;
    transfer up = to_working_copy(self, poisons ? watched->found : watched->expected);
    up.fills = poisons ? WITH_POISON : AS_IT_IS;
    return transfer_outside(&up, &self->region, DECLARED);
}

static gpubuf_status declare(const checked_operand *self, byte_kind kind,
                             const gpubuf_region *region)
{
    const watch *watched = self->declaration->watch;
    if (!declaration_add(self->declaration, kind, region)) {
        return fail_malloc_for(watched->check, watched->buffer);
    }
    return GPUBUF_OK;
}

/* The region grown by `margin` on both sides of each row. */
static gpubuf_region with_guards(const gpubuf_region *region, size_t margin)
{
    const size_t bytes = region->bytes + 2 * margin;
    if (bytes >= region->stride) {
        return region_between(region->offset - margin, region_end(region) + margin);
    }
    return region_of_rows(region->offset - margin, bytes, region->rows, region->stride);
}

static gpubuf_status write_guards(const checked_operand *self)
{
    const watch *watched = self->declaration->watch;
    const gpubuf_region guarded = with_guards(&self->region, watched->check->margin);
    transfer up = to_working_copy(self, watched->expected);
    up.fills = WITH_NANS;
    TRY(transfer_outside(&up, &guarded, WATCHED));
    return declare(self, WATCHED, &guarded);
}

typedef struct nan_filling {
    const watch *watch;
    gpubuf_status status;
} nan_filling;

static bool fill_piece(void *user, const gpubuf_region *piece)
{
    nan_filling *const self = user;
    const watch *watched = self->watch;
    if (watched->shadow->on_device) {
        self->status = nan_fill_device(watched->check->services, watched->lane->timeline,
                                       watched->mark, watched->shadow->memory, piece);
    } else {
        nan_fill(watched->mark, watched->shadow->memory, piece->offset, piece->bytes);
    }
    return self->status == GPUBUF_OK;
}

/* How far beyond its guards a read of the operand might stray. */
static size_t reach_of(const checked_operand *self)
{
    if (!(self->mode & GPUBUF_READ)) {
        return 0;
    }
    /* A tile may be a small part of a plane. */
    return self->region.rows > 1
               ? MAX_REACH
               : min_size(self->region.bytes, MAX_REACH / REACH_IN_LENGTHS) * REACH_IN_LENGTHS;
}

/* Puts NaNs there. What earlier operands had of the shadow is left alone. */
static gpubuf_status fill_surroundings(const checked_operand *self)
{
    watch *const watched = self->declaration->watch;
    const size_t margin = watched->check->margin;
    const gpubuf_region guarded = with_guards(&self->region, margin);
    const gpubuf_region reached = region_between(
        guarded.offset - min_size(guarded.offset, reach_of(self)),
        min_size(region_end(&guarded) + reach_of(self), watched->storage->bytes + 2 * margin));
    const gpubuf_region filled = aligned_span(reached.offset, region_end(&reached));
    const size_t unguarded = reached.bytes - region_size(&guarded);
    nan_filling filling = {watched, GPUBUF_OK};
    if (reach_of(self) > 0 && unguarded > 0 && unguarded <= MAX_FILLED_BYTES) {
        ranges_walk(&watched->filled, &filled, false, fill_piece, &filling);
    }
    TRY(filling.status);
    return ranges_add(&watched->filled, &filled) ? GPUBUF_OK
                                                 : fail_malloc_for(watched->check, watched->buffer);
}

gpubuf_status operand_open(checked_operand *opened, declaration *part_of, gpubuf_access *access,
                           bool was_uploaded)
{
    const watch *watched = part_of->watch;
    *opened = (checked_operand){.declaration = part_of,
                                .region = access->region,
                                .mode = access->mode,
                                .pointer = access->pointer,
                                .pitch = access->pitch};
    opened->region.offset += watched->check->margin;
    atomic_fetch_add(&watched->check->unguarded, watched->shadow ? 0 : 1);
    if (watched->shadow) {
        TRY(fill_surroundings(opened));
    }
    TRY(load_contents(opened, was_uploaded));
    TRY(declare(opened, DECLARED, &opened->region));
    TRY(declare(opened, WATCHED, &opened->region));
    if (opened->mode & GPUBUF_WRITE) {
        TRY(declare(opened, WRITABLE, &opened->region));
    }
    if (watched->shadow) {
        TRY(write_guards(opened));
    }
    watch_redirect(watched, access);
    return GPUBUF_OK;
}

gpubuf_status operand_fetch(const checked_operand *self)
{
    assert(!self->declaration->watch->shadow);
    transfer down = with_real_copy(self, self->declaration->watch->found, false);
    visit_rows(&self->region, transfer_run, &down);
    return batch_finish(&down.batch);
}

static bool transfer_piece(void *user, const gpubuf_region *piece)
{
    visit_rows(piece, transfer_run, user);
    return true;
}

gpubuf_status declaration_fetch(const declaration *self)
{
    const watch *watched = self->watch;
    assert(watched->shadow);
    transfer down = {watched, NULL, watched->found, AS_IT_IS, watch_batch(watched, false)};
    ranges_walk(&self->bytes[WATCHED], &self->span, true, transfer_piece, &down);
    return batch_finish(&down.batch);
}

static void expect_found(void *user, size_t offset, size_t bytes)
{
    const watch *watched = user;
    memcpy(watched->expected + offset, watched->found + offset, bytes);
}

gpubuf_status operand_publish(const checked_operand *self)
{
    watch *const watched = self->declaration->watch;
    visit_rows(&self->region, expect_found, watched);
    if (!watched->shadow) {
        return GPUBUF_OK;
    }
    transfer up = with_real_copy(self, watched->found, true);
    visit_rows(&self->region, transfer_run, &up);
    return batch_finish(&up.batch);
}

gpubuf_status operand_restore(const checked_operand *self)
{
    const watch *watched = self->declaration->watch;
    if (!self->is_poisoned) {
        return GPUBUF_OK;
    }
    transfer up = to_working_copy(self, watched->expected);
    declaration_visit_restorable(self->declaration, &self->region, WRITABLE, transfer_run, &up);
    return batch_finish(&up.batch);
}

bool operand_register_restore(const checked_operand *self)
{
    const watch *watched = self->declaration->watch;
    if (!self->is_poisoned || watched->shadow) {
        return true;
    }
    const gpubuf_flow_stack *upstream = watched->check->services->flow;
    gpubuf_access access = {
        .storage = watched->buffer->storage, .region = self->region, .mode = GPUBUF_WRITE};
    access.region.offset -= watched->check->margin;
    gpubuf_task task = {.lane = watched->lane, .accesses = &access, .count = 1};
    return GPUBUF_FLOW_CALL(upstream, prepare_action, &task) == GPUBUF_OK &&
           GPUBUF_FLOW_CALL(upstream, register_action, &task) == GPUBUF_OK;
}
