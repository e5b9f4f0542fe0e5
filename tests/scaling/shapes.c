/* Workloads on large buffers, with mixed strides, or with many operands. */
#include "tests/scaling/workload.h"

#include <stdlib.h>

enum {
    COLUMNS = 64,
    STEPS = 3, /* so that each shape meets what the others have left */
    OPERAND_WORDS = 512,
};

static void read_one_word(scene *self)
{
    uint32_t word = 0;
    REQUIRE_OK(gpubuf_get_data(self->buffer, &word, 1, 1, 1));
    REQUIRE(word == 7, "read %#x", word);
}

/* The size is in MiB. */
void small_read(scene *self)
{
    self->buffer = new_words(self->here.runtime, self->size * MIB / WORD);
    fill_operand(self->here.device, nth_range(self->buffer, GPUBUF_WRITE, 0), 7);
    measure(self, read_one_word, 1);
}

static void require_last_word(gpubuf_buffer *buffer, uint32_t expected)
{
    uint32_t word = 0;
    REQUIRE_OK(gpubuf_get_data(buffer, &word, gpubuf_buffer_length(buffer) - 1, 1, 1));
    REQUIRE(word == expected, "the last word is %#x, not %#x", word, expected);
}

static void fill_copy_and_set(scene *self)
{
    const size_t words = gpubuf_buffer_length(self->buffer);
    const uint32_t seven = 7;
    gpubuf_buffer *other = new_words(self->here.runtime, words);
    REQUIRE_OK(gpubuf_buffer_fill(other, self->here.device, &seven));
    REQUIRE_OK(gpubuf_buffer_copy(self->buffer, self->here.device, other));
    require_last_word(self->buffer, seven);
    REQUIRE_OK(gpubuf_buffer_release(other));

    REQUIRE_OK(gpubuf_buffer_set(self->buffer, self->here.device, self->data));
    require_last_word(self->buffer, 8);
}

/* The size is in MiB, and so is the unit. */
void past_the_limit(scene *self)
{
    self->buffer = new_words(self->here.runtime, self->size * MIB / WORD);
    /* The source of the set is the program's own device memory, outside the limit. */
    REQUIRE_OK(gpubuf_context_make_current(self->here.device));
    REQUIRE(DRIVER_CALL(cuMemAlloc, (void **, size_t), &self->data, self->size * MIB) == 0,
            "cuMemAlloc failed");
    kernel_fill(self->here.device, self->data, 8, self->size * MIB / WORD);
    measure(self, fill_copy_and_set, self->size);
    REQUIRE(DRIVER_CALL(cuMemFree, (void *), self->data) == 0, "cuMemFree failed");
}

/* Makes a buffer current on both sides, so that only the shapes are measured. */
static void start_everywhere(scene *self, size_t words)
{
    self->buffer = new_words(self->here.runtime, words);
    action_touch(self->here.host, gpubuf_writes(self->buffer));
    action_touch(self->here.device, gpubuf_reads(self->buffer));
    action_touch(self->here.device, gpubuf_writes(self->buffer));
    action_touch(self->here.host, gpubuf_reads(self->buffer));
    watch_bookkeeping();
}

/* One side writes each shape and the other reads them, then the whole; and the other way round. */
static void exchange_shapes(scene *self)
{
    gpubuf_context *const sides[] = {self->here.host, self->here.device};
    for (size_t turn = 0; turn < (size_t)2 * STEPS; turn++) {
        for (const gpubuf_operand *shape = self->data; shape->buffer; shape++) {
            action_touch(sides[turn % 2], *shape);
            sample_bookkeeping();
        }
        for (const gpubuf_operand *shape = self->data; shape->buffer && turn >= 2; shape++) {
            gpubuf_operand read = *shape;
            read.mode = GPUBUF_READ;
            action_touch(sides[1 - turn % 2], read);
            sample_bookkeeping();
        }
        if (turn < 4) {
            action_touch(sides[1 - turn % 2], gpubuf_reads(self->buffer));
        }
    }
}

/* `shapes` ends with an empty one. The unit is an operand that is written. */
static void measure_shapes(scene *self, gpubuf_operand *shapes, size_t count)
{
    self->data = shapes;
    measure(self, exchange_shapes, 2 * count * STEPS);
    self->data = NULL;
}

/* In these three the size is the rows of the finest shape. */
void mixed_strides(scene *self)
{
    start_everywhere(self, 4 * self->size);
    gpubuf_operand shapes[] = {gpubuf_tile(self->buffer, GPUBUF_WRITE, 0, 1, self->size, 4),
                               gpubuf_tile(self->buffer, GPUBUF_WRITE, 2, 1, self->size / 2, 8),
                               gpubuf_tile(self->buffer, GPUBUF_WRITE, 1, 1, self->size / 3, 12),
                               {0}};
    measure_shapes(self, shapes, COUNT_OF(shapes) - 1);
}

void grid_faces(scene *self)
{
    size_t n = 2;
    while (n * n < self->size) {
        n++;
    }
    start_everywhere(self, n * n * n);
    gpubuf_buffer *grid = self->buffer;
    gpubuf_operand shapes[] = {gpubuf_tile(grid, GPUBUF_WRITE, 0, 1, n * n, n),
                               gpubuf_tile(grid, GPUBUF_WRITE, n - 1, 1, n * n, n),
                               gpubuf_tile(grid, GPUBUF_WRITE, 0, n, n, n * n),
                               gpubuf_tile(grid, GPUBUF_WRITE, n * (n - 1), n, n, n * n),
                               gpubuf_range(grid, GPUBUF_WRITE, 0, n * n),
                               gpubuf_range(grid, GPUBUF_WRITE, n * n * (n - 1), n * n),
                               {0}};
    measure_shapes(self, shapes, COUNT_OF(shapes) - 1);
}

void column_after_rows(scene *self)
{
    start_everywhere(self, self->size * COLUMNS);
    gpubuf_operand shapes[] = {
        gpubuf_tile(self->buffer, GPUBUF_WRITE, 0, COLUMNS, self->size / 2, (size_t)2 * COLUMNS),
        gpubuf_range(self->buffer, GPUBUF_WRITE, (size_t)5 * COLUMNS, COLUMNS),
        gpubuf_tile(self->buffer, GPUBUF_WRITE, 3, 1, self->size, COLUMNS),
        {0}};
    measure_shapes(self, shapes, COUNT_OF(shapes) - 1);
}

/* The second action finds what the first has left, and has to wait for it. */
static void act_on_two_streams(scene *self)
{
    for (size_t i = 0; i < 2; i++) {
        REQUIRE_OK(gpubuf_register_action(prepare(self->here.on[i], self->data, self->size)));
    }
}

/* Under a limit of less than the buffer's 512 MiB, each operand gets a window. */
void operands_of_one_buffer(scene *self)
{
    gpubuf_operand *operands = self->data = new_array(self->size, sizeof *operands);
    self->buffer = new_words(self->here.runtime, 512 * MIB / WORD);
    for (size_t i = 0; i < self->size; i++) {
        const size_t scattered = i * 7919 % self->size; /* a prime, so that none repeats */
        operands[i] = gpubuf_range(self->buffer, i % 2 ? GPUBUF_WRITE : GPUBUF_READ_WRITE,
                                   2 * scattered * OPERAND_WORDS, OPERAND_WORDS);
    }
    measure(self, act_on_two_streams, 2 * self->size);
    free(operands);
}

void operands_of_many_buffers(scene *self)
{
    gpubuf_operand *operands = self->data = new_array(self->size, sizeof *operands);
    for (size_t i = 0; i < self->size; i++) {
        operands[i * 7919 % self->size] = gpubuf_writes(new_words(self->here.runtime, RANGE_WORDS));
    }
    measure(self, act_on_two_streams, 2 * self->size);
    for (size_t i = 0; i < self->size; i++) {
        REQUIRE_OK(gpubuf_buffer_release(operands[i].buffer));
    }
    free(operands);
}
