/* Finds and words stray writes and missing writes. */
#include "plugins/flow/check/compare.h"

#include "plugins/flow/check/buffers.h"
#include "plugins/flow/check/poison.h"

#include <string.h>

/* The first changed byte of a piece that nothing may write, or SIZE_MAX. */
static size_t first_change(const watch *watched, const piece *part)
{
    if (memcmp(watched->found + part->offset, watched->expected + part->offset, part->bytes) == 0) {
        return SIZE_MAX;
    }
    for (size_t at = part->offset; at < part->offset + part->bytes; at++) {
        const bool is_poison =
            (part->bits & BYTE_OVERWRITE) && watched->found[at] == poison_at(watched->seed, at);
        if (watched->found[at] != watched->expected[at] && !is_poison) {
            return at;
        }
    }
    return SIZE_MAX;
}

static void report_change(const claim *operand, const piece *part, size_t at, const name *action,
                          finding *result)
{
    checker *check = operand->watch->check;
    const gpubuf_storage *storage = operand->watch->buffer->storage;
    const name label = buffer_name(operand->watch->buffer);
    const size_t element = (at - check->margin) / storage->element_size;
    if (at < check->margin) {
        report(check, result, "%s overran %s: it wrote %zu bytes before the start", action->text,
               label.text, check->margin - at);
    } else if (at - check->margin >= storage->bytes) {
        report(check, result, "%s overran %s: it wrote element %zu, past the end at %zu",
               action->text, label.text, element, storage->bytes / storage->element_size);
    } else if (!(part->bits & BYTE_HELD)) {
        report(check, result, "%s wrote element %zu of %s, outside the declared range",
               action->text, element, label.text);
    } else if (operand->cancelled && operand->mode != GPUBUF_READ) {
        report(check, result, "%s wrote element %zu of %s and was then cancelled; register it",
               action->text, element, label.text);
    } else {
        report(check, result,
               "%s wrote element %zu of %s, which it declared GPUBUF_READ; declare it "
               "GPUBUF_READ_WRITE",
               action->text, element, label.text);
    }
}

void compare_with_expected(const claim *operand, const name *action, finding *result)
{
    const watch *watched = operand->watch;
    if (!watched->copy && (buffer_raw_modes(watched->check, watched->buffer) & GPUBUF_WRITE)) {
        return; /* the program may write the same bytes through its raw address */
    }
    bool reported = false;
    for (piece each = pieces_of(watched->claims, &operand->zone); piece_next(&each);) {
        const size_t at = each.bits & BYTE_WRITABLE ? SIZE_MAX : first_change(watched, &each);
        if (at == SIZE_MAX) {
            continue;
        }
        if (!reported) {
            report_change(operand, &each, at, action, result);
        }
        reported = true;
        if (!(each.bits & BYTE_OVERWRITE)) {
            memcpy(watched->expected + each.offset, watched->found + each.offset, each.bytes);
        }
    }
}

void compare_with_poison(const claim *operand, const name *action, finding *result)
{
    const watch *watched = operand->watch;
    size_t at = 0;
    const poison_result left = poison_find(watched->seed, watched->found, &operand->region, &at);
    if (left == POISON_GONE) {
        atomic_store(&watched->buffer->maybe_unwritten, 0);
        return;
    }
    /* To the nearest element, since the byte before a gap matches by chance now and then. */
    const size_t size = watched->buffer->storage->element_size;
    const size_t element = (at - watched->check->margin + size / 2) / size;
    const bool twice_running =
        atomic_exchange(&watched->buffer->maybe_unwritten, element + 1) == element + 1;
    if (left == POISON_LEFT || twice_running) {
        report(watched->check, result,
               "%s left element %zu of %s unwritten, though it declared GPUBUF_WRITE; declare "
               "less, or GPUBUF_READ_WRITE",
               action->text, element, buffer_name(watched->buffer).text);
    }
}
