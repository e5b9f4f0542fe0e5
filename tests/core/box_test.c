/* Box operands as their header describes them. What they cost is in tests/flow/async. */
#include "tests/support/boxes.h"
#include "tests/support/support.h"

#define SIDE ((size_t)12)
#define CUBE (SIDE * SIDE * SIDE)

static gpubuf_operand inner_box(gpubuf_buffer *cube, gpubuf_mode mode)
{
    return box_in_cube(cube, SIDE, mode, (triple){1, 2, 3}, (triple){4, 3, 5});
}

static void read_and_write_every_kind(const fixture *here)
{
    /* Length, rows, row_stride, planes and plane_stride. All but the first three are one region. */
    static const size_t shapes[][5] = {
        {4, 3, SIDE, 5, SIDE * SIDE}, {2, 3, 7, 4, 45}, {2, 3, 5, 4, 12}, {4, 3, SIDE, 1, 0},
        {4, 1, 0, 5, SIDE * SIDE},    {4, 3, 4, 5, 20}, {4, 3, 6, 5, 18}, {4, 3, 4, 5, 12},
    };
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        const size_t *shape = shapes[i];
        gpubuf_buffer *cube = new_numbered(here, CUBE);
        gpubuf_operand box =
            gpubuf_box(cube, GPUBUF_READ, 7, shape[0], shape[1], shape[2], shape[3], shape[4]);
        require_box_numbered(here->device, box);
        require_box_numbered(here->host, box);
        box.mode = GPUBUF_WRITE;
        fill_box(here->device, box, FILLER);
        require_numbered_but_box(box, FILLER);
        ASSERT_OK(gpubuf_buffer_release(cube));
    }
}

TEST_CHECKED_ON(ALL_STACKS, boxes, have_one_pointer_and_two_pitches)
{
    const fixture here = open_fixture(stack, NULL);
    read_and_write_every_kind(&here);
    close_fixture(&here);
}

TEST_ON(ALL_STACKS, boxes, work_under_a_flow_that_predates_them)
{
    const fixture here =
        open_fixture(stack, SETTINGS(text_of("gpubuf.flow=%s", test_plugin("flow-old.so"))));
    read_and_write_every_kind(&here);
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, boxes, are_refused_if_a_flow_spaces_their_planes_unevenly)
{
    setenv("TEST_FAULT", "uneven_planes", 1);
    const fixture here = open_fixture(
        stack, SETTINGS(text_of("gpubuf.flow=%s", test_plugin("flow-faulty-flow.so"))));
    gpubuf_buffer *cube = new_numbered(&here, CUBE);
    gpubuf_operand box = inner_box(cube, GPUBUF_WRITE);
    gpubuf_action *action = NULL;
    ASSERT_ERROR(gpubuf_prepare_action(here.device, &box, 1, &action), GPUBUF_ERROR_UNSUPPORTED,
                 "flow 'faulty-flow'");
    cr_assert(!action && !box.pointer);
    require_numbered(here.host, gpubuf_reads(cube));
    CLOSE_FIXTURE(&here, cube);
}

TEST_CHECKED_ON(DEFAULT_STACK, boxes, keep_their_place_among_other_operands)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *cube = new_numbered(&here, CUBE);
    gpubuf_operand operands[] = {
        gpubuf_range(cube, GPUBUF_READ, 0, 0),
        inner_box(cube, GPUBUF_READ),
        gpubuf_box(cube, GPUBUF_READ, 0, 2, 2, 4, 0, 16),
        gpubuf_tile(cube, GPUBUF_READ, 5, 2, 3, SIDE),
        gpubuf_box(cube, GPUBUF_READ, 9, 2, 2, 4, 3, 16),
    };
    gpubuf_action *action = prepare(here.device, operands, COUNT_OF(operands));
    static const size_t expected[] = {0, SIDE * SIDE, 0, 0, 16, 0};
    for (size_t i = 0; i < COUNT_OF(expected); i++) {
        cr_assert_eq(gpubuf_action_plane_pitch(action, i), expected[i]);
    }
    cr_assert_null(operands[2].pointer);
    require_planes_numbered(here.device, action, operands, 1);
    require_rows_numbered(here.device, &operands[3]);
    require_planes_numbered(here.device, action, operands, 4);
    ASSERT_OK(gpubuf_register_action(action));
    cr_assert_eq(gpubuf_action_plane_pitch(action, 1), 0);
    cr_assert_eq(gpubuf_action_plane_pitch(NULL, 0), 0);

    gpubuf_operand ranges[] = {gpubuf_reads(cube), gpubuf_reads(cube)};
    action = prepare(here.device, ranges, 2);
    cr_assert_eq(gpubuf_action_plane_pitch(action, 1), 0);
    ASSERT_OK(gpubuf_register_action(action));
    CLOSE_FIXTURE(&here, cube);
}

TEST_CHECKED_ON(ALL_STACKS, boxes, hold_their_own_elements_and_no_others)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *cube = new_numbered(&here, CUBE);
    const gpubuf_operand held = inner_box(cube, GPUBUF_READ_WRITE);
    gpubuf_action *action = open_action(here.device, held);
    static const triple beside[] = {{5, 2, 3}, {1, 5, 3}, {1, 2, 8}, {1, 0, 3}};
    static const triple corners[] = {{4, 4, 7}, {0, 1, 2}};
    for (size_t i = 0; i < COUNT_OF(beside); i++) {
        require_box_numbered(here.host,
                             box_in_cube(cube, SIDE, GPUBUF_READ, beside[i], (triple){2, 2, 2}));
    }
    require_numbered(here.host, gpubuf_range(cube, GPUBUF_READ, held.offset + 4, SIDE - 4));
    for (size_t i = 0; i < COUNT_OF(corners); i++) {
        gpubuf_operand box = box_in_cube(cube, SIDE, GPUBUF_READ, corners[i], (triple){2, 2, 2});
        gpubuf_action *other = NULL;
        ASSERT_STATUS(gpubuf_prepare_action(here.host, &box, 1, &other), GPUBUF_ERROR_BUSY);
    }
    const gpubuf_operand nested =
        box_in_cube(cube, SIDE, GPUBUF_WRITE, (triple){2, 3, 4}, (triple){2, 2, 3});
    fill_box(here.device, nested, FILLER);
    ASSERT_OK(gpubuf_register_action(action));
    require_numbered_but_box(nested, FILLER);
    CLOSE_FIXTURE(&here, cube);
}

TEST_ON(DEFAULT_STACK, boxes, of_a_bad_shape_say_what_is_wrong)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *cube = new_numbered(&here, CUBE);
    gpubuf_operand flagged = inner_box(cube, GPUBUF_READ);
    flagged.flags |= 1;
    const size_t huge = SIZE_MAX / 2 + 1;
    const struct {
        gpubuf_operand box;
        gpubuf_status status;
        const char *text;
    } cases[] = {
        {gpubuf_box(cube, GPUBUF_READ, 0, 4, 3, 8, 2, 19), GPUBUF_ERROR_INVALID,
         "planes that overlap"},
        {gpubuf_box(cube, GPUBUF_READ, 0, 4, 3, 8, 2, 0), GPUBUF_ERROR_INVALID, "the 20 elements"},
        {gpubuf_box(cube, GPUBUF_READ, 0, 4, 3, 3, 2, 99), GPUBUF_ERROR_INVALID,
         "rows that overlap"},
        {gpubuf_box(cube, GPUBUF_READ, 0, GPUBUF_TO_END, 1, 0, 1, 0), GPUBUF_ERROR_INVALID,
         "GPUBUF_TO_END"},
        {gpubuf_box(cube, GPUBUF_READ, 1, 4, 3, 8, 2, CUBE - 20), GPUBUF_ERROR_RANGE, "2 planes"},
        {gpubuf_box(cube, GPUBUF_READ, 0, 4, 3, 8, 3, huge), GPUBUF_ERROR_RANGE, "lie outside"},
        {gpubuf_box(cube, GPUBUF_READ, 0, 4, 3, 8, huge + 1, 32), GPUBUF_ERROR_RANGE,
         "lie outside"},
        {gpubuf_box(cube, GPUBUF_READ, 0, 4, 3, huge, 2, 32), GPUBUF_ERROR_RANGE, "lie outside"},
        {gpubuf_box(NULL, GPUBUF_READ, 0, 4, 3, 8, 2, 32), GPUBUF_ERROR_INVALID, "NULL"},
        {flagged, GPUBUF_ERROR_INVALID, "flags"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        gpubuf_operand box = cases[i].box;
        gpubuf_action *action = NULL;
        ASSERT_ERROR(gpubuf_prepare_action(here.device, &box, 1, &action), cases[i].status,
                     cases[i].text);
        ASSERT_ERROR(gpubuf_prefetch(here.device, &box, 1), cases[i].status, cases[i].text);
    }
    require_box_numbered(here.device, gpubuf_box(cube, GPUBUF_READ, 0, 4, 3, 8, 2, CUBE - 20));
    CLOSE_FIXTURE(&here, cube);
}

TEST_ON(DEFAULT_STACK, boxes, are_guarded_between_their_planes_by_check)
{
    test_stack checked = *stack;
    checked.flow = FLOW_check;
    const fixture here = open_fixture(&checked, NULL);
    gpubuf_buffer *cube = new_numbered(&here, CUBE);
    gpubuf_operand box = inner_box(cube, GPUBUF_READ_WRITE);
    gpubuf_action *action = prepare(here.host, &box, 1);
    ((uint32_t *)box.pointer)[box.rows * box.pitch] = FILLER;
    capture_log();
    ASSERT_STATUS(gpubuf_register_action(action), GPUBUF_ERROR_CHECK);
    CLOSE_FIXTURE(&here, cube);
}
