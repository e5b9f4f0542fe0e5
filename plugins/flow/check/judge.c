/* Finds and words stray writes and missing writes. */
#include "plugins/flow/check/judge.h"

#include "plugins/flow/check/ledger.h"
#include "plugins/flow/check/poison.h"

#include <string.h>

/* The first changed byte of a piece that nothing may write, or SIZE_MAX. */
static size_t first_change(const watch *post, const piece *part)
{
    if (memcmp(post->found + part->offset, post->expected + part->offset, part->bytes) == 0) {
        return SIZE_MAX;
    }
    for (size_t at = part->offset; at < part->offset + part->bytes; at++) {
        const bool is_poison =
            (part->bits & BYTE_OVERWRITE) && post->found[at] == poison_at(post->seed, at);
        if (post->found[at] != post->expected[at] && !is_poison) {
            return at;
        }
    }
    return SIZE_MAX;
}

static void report_change(const claim *entry, const piece *part, size_t at, const name *action,
                          verdict *result)
{
    checker *check = entry->watch->check;
    const gpubuf_storage *storage = entry->watch->book->storage;
    const name buffer = buffer_name(entry->watch->book);
    const size_t element = (at - check->margin) / storage->element_size;
    if (at < check->margin) {
        report(check, result, "%s overran %s: it wrote %zu bytes before the start", action->text,
               buffer.text, check->margin - at);
    } else if (at - check->margin >= storage->bytes) {
        report(check, result, "%s overran %s: it wrote element %zu, past the end at %zu",
               action->text, buffer.text, element, storage->bytes / storage->element_size);
    } else if (!(part->bits & BYTE_HELD)) {
        report(check, result, "%s wrote element %zu of %s, outside the declared range",
               action->text, element, buffer.text);
    } else if (entry->cancelled && entry->mode != GPUBUF_READ) {
        report(check, result, "%s wrote element %zu of %s and was then cancelled; register it",
               action->text, element, buffer.text);
    } else {
        report(check, result,
               "%s wrote element %zu of %s, which it declared GPUBUF_READ; declare it "
               "GPUBUF_READ_WRITE",
               action->text, element, buffer.text);
    }
}

void judge_changes(const claim *entry, const name *action, verdict *result)
{
    const watch *post = entry->watch;
    if (!post->copy && (ledger_raw_modes(post->check, post->book) & GPUBUF_WRITE)) {
        return; /* the program may write the same bytes through its raw address */
    }
    bool reported = false;
    for (piece each = pieces_of(post->claims, &entry->zone); piece_next(&each);) {
        const size_t at = each.bits & BYTE_WRITABLE ? SIZE_MAX : first_change(post, &each);
        if (at == SIZE_MAX) {
            continue;
        }
        if (!reported) {
            report_change(entry, &each, at, action, result);
        }
        reported = true;
        if (!(each.bits & BYTE_OVERWRITE)) {
            memcpy(post->expected + each.offset, post->found + each.offset, each.bytes);
        }
    }
}

void judge_overwrite(const claim *entry, const name *action, verdict *result)
{
    const watch *post = entry->watch;
    size_t at = 0;
    const poison_verdict left = poison_find(post->seed, post->found, &entry->region, &at);
    if (left == POISON_GONE) {
        atomic_store(&post->book->suspect, 0);
        return;
    }
    /* To the nearest element, since the byte before a gap matches by chance now and then. */
    const size_t size = post->book->storage->element_size;
    const size_t element = (at - post->check->margin + size / 2) / size;
    const bool twice_running = atomic_exchange(&post->book->suspect, element + 1) == element + 1;
    if (left == POISON_LEFT || twice_running) {
        report(post->check, result,
               "%s left element %zu of %s unwritten, though it declared GPUBUF_WRITE; declare "
               "less, or GPUBUF_READ_WRITE",
               action->text, element, buffer_name(post->book).text);
    }
}
