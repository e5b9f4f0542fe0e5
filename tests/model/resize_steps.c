/* The step that changes a buffer's length. */
#include "tests/model/steps.h"

/* Mostly a little more or less, as a growing array does. */
static size_t choose_length(world *self, const handle *of)
{
    const size_t most =
        (room_bytes(self->program) + room_bytes(self->program) / 2) / of->backing->element_size;
    switch (random_below(&self->random, 6)) {
    case 0:
        return random_between(&self->random, 1, of->length);
    case 1:
        return random_between(&self->random, 1, most);
    case 2:
        return max_size(1, of->length - random_below(&self->random, of->length / 8 + 1));
    default:
        return min_size(most, of->length + random_between(&self->random, 1, of->length / 2 + 1));
    }
}

static gpubuf_status expected_refusal(const handle *of)
{
    if (of->is_view || of->backing->wrapped) {
        return GPUBUF_ERROR_INVALID;
    }
    return of->backing->fixed || of->backing->open_uses ? GPUBUF_ERROR_BUSY : GPUBUF_OK;
}

void step_resize(world *self)
{
    handle *of = choose_handle(self);
    const size_t length = of ? choose_length(self, of) : 0;
    if (!of || length == of->length) {
        return;
    }
    backing *bytes = of->backing;
    narrate(self, "resize %p from %zu elements to %zu", (void *)bytes, of->length, length);
    bytes->most_spare =
        max_size(bytes->most_spare,
                 2 * max_size(length, of->length) * bytes->element_size + GPUBUF_ALIGNMENT);
    if (expected_refusal(of) != GPUBUF_OK) {
        REQUIRE_STATUS(gpubuf_buffer_resize(of->buffer, length), expected_refusal(of));
    } else if (ATTEMPT(self, gpubuf_buffer_resize(of->buffer, length))) {
        /* Views keep what is cut off, and growing again shows it. */
        const size_t least = bytes->handles > 1 ? bytes->shadow.bytes : 0;
        shadow_resize(&bytes->shadow, max_size(length * bytes->element_size, least));
        of->length = length;
    }
    REQUIRE(gpubuf_buffer_length(of->buffer) == of->length, "the length is not %zu", of->length);
}
