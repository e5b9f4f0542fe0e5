/* The chapters of the tour that resize buffers, and that use boxes. */
#include "tests/support/kernels.h"
#include "tests/sweep/tour.h"

#include <string.h>

static void resize(tour *self, gpubuf_buffer *buffer, size_t length)
{
    const size_t before = gpubuf_buffer_length(buffer);
    gpubuf_status status;
    do {
        REQUIRE(gpubuf_buffer_length(buffer) == before, "a failed resize changed the length");
        status = gpubuf_buffer_resize(buffer, length);
    } while (must_repeat(self, "gpubuf_buffer_resize", status));
}

void tour_resizing(tour *self)
{
    gpubuf_buffer *x = self->buffers[0].buffer;
    gpubuf_buffer *y = self->buffers[1].buffer;
    resize(self, x, 32 * KIB);
    copy_operand(self, self->second, gpubuf_range(y, GPUBUF_WRITE, 0, WORDS),
                 gpubuf_range(x, GPUBUF_READ, 0, WORDS));
    resize(self, x, WORDS);
    gpubuf_buffer *empty = NULL;
    STEP(self, gpubuf_buffer_create(self->runtime, 0, WORD, &empty));
    resize(self, empty, WORDS);
    resize(self, empty, 0);
    RELEASE(self, gpubuf_buffer_release(empty));
}

/* Under limits of 2 MiB, there is no room for the old memory beside the new. */
void tour_resizing_tightly(tour *self)
{
    gpubuf_buffer *x = self->buffers[0].buffer;
    tracked *z = &self->buffers[2];
    gpubuf_buffer *large = NULL;
    STEP(self, gpubuf_buffer_create(self->runtime, 260 * KIB, WORD, &large));
    copy_operand(self, self->first, gpubuf_range(large, GPUBUF_WRITE, 0, WORDS),
                 gpubuf_range(x, GPUBUF_READ, 0, WORDS));
    resize(self, large, 270 * KIB);
    copy_operand(self, self->second, gpubuf_writes(z->buffer),
                 gpubuf_range(large, GPUBUF_READ, 0, WORDS));
    memcpy(z->words, self->buffers[0].words, sizeof z->words);
    RELEASE(self, gpubuf_buffer_release(large));
}
