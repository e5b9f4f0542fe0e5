/* Keeps the wrapped address ranges of all buffers, and finds overlaps among them. */
#include "plugins/flow/check/wrapped.h"

#include "plugins/flow/check/findings.h"

#include <stdlib.h>

typedef struct wrapped_range {
    LIST_ENTRY(wrapped_range) link;
    const buffer_record *buffer;
    gpubuf_region addresses;
    bool is_read_only;
} wrapped_range;

static const wrapped_range *find_conflict(const checker *check, const wrapped_range *added)
{
    assert_locked(&check->lock);
    /* Few wraps overlap anything, and the set spares those from going through the list. */
    if (!ranges_intersect(&check->ever_wrapped, &added->addresses)) {
        return NULL;
    }
    for (const wrapped_range *other = LIST_FIRST(&check->wrapped); other;
         other = LIST_NEXT(other, link)) {
        if (other->buffer != added->buffer && !(other->is_read_only && added->is_read_only) &&
            region_spans_overlap(&other->addresses, &added->addresses)) {
            return other;
        }
    }
    return NULL;
}

gpubuf_status wrapped_note(checker *check, const buffer_record *buffer,
                           const gpubuf_wrapped *memory, wrapped_range **out)
{
    wrapped_range *const added = malloc(sizeof *added);
    if (!added) {
        return fail_malloc_for(check, buffer);
    }
    const uintptr_t start = (uintptr_t)memory->data;
    *added = (wrapped_range){.buffer = buffer,
                             .addresses = region_between(start, start + buffer->storage->bytes),
                             .is_read_only = (memory->flags & GPUBUF_WRAP_READ_ONLY) != 0};
    finding first = {0};
    mutex_take(&check->lock);
    const wrapped_range *const other = find_conflict(check, added);
    if (other) {
        report(check, &first,
               "the memory at %p is wrapped twice: %s wraps %zu of its %zu bytes already, and "
               "neither buffer would see the other's writes; use gpubuf_buffer_retain() or "
               "gpubuf_buffer_view() of that one",
               memory->data, buffer_name(other->buffer).text,
               min_size(region_end(&other->addresses), region_end(&added->addresses)) -
                   max_size(other->addresses.offset, start),
               added->addresses.bytes);
    }
    const bool is_noted = !other && ranges_add(&check->ever_wrapped, &added->addresses);
    if (is_noted) {
        LIST_INSERT_HEAD(&check->wrapped, added, link);
    }
    mutex_drop(&check->lock);
    if (!is_noted) {
        free(added);
        return other ? finding_status(check, &first) : fail_malloc_for(check, buffer);
    }
    *out = added;
    return GPUBUF_OK;
}

void wrapped_forget(checker *check, wrapped_range *range)
{
    if (!range) {
        return;
    }
    mutex_take(&check->lock);
    LIST_REMOVE(range, link);
    if (LIST_EMPTY(&check->wrapped)) {
        ranges_clear(&check->ever_wrapped);
    }
    mutex_drop(&check->lock);
    free(range);
}
