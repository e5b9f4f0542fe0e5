/* Finds and words stray writes, missing writes and stray reads. */
#include "plugins/flow/check/compare.h"

#include "plugins/flow/check/buffers.h"
#include "plugins/flow/check/poison.h"

#include <string.h>

typedef struct comparison {
    const declaration *declared;
    size_t first_change; /* the lowest offset so far, or SIZE_MAX */
} comparison;

/* What has changed is expected from now on, so that an outer action does not report it again. */
static void find_any_change(void *user, size_t offset, size_t bytes)
{
    comparison *const self = user;
    const watch *watched = self->declared->watch;
    if (memcmp(watched->found + offset, watched->expected + offset, bytes) != 0) {
        size_t at = offset;
        while (watched->found[at] == watched->expected[at]) {
            at++;
        }
        self->first_change = min_size(self->first_change, at);
        memcpy(watched->expected + offset, watched->found + offset, bytes);
    }
}

static bool is_poison(const watch *watched, size_t start, size_t end)
{
    while (start < end && watched->found[start] == poison_at(watched->seed, start)) {
        start++;
    }
    return start == end;
}

/*
 * A cancelled action leaves its operands as it got them: with their contents, or with poison. That
 * is judged by whole elements, since one changed byte may well equal the poison.
 */
static void find_cancelled_write(void *user, size_t offset, size_t bytes)
{
    comparison *const self = user;
    const watch *watched = self->declared->watch;
    const size_t size = watched->storage->element_size;
    for (size_t at = offset; at < min_size(offset + bytes, self->first_change); at += size) {
        const size_t end = min_size(at + size, offset + bytes);
        if (memcmp(watched->found + at, watched->expected + at, end - at) != 0 &&
            !is_poison(watched, at, end)) {
            self->first_change = at;
        }
    }
}

static bool compare_watched_piece(void *user, const gpubuf_region *piece)
{
    const comparison *self = user;
    watch_visit_outside(self->declared->watch, piece, WRITABLE, NULL, find_any_change, user);
    return true;
}

static bool compare_cancelled_piece(void *user, const gpubuf_region *piece)
{
    const comparison *self = user;
    watch_visit_outside(self->declared->watch, piece, WRITABLE, self->declared,
                        find_cancelled_write, user);
    return true;
}

static bool is_declared_by_any(const watch *watched, const gpubuf_region *byte)
{
    const declaration *other = LIST_FIRST(&watched->declarations);
    while (other && !ranges_intersect(&other->bytes[DECLARED], byte)) {
        other = LIST_NEXT(other, link);
    }
    return other != NULL;
}

static void report_change(const declaration *declared, size_t at, const name *action,
                          finding *first)
{
    const watch *watched = declared->watch;
    checker *check = watched->check;
    const gpubuf_storage *storage = watched->storage;
    const name buffer = buffer_name(watched->buffer);
    const size_t element = (at - check->margin) / storage->element_size;
    const gpubuf_region byte = region_between(at, at + 1);
    if (at < check->margin) {
        report(check, first, "%s overran %s: it wrote %zu bytes before the start", action->text,
               buffer.text, check->margin - at);
    } else if (at - check->margin >= storage->bytes) {
        report(check, first, "%s overran %s: it wrote element %zu, past the end at %zu",
               action->text, buffer.text, element, storage->bytes / storage->element_size);
    } else if (!is_declared_by_any(watched, &byte)) {
        report(check, first, "%s wrote element %zu of %s, outside the declared range", action->text,
               element, buffer.text);
    } else if (ranges_intersect(&declared->bytes[WRITABLE], &byte)) {
        report(check, first, "%s wrote element %zu of %s and was then cancelled; register it",
               action->text, element, buffer.text);
    } else {
        report(check, first,
               "%s wrote element %zu of %s, which it declared GPUBUF_READ; declare it "
               "GPUBUF_READ_WRITE",
               action->text, element, buffer.text);
    }
}

void compare_with_expected(const declaration *declared, bool is_cancelled, const name *action,
                           finding *first)
{
    const watch *watched = declared->watch;
    if (watched->lost_track) {
        return;
    }
    if (!watched->shadow && (buffer_raw_modes(watched->check, watched->buffer) & GPUBUF_WRITE)) {
        return; /* the program may write the same bytes through its raw address */
    }
    comparison result = {declared, SIZE_MAX};
    ranges_walk(&declared->bytes[WATCHED], &declared->span, true, compare_watched_piece, &result);
    if (is_cancelled) {
        ranges_walk(&declared->bytes[WRITABLE], &declared->span, true, compare_cancelled_piece,
                    &result);
    }
    if (result.first_change != SIZE_MAX) {
        report_change(declared, result.first_change, action, first);
    }
}

/* Keeps a sign that proves nothing alone, and says whether one with another seed came before it. */
static bool suspect(const watch *watched, suspicion *kept, size_t offset)
{
    mutex_take(&watched->check->lock);
    /* Within a word, since the byte before a gap matches by chance now and then. */
    const bool is_repeated =
        kept->is_raised && kept->seed != watched->seed &&
        max_size(kept->offset, offset) - min_size(kept->offset, offset) < sizeof(uint32_t);
    *kept = (suspicion){.is_raised = true, .seed = watched->seed, .offset = offset};
    mutex_drop(&watched->check->lock);
    return is_repeated;
}

/* Forgets a sign if it was found in `cleared`, or anywhere if that is NULL. */
static void acquit(const watch *watched, suspicion *kept, const gpubuf_region *cleared)
{
    mutex_take(&watched->check->lock);
    const gpubuf_region byte = region_between(kept->offset, kept->offset + 1);
    if (!cleared || region_overlaps(cleared, &byte)) {
        kept->is_raised = false;
    }
    mutex_drop(&watched->check->lock);
}

void compare_with_poison(const checked_operand *operand, const name *action, finding *first)
{
    const watch *watched = operand->declaration->watch;
    size_t at = 0;
    const poison_result left = poison_find(watched->seed, watched->found, &operand->region, &at);
    if (left == POISON_GONE) {
        acquit(watched, &watched->buffer->unwritten, &operand->region);
        return;
    }
    /* To the nearest element, since the byte before a gap may match by chance. */
    const size_t size = watched->storage->element_size;
    const size_t element = (at - watched->check->margin + size / 2) / size;
    if (suspect(watched, &watched->buffer->unwritten, at) || left == POISON_LEFT) {
        report(watched->check, first,
               "%s left element %zu of %s unwritten, though it declared GPUBUF_WRITE; declare "
               "less, or GPUBUF_READ_WRITE",
               action->text, element, buffer_name(watched->buffer).text);
    }
}

void compare_with_mark(const declaration *declared, const nans_seen *seen, const name *action,
                       finding *first)
{
    const watch *watched = declared->watch;
    const int words = watched->shadow ? nans_of_mark(seen, watched->mark) : 0;
    if (words == 0) {
        acquit(watched, &watched->buffer->overread, NULL);
        return;
    }
    /* The next watch has another mark, so half of each is as good as both halves of one. */
    if (suspect(watched, &watched->buffer->overread, 0) || words == 2) {
        report(watched->check, first,
               "%s read %s outside the declared range, and its results hold the NaNs from there; "
               "declare all that it reads, such as a stencil's halo",
               action->text, buffer_name(watched->buffer).text);
    }
}

void compare_with_wrapped(const checked_operand *operand, const name *action, finding *first)
{
    const watch *watched = operand->declaration->watch;
    const uintptr_t wrapped = (uintptr_t)watched->storage->wrapped.data;
    const bool is_wrapped =
        wrapped && (uintptr_t)operand->pointer - wrapped < watched->storage->bytes;
    if (!is_wrapped || !watched->shadow || watched->shadow->on_device || watched->lost_track ||
        (buffer_raw_modes(watched->check, watched->buffer) & GPUBUF_WRITE)) {
        return;
    }
    const gpubuf_region *region = &operand->region;
    bool differs = false;
    for (size_t row = 0; row < region->rows; row++) {
        const size_t at = region->offset + row * region->stride;
        const unsigned char *const real = operand->pointer + row * operand->pitch;
        if (memcmp(real, watched->expected + at, region->bytes) != 0) {
            memcpy(watched->found + at, real, region->bytes); /* so that the write is not undone */
            differs = true;
        }
    }
    if (differs) {
        report(watched->check, first,
               "%s wrote %s through the program's own pointer to the wrapped memory; use the "
               "operand's pointer",
               action->text, buffer_name(watched->buffer).text);
    }
}
