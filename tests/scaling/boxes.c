/* Workloads on boxes, and on a buffer that grows. */
#include "tests/scaling/workload.h"

enum {
    SIDE = 34, /* of a plane of the grid; the box leaves out its border */
    TURNS = 4
};

static gpubuf_operand inside(const scene *self, gpubuf_mode mode)
{
    return gpubuf_box(self->buffer, mode, SIDE + 1, SIDE - 2, SIDE - 2, SIDE, self->size,
                      (size_t)SIDE * SIDE);
}

static void pass_box_back_and_forth(scene *self)
{
    for (size_t turn = 0; turn < TURNS; turn++) {
        action_touch(turn % 2 ? self->here.host : self->here.device,
                     inside(self, GPUBUF_READ_WRITE));
    }
}

static void start_grid(scene *self)
{
    self->buffer = new_words(self->here.runtime, self->size * SIDE * SIDE);
    action_touch(self->here.host, gpubuf_writes(self->buffer));
    pass_box_back_and_forth(self);
}

/* In these two the size is the box's planes. Here the unit is an action. */
void moving_box(scene *self)
{
    start_grid(self);
    measure(self, pass_box_back_and_forth, TURNS);
}

static void update_box_on_device(scene *self)
{
    for (size_t turn = 0; turn < TURNS; turn++) {
        action_touch(self->here.device, inside(self, GPUBUF_READ_WRITE));
    }
}

/* The unit is a plane of an action. */
void resident_box(scene *self)
{
    start_grid(self);
    update_box_on_device(self);
    measure(self, update_box_on_device, TURNS * self->size);
}

static void append_ranges(scene *self)
{
    for (size_t i = 0; i < self->size; i++) {
        REQUIRE_OK(gpubuf_buffer_resize(self->buffer, (i + 1) * RANGE_WORDS));
        action_touch(self->here.device,
                     gpubuf_range(self->buffer, GPUBUF_WRITE, i * RANGE_WORDS, RANGE_WORDS));
    }
}

/* The size is the number of steps, each of which is a unit. */
void growing_buffer(scene *self)
{
    self->buffer = new_words(self->here.runtime, RANGE_WORDS);
    action_touch(self->here.device, gpubuf_writes(self->buffer));
    measure(self, append_ranges, self->size);
}
