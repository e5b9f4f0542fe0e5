/* Memory, copies and fills. */
#include "tests/strategy/opencl/shared.h"

enum {
    AREA_BYTES = 4096
};

static void assert_fill_is_exact(const fixture *here, char *area, size_t offset,
                                 size_t pattern_bytes, size_t rows)
{
    static char expected[AREA_BYTES];
    static char found[AREA_BYTES];
    char pattern[256];
    for (size_t i = 0; i < pattern_bytes; i++) {
        pattern[i] = (char)(i + 1);
    }
    const size_t row_bytes = 5 * pattern_bytes;
    const size_t pitch = row_bytes + 3;
    memset(expected, 0, sizeof expected);
    for (size_t i = 0; i < rows * row_bytes; i++) {
        expected[offset + i / row_bytes * pitch + i % row_bytes] = pattern[i % pattern_bytes];
    }

    const gpubuf_move all = {.to = area, .bytes = AREA_BYTES, .rows = 1};
    const gpubuf_move tile = {
        .to = area + offset, .bytes = row_bytes, .rows = rows, .to_pitch = pitch};
    const gpubuf_queue queue = queue_of(here->device);
    ASSERT_OK(GPUBUF_STRATEGY_CALL(strategy_of(here), fill, queue, &all, 1, "", 1));
    ASSERT_OK(
        GPUBUF_STRATEGY_CALL(strategy_of(here), fill, queue, &tile, 1, pattern, pattern_bytes));
    memset(pattern, 0, sizeof pattern);
    opencl_fetch(queue.stream, found, area, AREA_BYTES);
    REQUIRE(memcmp(found, expected, AREA_BYTES) == 0, "%zu rows of a pattern of %zu at %zu", rows,
            pattern_bytes, offset);
}

TEST_ON(BOTH_STACKS, fills, repeat_any_pattern_at_any_address)
{
    static const size_t sizes[] = {1, 2, 3, 4, 8, 12, 16, 24, 64, 127, 128, 129, 256};
    static const size_t offsets[] = {0, 1, 4, 48, 128};
    const fixture here = open_fixture(stack, NULL);
    char *area = new_block(here.device, AREA_BYTES);
    for (size_t i = 0; i < COUNT_OF(sizes) * COUNT_OF(offsets); i++) {
        assert_fill_is_exact(&here, area, offsets[i % COUNT_OF(offsets)],
                             sizes[i / COUNT_OF(offsets)], 1 + i % 3);
    }
    ASSERT_OK(gpubuf_free(here.device, area));
    close_fixture(&here);
}

TEST_ON(PLAIN_STACK, fills, do_not_wait_for_the_queue)
{
    const fixture here = open_fixture(stack, NULL);
    static const char pattern[12] = "twelve bytes";
    char last[sizeof pattern];
    gpubuf_buffer *buffer = NULL;
    ASSERT_OK(gpubuf_buffer_create(here.runtime, WORDS, sizeof pattern, &buffer));
    stall(here.device);
    ASSERT_OK(gpubuf_buffer_fill(buffer, here.device, pattern));
    resume(here.device);
    ASSERT_OK(gpubuf_get_data(buffer, last, WORDS - 1, 1, 1));
    cr_assert_arr_eq(last, pattern, sizeof pattern);
    CLOSE_FIXTURE(&here, buffer);
}

TEST_ON(PLAIN_STACK, copies, take_a_command_for_each_row_unless_the_rows_touch)
{
    enum {
        SIDE = 32
    };
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_numbered(&here, SIDE * SIDE);
    require_numbered(here.device, gpubuf_tile(buffer, GPUBUF_READ, 0, SIDE, 4, SIDE));
    REQUIRE_COUNTER(&here, "opencl_commands", 1);
    require_numbered(here.device, gpubuf_tile(buffer, GPUBUF_READ, 8 * SIDE, 2, 10, SIDE));
    REQUIRE_COUNTER(&here, "opencl_commands", 1 + 10);
    CLOSE_FIXTURE(&here, buffer);
}

TEST_ON(DISCRETE_STACK, copies, one_that_fails_names_the_call_and_loses_nothing)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_filled(here.device, 6);
    keep_failing("clEnqueueSVMMemcpy");
    ASSERT_ERROR(gpubuf_synchronize_to_host(buffer), GPUBUF_ERROR_DRIVER,
                 "clEnqueueSVMMemcpy failed with CL_OUT_OF_RESOURCES");
    keep_failing("");
    check_and_release(buffer, 6);
    close_fixture(&here);
}

/* The layer's device has 256 MiB, gives at most 64 at once, and itself never runs out. */
TEST_ON(DISCRETE_STACK, memory, a_full_device_spills_with_no_limit_set)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffers[6];
    for (uint32_t i = 0; i < COUNT_OF(buffers); i++) {
        buffers[i] = new_words(here.runtime, 48 * MIB / WORD);
        gpubuf_operand whole = gpubuf_writes(buffers[i]);
        gpubuf_action *action = prepare(here.device, &whole, 1);
        kernel_fill(here.device, whole.pointer, i, WORDS);
        ASSERT_OK(gpubuf_register_action(action));
    }
    cr_assert_gt(counter(here.runtime, "spills"), 0);
    cr_assert_leq(counter(here.runtime, "device_reserved_peak"), 256 * MIB);
    for (uint32_t i = 0; i < COUNT_OF(buffers); i++) {
        check_and_release(new_view(buffers[i], 0, WORDS), i);
        ASSERT_OK(gpubuf_buffer_release(buffers[i]));
    }
    close_fixture(&here);
}

TEST_ON(DISCRETE_STACK, memory, a_buffer_too_large_for_one_allocation_is_used_by_windows)
{
    const fixture here = open_fixture(stack, NULL);
    void *block = NULL;
    ASSERT_STATUS(gpubuf_malloc(here.device, 100 * MIB, &block), GPUBUF_ERROR_OUT_OF_MEMORY);
    const size_t length = 100 * MIB / WORD;
    gpubuf_buffer *buffer = new_words(here.runtime, length);
    fill_operand(here.device, gpubuf_range(buffer, GPUBUF_WRITE, length - WORDS, WORDS), 9);
    check_and_release(new_view(buffer, length - WORDS, WORDS), 9);
    CLOSE_FIXTURE(&here, buffer);
}

TEST_ON(DISCRETE_STACK, memory, a_refused_allocation_is_not_counted)
{
    const fixture here = open_fixture(stack, NULL);
    void *block = NULL;
    keep_failing("clSVMAlloc");
    ASSERT_STATUS(gpubuf_malloc(here.device, MIB, &block), GPUBUF_ERROR_OUT_OF_MEMORY);
    keep_failing("");
    cr_assert_eq(opencl_bytes_in_use(), 0);
    block = new_block(here.device, MIB);
    cr_assert_geq(opencl_bytes_in_use(), MIB);
    ASSERT_OK(gpubuf_free(here.device, block));
    close_fixture(&here);
}

TEST_ON(PLAIN_STACK, memory, one_runtime_can_wrap_a_block_of_another)
{
    const fixture owner = open_fixture(stack, NULL);
    const fixture user = open_fixture(stack, NULL);
    cr_assert_eq(opencl_context_of(gpubuf_context_stream(owner.device)),
                 opencl_context_of(gpubuf_context_stream(user.device)));
    void *block = new_block(owner.device, BYTES);
    kernel_fill(user.device, block, 7, WORDS);
    gpubuf_buffer *buffer = NULL;
    ASSERT_OK(gpubuf_buffer_wrap(user.device, block, WORDS, WORD, NULL, &buffer));
    check_and_release(buffer, 7);
    ASSERT_OK(gpubuf_free(owner.device, block));
    close_fixture(&user);
    close_fixture(&owner);
}
