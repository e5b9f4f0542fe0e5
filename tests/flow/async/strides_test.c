/* Mixed strides on one buffer: few copies whatever the rows, and never a wrong byte for it. */
#include "tests/support/fixture.h"
#include "tests/support/support.h"

enum {
    SIDE = 48, /* of the grid, in words */
    PLANE = SIDE * SIDE,
    GRID = SIDE * PLANE,
    /* A handful for each operand. A copy for each plane would be SIDE of them. */
    FEW_COPIES = 12,
};

/* A grid that is current on both sides, and what it must hold. */
typedef struct {
    fixture here;
    gpubuf_buffer *buffer;
    uint32_t *expected;
    uint32_t writes;
} grid;

static grid open_grid(const test_stack *stack)
{
    grid made = {.here = open_fixture_with_streams(stack, NULL), .expected = new_numbers(GRID)};
    made.buffer = new_numbered(&made.here, GRID);
    action_touch(made.here.device, gpubuf_reads(made.buffer));
    return made;
}

static void close_grid(const grid *self)
{
    uint32_t *found = new_numbers(GRID);
    ASSERT_OK(gpubuf_get_data(self->buffer, found, 0, 1, GRID));
    cr_assert_eq(memcmp(found, self->expected, (size_t)GRID * WORD), 0);
    free(found);
    free(self->expected);
    CLOSE_FIXTURE(&self->here, self->buffer);
}

/* The words with that x, which are single, or with that y, which are rows. */
static gpubuf_operand x_face(const grid *self, gpubuf_mode mode, size_t x)
{
    return gpubuf_tile(self->buffer, mode, x, 1, PLANE, SIDE);
}

static gpubuf_operand y_face(const grid *self, gpubuf_mode mode, size_t y)
{
    return gpubuf_tile(self->buffer, mode, y * SIDE, SIDE, SIDE, PLANE);
}

static void expect(grid *self, gpubuf_operand operand, uint32_t value)
{
    for (size_t i = 0; i < operand.rows * operand.length; i++) {
        self->expected[operand.offset + i / operand.length * operand.row_stride +
                       i % operand.length] = value;
    }
}

static void overwrite(grid *self, gpubuf_context *context, gpubuf_operand operand)
{
    const uint32_t value = FILLER + self->writes++;
    fill_operand(context, operand, value);
    expect(self, operand, value);
}

static void overwrite_faces(grid *self, gpubuf_context *context)
{
    for (size_t at = 0; at < SIDE; at += SIDE - 1) {
        overwrite(self, context, x_face(self, GPUBUF_WRITE, at));
        overwrite(self, context, y_face(self, GPUBUF_WRITE, at));
        overwrite(self, context,
                  gpubuf_tile(self->buffer, GPUBUF_WRITE, at * PLANE, PLANE, 1, PLANE));
    }
}

static void require_device_has_all(const grid *self)
{
    gpubuf_operand all = gpubuf_reads(self->buffer);
    gpubuf_action *action = prepare(self->here.device, &all, 1);
    uint32_t *found = new_numbers(GRID);
    fetch_words(self->here.device, found, all.pointer, GRID);
    cr_assert_eq(memcmp(found, self->expected, (size_t)GRID * WORD), 0);
    free(found);
    ASSERT_OK(gpubuf_register_action(action));
}

static uint64_t copies_so_far(void)
{
    const standin_controls *driver = standin();
    return !driver ? 0
                   : driver->calls("cuMemcpyAsync") + driver->calls("cuMemcpyBatchAsync") +
                         driver->calls("cuMemcpy2DAsync") + driver->calls("cuMemcpy3DAsync");
}

/* Gives the bytes that crossed the link. */
static uint64_t read_in_few_copies(const grid *self, gpubuf_context *context,
                                   gpubuf_operand operand)
{
    gpubuf_runtime *runtime = self->here.runtime;
    const char *direction = context == self->here.host ? "bytes_to_host" : "bytes_to_device";
    const uint64_t bytes = counter(runtime, direction);
    const uint64_t copies = copies_so_far();
    action_touch(context, operand);
    cr_assert_leq(copies_so_far() - copies, FEW_COPIES);
    return counter(runtime, direction) - bytes;
}

TEST_ON(MIRRORED_STACKS, strides, a_halo_exchange_takes_a_few_copies_for_each_face)
{
    grid box = open_grid(stack);
    for (int step = 0; step < 3; step++) {
        overwrite(&box, box.here.device, gpubuf_tile(box.buffer, GPUBUF_WRITE, 0, GRID, 1, GRID));
        (void)read_in_few_copies(&box, box.here.host, y_face(&box, GPUBUF_READ, 1));
        /* The whole face, though its edge is there already; and not the whole grid. */
        cr_assert_eq(read_in_few_copies(&box, box.here.host, x_face(&box, GPUBUF_READ, 1)),
                     (size_t)PLANE * WORD);
        cr_assert_eq(read_in_few_copies(&box, box.here.host, x_face(&box, GPUBUF_READ, 1)), 0);
        overwrite_faces(&box, box.here.host);
        (void)read_in_few_copies(&box, box.here.device, gpubuf_reads(box.buffer));
        cr_assert_eq(read_in_few_copies(&box, box.here.device, gpubuf_reads(box.buffer)), 0);
        require_device_has_all(&box);
    }
    close_grid(&box);
}

TEST_ON(MIRRORED_STACKS, strides, bytes_that_are_newer_in_the_target_are_never_moved_along)
{
    grid box = open_grid(stack);
    overwrite(&box, box.here.host, x_face(&box, GPUBUF_WRITE, 5));
    overwrite(&box, box.here.device, y_face(&box, GPUBUF_WRITE, 7));
    (void)read_in_few_copies(&box, box.here.device, gpubuf_reads(box.buffer));
    require_device_has_all(&box);
    close_grid(&box);
}

/* The span would be cheapest, and the source has all of it. Only the open action forbids it. */
TEST_ON(MIRRORED_STACKS, strides, bytes_that_another_action_is_writing_are_never_moved_along)
{
    grid box = open_grid(stack);
    overwrite(&box, box.here.host, gpubuf_tile(box.buffer, GPUBUF_WRITE, 0, 1, GRID / 4, 4));
    overwrite(&box, box.here.host, gpubuf_tile(box.buffer, GPUBUF_WRITE, 1, 1, GRID / 6, 6));
    gpubuf_operand in_a_gap = gpubuf_tile(box.buffer, GPUBUF_WRITE, 11, 1, 3, 12);
    gpubuf_action *open = prepare(box.here.on[1], &in_a_gap, 1);
    fill_rows(box.here.on[1], &in_a_gap, FILLER - 1);
    expect(&box, in_a_gap, FILLER - 1);
    ASSERT_OK(gpubuf_context_synchronize(box.here.on[1]));
    action_touch(box.here.device, gpubuf_tile(box.buffer, GPUBUF_READ, 0, 11, GRID / 12, 12));
    ASSERT_OK(gpubuf_register_action(open));
    require_device_has_all(&box);
    close_grid(&box);
}

TEST_ON(MIRRORED_STACKS, strides, a_spill_writes_faces_back_in_a_few_copies)
{
    grid box = open_grid(stack);
    overwrite_faces(&box, box.here.device);
    const uint64_t copies = copies_so_far();
    ASSERT_OK(gpubuf_buffer_free_device(box.buffer, box.here.device, 0, GPUBUF_TO_END, NULL));
    cr_assert_leq(copies_so_far() - copies, FEW_COPIES);
    close_grid(&box);
}

TEST_ON(MIRRORED_STACKS, strides, fields_with_no_common_stride_take_a_few_copies)
{
    static const size_t strides[][3] = {{4, 8, 12}, {3, 5, 7}, {97, 101, 103}};
    for (size_t i = 0; i < COUNT_OF(strides); i++) {
        grid box = open_grid(stack);
        for (size_t field = 0; field < 3; field++) {
            const size_t stride = strides[i][field];
            overwrite(&box, box.here.host,
                      gpubuf_tile(box.buffer, GPUBUF_WRITE, field, 1, GRID / stride, stride));
        }
        (void)read_in_few_copies(&box, box.here.device, gpubuf_reads(box.buffer));
        require_device_has_all(&box);
        close_grid(&box);
    }
}

TEST_ON(MIRRORED_STACKS, strides, many_pieces_of_one_stride_still_move_exactly)
{
    grid box = open_grid(stack);
    for (size_t x = 0; x < SIDE; x += 2) {
        overwrite(&box, box.here.host, gpubuf_tile(box.buffer, GPUBUF_WRITE, x, 1, 100, SIDE));
    }
    const uint64_t before = counter(box.here.runtime, "bytes_to_device");
    require_device_has_all(&box);
    cr_assert_eq(counter(box.here.runtime, "bytes_to_device") - before,
                 (size_t)SIDE / 2 * 100 * WORD);
    close_grid(&box);
}
