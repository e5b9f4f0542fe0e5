/* What a box moves, in how many driver calls, what it waits for, and its windows. */
#include "tests/support/boxes.h"
#include "tests/support/support.h"

/* A grid of 4 MB, which does not fit under TIGHT. */
#define SIDE ((size_t)100)
#define CUBE (SIDE * SIDE * SIDE)
#define TIGHT SETTINGS("gpubuf.device_limit=2MiB")

static gpubuf_operand cube_at(gpubuf_buffer *grid, gpubuf_mode mode, size_t corner, size_t side)
{
    return box_in_cube(grid, SIDE, mode, (triple){corner, corner, corner},
                       (triple){side, side, side});
}

static size_t bytes_of_cube(size_t side)
{
    return side * side * side * WORD;
}

static uint64_t calls_to_touch(gpubuf_context *context, gpubuf_operand operand)
{
    const uint64_t before = standin()->calls(NULL);
    action_touch(context, operand);
    return standin()->calls(NULL) - before;
}

static uint64_t copies_so_far(void)
{
    return standin()->calls("cuMemcpyAsync") + standin()->calls("cuMemcpyBatchAsync") +
           standin()->calls("cuMemcpy2DAsync") + standin()->calls("cuMemcpy3DAsync");
}

static uint64_t copies_to_touch(gpubuf_context *context, gpubuf_operand operand)
{
    const uint64_t before = copies_so_far();
    action_touch(context, operand);
    return copies_so_far() - before;
}

TEST_ON(MIRRORED_STACKS, boxes, move_their_stale_bytes_and_no_others)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *grid = new_numbered(&here, CUBE);
    ASSERT_OK(
        gpubuf_prefetch(here.device, (gpubuf_operand[]){cube_at(grid, GPUBUF_READ, 2, 8)}, 1));
    REQUIRE_MOVED(&here, bytes_of_cube(8), 0);
    require_box_numbered(here.device, cube_at(grid, GPUBUF_READ, 1, 10));
    REQUIRE_MOVED(&here, bytes_of_cube(10), 0);
    const gpubuf_operand written = cube_at(grid, GPUBUF_WRITE, 8, 6);
    fill_box(here.device, written, FILLER);
    require_numbered_but_box(written, FILLER);
    REQUIRE_MOVED(&here, bytes_of_cube(10), bytes_of_cube(6));
    CLOSE_FIXTURE(&here, grid);
}

static void require_one_copy_each_way(const fixture *here, gpubuf_buffer *grid)
{
    static const size_t sides[] = {32, 31, 60};
    for (size_t i = 0; i < COUNT_OF(sides); i++) {
        action_touch(here->host, gpubuf_updates(grid));
        cr_assert_eq(copies_to_touch(here->device, cube_at(grid, GPUBUF_READ_WRITE, 3, sides[i])),
                     1);
        cr_assert_eq(copies_to_touch(here->host, cube_at(grid, GPUBUF_READ, 3, sides[i])), 1);
    }
    require_box_numbered(here->host, cube_at(grid, GPUBUF_READ, 0, 64));
}

TEST_ON(DEFAULT_STACK, boxes, are_one_copy_in_a_window_or_not_and_pageable_or_not)
{
    standin_or_skip();
    for (unsigned variant = 0; variant < 4; variant++) {
        const fixture here = open_fixture(stack, variant & 1U ? TIGHT : NULL);
        uint32_t *numbers = new_numbers(CUBE);
        gpubuf_buffer *grid = variant & 2U ? NULL : new_numbered(&here, CUBE);
        if (!grid) {
            ASSERT_OK(gpubuf_buffer_wrap_host(here.runtime, numbers, CUBE, WORD, &grid));
        }
        require_one_copy_each_way(&here, grid);
        CLOSE_FIXTURE(&here, grid);
        free(numbers);
    }
}

static uint64_t calls_to_upload(const fixture *here, gpubuf_operand operand)
{
    action_touch(here->host, gpubuf_writes(operand.buffer));
    ASSERT_OK(gpubuf_context_synchronize(here->device));
    return calls_to_touch(here->device, operand);
}

TEST_ON(GPU_STACKS, boxes, of_any_size_take_no_more_driver_calls_than_a_range)
{
    standin_or_skip();
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *grid = new_numbered(&here, CUBE);
    uint64_t most = 0;
    for (int round = 0; round < 4; round++) { /* the first make the streams and events */
        most = calls_to_upload(&here, gpubuf_range(grid, GPUBUF_READ, 0, WORDS));
    }
    for (size_t side = 32; side <= 96; side += 32) {
        const gpubuf_operand box = cube_at(grid, GPUBUF_READ, 1, side);
        cr_assert_leq(calls_to_upload(&here, box), most);
        cr_assert_eq(calls_to_touch(here.device, box), 0);
    }
    CLOSE_FIXTURE(&here, grid);
}

TEST_ON(DEFAULT_STACK, boxes, a_stale_shell_is_a_few_copies)
{
    standin_or_skip();
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *grid = new_numbered(&here, CUBE);
    action_touch(here.device, cube_at(grid, GPUBUF_READ, 4, 60));
    cr_assert_leq(copies_to_touch(here.device, cube_at(grid, GPUBUF_READ, 2, 64)), 10);
    REQUIRE_MOVED(&here, bytes_of_cube(64), 0);
    require_box_numbered(here.device, cube_at(grid, GPUBUF_READ, 2, 64));
    CLOSE_FIXTURE(&here, grid);
}

TEST_ON(GPU_POOL_STACKS, boxes, wait_only_for_work_that_they_overlap)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_buffer *grid = new_numbered(&here, CUBE);
    const triple size = {4, 4, 40};
    const gpubuf_operand late = box_in_cube(grid, SIDE, GPUBUF_WRITE, (triple){4, 4, 0}, size);
    require_box_numbered(here.on[1], cube_at(grid, GPUBUF_READ, 50, 2));
    stall(here.on[0]);
    fill_box(here.on[0], late, FILLER);
    static const triple beside[] = {{8, 4, 0}, {4, 8, 0}, {4, 4, 40}};
    for (size_t i = 0; i < COUNT_OF(beside); i++) {
        const gpubuf_operand box = box_in_cube(grid, SIDE, GPUBUF_READ_WRITE, beside[i], size);
        require_box_numbered(here.on[1], box);
        require_box_numbered(here.host, box);
    }
    resume(here.on[0]);
    require_numbered_but_box(late, FILLER);
    CLOSE_FIXTURE(&here, grid);
}

TEST_CHECKED_ON(MIRRORED_STACKS, boxes, get_a_window_of_just_their_own_bytes)
{
    const fixture here = open_fixture(stack, TIGHT);
    gpubuf_buffer *grid = new_numbered(&here, CUBE);
    gpubuf_operand box =
        box_in_cube(grid, SIDE, GPUBUF_READ_WRITE, (triple){5, 6, 7}, (triple){4, 3, 80});
    gpubuf_action *action = prepare(here.device, &box, 1);
    cr_assert_eq(box.pitch, 4);
    cr_assert_eq(gpubuf_action_plane_pitch(action, 0), 12);
    REQUIRE_COUNTER(&here, "device_resident", WORD * 4 * 3 * 80);
    require_planes_numbered(here.device, action, &box, 0);
    require_numbered(here.device,
                     gpubuf_tile(grid, GPUBUF_READ, box.offset + 1, 2, 9, SIDE * SIDE));
    fill_planes(here.device, action, &box, 0, FILLER);
    ASSERT_OK(gpubuf_register_action(action));
    ASSERT_OK(gpubuf_buffer_free_device(grid, here.device, 0, GPUBUF_TO_END, NULL));
    require_numbered_but_box(box, FILLER);
    CLOSE_FIXTURE(&here, grid);
}

TEST_ON(MIRRORED_STACKS, boxes, that_overlap_share_the_box_around_them)
{
    const fixture here = open_fixture(stack, TIGHT);
    gpubuf_buffer *grid = new_numbered(&here, CUBE);
    gpubuf_operand operands[] = {
        box_in_cube(grid, SIDE, GPUBUF_READ, (triple){12, 10, 10}, (triple){4, 4, 4}),
        box_in_cube(grid, SIDE, GPUBUF_WRITE, (triple){10, 13, 13}, (triple){4, 4, 4}),
        box_in_cube(grid, SIDE, GPUBUF_READ, (triple){20, 10, 10}, (triple){2, 2, 2})};
    gpubuf_action *action = prepare(here.device, operands, 3);
    REQUIRE_COUNTER(&here, "device_resident", WORD * 6 * 7 * 7 + bytes_of_cube(2));
    require_planes_numbered(here.device, action, operands, 0);
    fill_planes(here.device, action, operands, 1, FILLER);
    const gpubuf_operand last = prepared_plane(action, operands, 0, 3);
    require_block_holds(here.device, (uint32_t *)last.pointer + 3 * last.pitch, FILLER, 2);
    ASSERT_OK(gpubuf_register_action(action));
    require_numbered_but_box(operands[1], FILLER);
    CLOSE_FIXTURE(&here, grid);
}

TEST_ON(GPU_POOL_STACKS, boxes, are_fetched_ahead_in_a_loop_that_does_not_fit)
{
    const fixture here = open_fixture(stack, TIGHT);
    gpubuf_buffer *grid = new_numbered(&here, CUBE);
    const size_t passes = 8;
    const triple size = {25, 50, 50};
    for (size_t step = 0; step < passes * 16; step++) {
        const triple corner = {step % 4 * 25, step / 4 % 2 * 50, step / 8 % 2 * 50};
        action_touch(here.device, box_in_cube(grid, SIDE, GPUBUF_READ_WRITE, corner, size));
    }
    cr_assert_geq(counter(here.runtime, "bytes_fetched_ahead_used"), CUBE * WORD);
    cr_assert_lt(counter(here.runtime, "bytes_to_device"), passes * CUBE * WORD);
    require_numbered_but(gpubuf_range(grid, GPUBUF_READ, 0, 0), 0);
    CLOSE_FIXTURE(&here, grid);
}
