/* Starts and ends watches as actions do, and answers what their declarations say of some bytes. */
#include "plugins/flow/check/watch.h"

#include <search.h>
#include <stdlib.h>
#include <sys/mman.h>

static int compare_watches(const void *left, const void *right)
{
    const uintptr_t a = (uintptr_t)((const watch *)left)->storage;
    const uintptr_t b = (uintptr_t)((const watch *)right)->storage;
    return (a > b) - (a < b);
}

watch *watch_find(const checker *check, const gpubuf_lane *lane, const gpubuf_storage *storage)
{
    const watch key = {.storage = storage};
    watch *const *node = tfind(&key, &lane->state[check->services->layer], compare_watches);
    return node ? *node : NULL;
}

/* NULL if the system has no memory or addresses for it. */
static watch *watch_start(checker *check, gpubuf_lane *lane, buffer_record *buffer)
{
    const bool sizes_fit = buffer->storage->bytes < SIZE_MAX / 4;
    watch *const self = sizes_fit ? malloc(sizeof *self) : NULL;
    if (!self) {
        return NULL;
    }
    const size_t bytes = shadow_bytes(check, buffer);
    *self = (watch){.storage = buffer->storage,
                    .check = check,
                    .buffer = buffer,
                    .lane = lane,
                    .expected = map_sparse(2 * bytes),
                    .seed = next_seed(check),
                    .mark = nan_mark_make(next_seed(check), buffer->storage->element_size)};
    if (!self->expected) {
        goto free_watch;
    }
    if (!tsearch(self, &lane->state[check->services->layer], compare_watches)) {
        goto unmap_images;
    }
    self->found = self->expected + bytes;
    self->shadow = shadow_acquire(check, buffer, lane);
    return self;

unmap_images:
    munmap(self->expected, 2 * bytes);
free_watch:
    free(self);
    return NULL;
}

static void watch_end(watch *self, const name *action)
{
    checker *check = self->check;
    tdelete(self, &self->lane->state[check->services->layer], compare_watches);
    if (self->shadow) {
        const pointer_owner owner = {.action = *action,
                                     .buffer = buffer_name(self->buffer),
                                     .buffer_number = self->buffer->number,
                                     .element_size = self->storage->element_size};
        self->shadow->last_use = check->services->timeline_advance(self->lane->timeline);
        shadow_release(check, self->shadow, &self->span, &owner);
    }
    ranges_clear(&self->filled);
    munmap(self->expected, 2 * shadow_bytes(check, self->buffer));
    free(self);
}

bool declaration_open(declaration *opened, checker *check, gpubuf_lane *lane, buffer_record *buffer,
                      const void *action)
{
    watch *watched = watch_find(check, lane, buffer->storage);
    watched = watched ? watched : watch_start(check, lane, buffer);
    if (watched) {
        *opened = (declaration){.watch = watched, .action = action};
        LIST_INSERT_HEAD(&watched->declarations, opened, link);
    }
    return watched != NULL;
}

void declaration_close(declaration *closed, const name *action)
{
    for (size_t kind = 0; kind < BYTE_KINDS; kind++) {
        ranges_clear(&closed->bytes[kind]);
    }
    LIST_REMOVE(closed, link);
    if (LIST_EMPTY(&closed->watch->declarations)) {
        watch_end(closed->watch, action);
    }
}

static void widen(gpubuf_region *span, const gpubuf_region *added)
{
    *span = region_span_of_both(span->rows ? span : added, added);
}

bool declaration_add(declaration *self, byte_kind kind, const gpubuf_region *region)
{
    widen(&self->span, region);
    widen(&self->watch->span, region);
    return ranges_add(&self->bytes[kind], region);
}

void declaration_tell_of_unseen_write(const declaration *self, const gpubuf_region *region)
{
    for (declaration *other = LIST_FIRST(&self->watch->declarations); other;
         other = LIST_NEXT(other, link)) {
        if (other != self) {
            (void)ranges_add(&other->bytes[UNSEEN], region); /* the driver has failed already */
        }
    }
}

void visit_rows(const gpubuf_region *region, run_visitor *visit, void *user)
{
    for (size_t row = 0; row < region->rows; row++) {
        visit(user, region->offset + row * region->stride, region->bytes);
    }
}

/* A walk that has yet to leave out the bytes of `next` and of the declarations after it. */
typedef struct outside_walk {
    const declaration *next, *ignored;
    byte_kind kind;
    run_visitor *visit;
    void *user;
} outside_walk;

static bool walk_outside(void *user, const gpubuf_region *piece)
{
    outside_walk rest = *(const outside_walk *)user;
    for (const declaration *other = rest.next; other; other = LIST_NEXT(other, link)) {
        const ranges *left_out = &other->bytes[rest.kind];
        if (other != rest.ignored && left_out->root && region_spans_overlap(&other->span, piece) &&
            ranges_intersect(left_out, piece)) {
            rest.next = LIST_NEXT(other, link);
            return ranges_walk(left_out, piece, false, walk_outside, &rest);
        }
    }
    visit_rows(piece, rest.visit, rest.user);
    return true;
}

void watch_visit_outside(const watch *self, const gpubuf_region *region, byte_kind kind,
                         const declaration *ignored, run_visitor *visit, void *user)
{
    outside_walk walk = {LIST_FIRST(&self->declarations), ignored, kind, visit, user};
    walk_outside(&walk, region);
}

void declaration_visit_restorable(const declaration *self, const gpubuf_region *region,
                                  byte_kind kind, run_visitor *visit, void *user)
{
    outside_walk walk = {LIST_FIRST(&self->watch->declarations), self, kind, visit, user};
    ranges_walk(&self->bytes[UNSEEN], region, false, walk_outside, &walk);
}

void watch_redirect(const watch *self, gpubuf_access *access)
{
    if (self->shadow) {
        access->pointer = self->shadow->memory + self->check->margin + access->region.offset;
        access->pitch = access->region.rows > 1 ? access->region.stride : access->pitch;
    }
}
