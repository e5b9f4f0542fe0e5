/* With more actions, streams, operands and addresses than a short list holds, nothing changes. */
#include "tests/support/fixture.h"
#include "tests/support/support.h"

enum {
    COLUMNS = 64,
    ROWS = 64,
    CELLS = ROWS * COLUMNS,
    CROWD = 48
};

/* A range, or a tile on one of three strides. Its rows may run past the end of a row of cells. */
static gpubuf_operand random_operand(uint64_t *random, gpubuf_buffer *buffer)
{
    static const size_t strides[] = {COLUMNS, COLUMNS, COLUMNS, (size_t)2 * COLUMNS, 37};
    const size_t stride = strides[random_below(random, COUNT_OF(strides))];
    const size_t rows = random_one_in(random, 3) ? 1 : random_between(random, 2, 5);
    const size_t length = random_between(random, 1, 6);
    const size_t offset = random_below(random, CELLS - (rows - 1) * stride - length + 1);
    const gpubuf_mode mode = random_one_in(random, 2) ? GPUBUF_READ : GPUBUF_READ_WRITE;
    return gpubuf_tile(buffer, mode, offset, length, rows, stride);
}

static size_t cell_count(const gpubuf_operand *operand)
{
    return operand->rows * operand->length;
}

static size_t nth_cell(const gpubuf_operand *operand, size_t n)
{
    return operand->offset + n / operand->length * operand->row_stride + n % operand->length;
}

static bool conflict(const gpubuf_operand *a, const gpubuf_operand *b)
{
    for (size_t i = 0; ((a->mode | b->mode) & GPUBUF_WRITE) && i < cell_count(a); i++) {
        for (size_t j = 0; j < cell_count(b); j++) {
            if (nth_cell(a, i) == nth_cell(b, j)) {
                return true;
            }
        }
    }
    return false;
}

TEST_ON(DEFAULT_STACK, crowds, a_prepare_is_busy_exactly_when_an_open_action_conflicts)
{
    enum {
        OPEN = 150
    };
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_buffer *buffer = new_words(here.runtime, CELLS);
    gpubuf_context *contexts[OPEN];
    gpubuf_operand operands[OPEN];
    gpubuf_action *actions[OPEN] = {0};
    for (size_t i = 0; i < OPEN; i++) {
        contexts[i] = new_context(here.runtime, GPUBUF_HOST);
    }
    uint64_t random = 1;
    size_t refused = 0;
    for (int step = 0; step < 3000; step++) {
        const size_t slot = random_below(&random, OPEN);
        ASSERT_OK(actions[slot] ? gpubuf_cancel_action(actions[slot]) : GPUBUF_OK);
        actions[slot] = NULL;
        operands[slot] = random_operand(&random, buffer);
        bool busy = false;
        for (size_t i = 0; i < OPEN && !busy; i++) {
            busy = actions[i] && conflict(&operands[slot], &operands[i]);
        }
        ASSERT_STATUS(gpubuf_try_prepare_action(contexts[slot], &operands[slot], 1, &actions[slot]),
                      busy ? GPUBUF_ERROR_BUSY : GPUBUF_OK);
        refused += busy;
    }
    cr_assert(refused > 300 && refused < 2700);
    for (size_t i = 0; i < OPEN; i++) {
        ASSERT_OK(actions[i] ? gpubuf_cancel_action(actions[i]) : GPUBUF_OK);
        ASSERT_OK(gpubuf_context_release(contexts[i]));
    }
    CLOSE_FIXTURE(&here, buffer);
}

/* Reads the operand's rows into `to`, or fills them, as one kernel for each row. */
static void use_rows(gpubuf_context *context, gpubuf_operand operand, uint32_t *to, uint32_t value,
                     uint32_t *expected)
{
    gpubuf_action *action = prepare(context, &operand, 1);
    for (size_t row = 0; operand.mode == GPUBUF_READ && row < operand.rows; row++) {
        kernel_copy(context, to, (uint32_t *)operand.pointer + row * operand.pitch, operand.length);
    }
    if (operand.mode != GPUBUF_READ) {
        fill_rows(context, &operand, value);
        for (size_t i = 0; i < cell_count(&operand); i++) {
            expected[nth_cell(&operand, i)] = value;
        }
    }
    ASSERT_OK(gpubuf_register_action(action));
}

static void require_cells(gpubuf_buffer *buffer, const uint32_t *expected)
{
    uint32_t found[CELLS];
    ASSERT_OK(gpubuf_get_data(buffer, found, 0, 1, CELLS));
    cr_assert_arr_eq(found, expected, sizeof found);
}

/* The stand-in's race detector finds any wait that is missing. */
TEST_ON(DEFAULT_STACK, crowds, many_streams_with_work_pending_on_one_copy_stay_in_order)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_numbered(&here, CELLS);
    uint32_t *expected = new_numbers(CELLS);
    gpubuf_context *contexts[CROWD];
    void *scratch[CROWD];
    for (size_t i = 0; i < CROWD; i++) {
        contexts[i] = new_context(here.runtime, 0);
        scratch[i] = new_block(contexts[i], BYTES);
    }
    action_touch(here.device, gpubuf_reads(buffer));
    uint64_t random = 2;
    gpubuf_operand operand = random_operand(&random, buffer);
    for (uint32_t step = 0; step < 4000; step++) {
        /* Three streams are busy enough to have their oldest hazards merged. */
        const size_t i = random_below(&random, random_one_in(&random, 2) ? 3 : CROWD);
        operand = random_one_in(&random, 3) ? operand : random_operand(&random, buffer);
        use_rows(contexts[i], operand, scratch[i], CELLS + step, expected);
        if (step % 1000 == 999) {
            require_cells(buffer, expected);
        }
    }
    ASSERT_OK(gpubuf_buffer_release(buffer));
    for (size_t i = 0; i < CROWD; i++) {
        ASSERT_OK(gpubuf_free(contexts[i], scratch[i]));
        ASSERT_OK(gpubuf_context_release(contexts[i]));
    }
    free(expected);
    close_fixture(&here);
}

static const uint32_t *address_of(const gpubuf_operand *operand, size_t n)
{
    return (uint32_t *)operand->pointer + n / operand->length * operand->pitch +
           n % operand->length;
}

TEST_ON(DEFAULT_STACK, crowds, overlapping_operands_alias_in_windows_however_many_they_are)
{
    static const size_t counts[] = {20, 60, 70, 300};
    const fixture here = open_fixture(stack, SETTINGS("gpubuf.device_limit=2MiB"));
    uint64_t random = 3;
    for (size_t round = 0; round < 5 * COUNT_OF(counts); round++) {
        gpubuf_buffer *buffer = new_words(here.runtime, MIB);
        gpubuf_operand operands[300];
        const size_t count = counts[round % COUNT_OF(counts)];
        for (size_t i = 0; i < count; i++) {
            operands[i] = random_operand(&random, buffer);
        }
        gpubuf_action *action = prepare(here.device, operands, count);
        const uint32_t *addresses[CELLS] = {0};
        for (const gpubuf_operand *operand = operands; operand != operands + count; operand++) {
            for (size_t n = 0; n < cell_count(operand); n++) {
                const uint32_t **known = &addresses[nth_cell(operand, n)];
                REQUIRE(!*known || *known == address_of(operand, n), "a cell has two addresses");
                *known = address_of(operand, n);
            }
        }
        ASSERT_OK(gpubuf_cancel_action(action));
        ASSERT_OK(gpubuf_buffer_release(buffer));
    }
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, crowds, an_address_that_many_views_share_lasts_until_the_last_has_gone)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_filled(here.device, 1);
    gpubuf_buffer *views[CROWD];
    void *address = NULL;
    for (size_t i = 0; i < CROWD; i++) {
        views[i] = new_view(buffer, 0, WORDS);
        ASSERT_OK(gpubuf_buffer_fix(views[i], here.device, GPUBUF_READ_WRITE, &address));
    }
    for (uint32_t i = 0; i < CROWD; i++) {
        ASSERT_STATUS(gpubuf_buffer_free_device(buffer, here.device, 0, GPUBUF_TO_END, NULL),
                      GPUBUF_ERROR_BUSY);
        kernel_fill(here.device, address, i, WORDS);
        ASSERT_OK(gpubuf_buffer_release(views[i]));
        require_buffer_holds(buffer, i);
    }
    ASSERT_OK(gpubuf_buffer_free_device(buffer, here.device, 0, GPUBUF_TO_END, NULL));
    check_and_release(buffer, CROWD - 1);
    close_fixture(&here);
}
