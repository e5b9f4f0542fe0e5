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

enum {
    PLANES = 5
};

/* The same box in each of the tracked buffers, which have rows of 6 words and planes of 36. */
static gpubuf_operand small_box(const tracked *of, gpubuf_mode mode)
{
    return gpubuf_box(of->buffer, mode, 7, 3, 2, 6, PLANES, 36);
}

static void expect_small_box(tracked *to, const tracked *from)
{
    const gpubuf_operand box = small_box(to, GPUBUF_WRITE);
    for (size_t row = 0; row < PLANES * box.rows; row++) {
        const size_t first =
            box.offset + row / box.rows * box.reserved[1] + row % box.rows * box.row_stride;
        memcpy(to->words + first, from->words + first, box.length * WORD);
    }
}

/* `changed`, unless NULL, then has the small box of `origin`. */
static void copy_box(tour *self, gpubuf_context *context, gpubuf_operand to, gpubuf_operand from,
                     tracked *changed, const tracked *origin)
{
    gpubuf_operand boxes[] = {to, from};
    gpubuf_action *action = open_action(self, context, boxes, 2);
    for (size_t plane = 0; plane < PLANES; plane++) {
        kernel_move(context,
                    (gpubuf_move){
                        (uint32_t *)boxes[0].pointer + plane * gpubuf_action_plane_pitch(action, 0),
                        (uint32_t *)boxes[1].pointer + plane * gpubuf_action_plane_pitch(action, 1),
                        to.length * WORD, to.rows, boxes[0].pitch * WORD, boxes[1].pitch * WORD});
    }
    if (changed) {
        expect_small_box(changed, origin);
    }
    END(self, gpubuf_register_action(action));
}

void tour_boxes(tour *self)
{
    tracked *x = &self->buffers[0];
    tracked *y = &self->buffers[1];
    tracked *z = &self->buffers[2];
    copy_box(self, self->second, small_box(z, GPUBUF_WRITE), small_box(x, GPUBUF_READ), z, x);
    const gpubuf_operand soon = small_box(z, GPUBUF_READ);
    STEP(self, gpubuf_prefetch(self->host, &soon, 1));
    copy_box(self, self->host, small_box(y, GPUBUF_READ_WRITE), soon, y, z);
}

/* Under a limit of 2 MiB. */
void tour_box_windows(tour *self)
{
    tracked *x = &self->buffers[0];
    tracked *z = &self->buffers[2];
    gpubuf_buffer *huge = NULL;
    STEP(self, gpubuf_buffer_create(self->runtime, 600 * KIB, WORD, &huge));
    gpubuf_operand box = gpubuf_box(huge, GPUBUF_WRITE, 1, 3, 2, KIB, PLANES, 100 * KIB);
    copy_box(self, self->first, box, small_box(x, GPUBUF_READ), NULL, NULL);
    STEP(self, gpubuf_buffer_free_device(huge, self->first, 0, GPUBUF_TO_END, NULL));
    box.mode = GPUBUF_READ;
    copy_box(self, self->second, small_box(z, GPUBUF_WRITE), box, z, x);
    RELEASE(self, gpubuf_buffer_release(huge));
}
