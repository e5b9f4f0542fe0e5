/* What resizing moves, and the memory that it needs. */
#include "tests/support/fixture.h"
#include "tests/support/support.h"

static void append(const fixture *here, gpubuf_buffer *buffer, size_t words, uint32_t value)
{
    const size_t length = gpubuf_buffer_length(buffer);
    ASSERT_OK(gpubuf_buffer_resize(buffer, length + words));
    fill_operand(here->device, gpubuf_range(buffer, GPUBUF_WRITE, length, words), value);
}

static uint32_t word_at(gpubuf_buffer *buffer, size_t index)
{
    uint32_t word = 0;
    ASSERT_OK(gpubuf_get_data(buffer, &word, index, 1, 1));
    return word;
}

static const void *device_address(const fixture *here, gpubuf_buffer *buffer)
{
    gpubuf_operand all = gpubuf_updates(buffer);
    ASSERT_OK(gpubuf_register_action(prepare(here->device, &all, 1)));
    return all.pointer;
}

TEST_ON(MIRRORED_STACKS, resize, each_byte_stays_current_where_it_was)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_numbered(&here, WORDS);
    require_numbered(here.device, gpubuf_range(buffer, GPUBUF_READ, 0, WORDS / 2));
    fill_operand(here.device, gpubuf_range(buffer, GPUBUF_WRITE, 0, 8), FILLER);
    ASSERT_OK(gpubuf_buffer_resize(buffer, MIB));
    require_numbered(here.device, gpubuf_range(buffer, GPUBUF_READ, 8, WORDS / 2 - 8));
    require_numbered(here.host, gpubuf_range(buffer, GPUBUF_READ, 8, WORDS - 8));
    REQUIRE_MOVED(&here, BYTES / 2, 0);
    action_touch(here.device, gpubuf_reads(buffer));
    action_touch(here.host, gpubuf_reads(buffer));
    REQUIRE_MOVED(&here, BYTES, 8 * WORD);
    cr_assert_eq(word_at(buffer, 7), FILLER);
    CLOSE_FIXTURE(&here, buffer);
}

TEST_ON(GPU_POOL_STACKS, resize, does_not_wait_for_kernels)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_words(here.runtime, WORDS);
    stall(here.device);
    action_fill(here.device, buffer, FILLER);
    append(&here, buffer, (size_t)4 * WORDS, FILLER);
    resume(here.device);
    check_and_release(buffer, FILLER);
    close_fixture(&here);
}

TEST_ON(ALL_STACKS, resize, a_thousand_steps_move_the_copy_a_few_times)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_words(here.runtime, 0);
    const void *address = NULL;
    size_t words_moved = 0;
    for (uint32_t step = 0; step < 1000; step++) {
        append(&here, buffer, 16, step);
        const void *now = device_address(&here, buffer);
        words_moved += now != address ? gpubuf_buffer_length(buffer) : 0;
        address = now;
    }
    cr_assert_leq(words_moved, 3 * gpubuf_buffer_length(buffer));
    REQUIRE_MOVED(&here, 0, 0);
    for (uint32_t step = 0; step < 1000; step += 37) {
        cr_assert_eq(word_at(buffer, (size_t)16 * step), step);
    }
    CLOSE_FIXTURE(&here, buffer);
}

/* Only its two ends are written, so that the test is quick. */
TEST_ON(ALL_STACKS, resize, an_array_of_80_mib_grows_under_a_limit_of_128)
{
    const size_t words = 80 * MIB / WORD;
    const char *limit = stack->kind == GPUBUF_MEMORY_HOST || stack->kind == GPUBUF_MEMORY_MAPPED
                            ? "gpubuf.host_limit=128MiB"
                            : "gpubuf.device_limit=128MiB";
    const fixture here = open_fixture(stack, SETTINGS(limit));
    gpubuf_buffer *buffer = new_words(here.runtime, words);
    fill_operand(here.device, gpubuf_tile(buffer, GPUBUF_WRITE, 0, 1, 2, words - 1), FILLER);
    append(&here, buffer, words / 100, 1);
    (void)device_address(&here, buffer);
    cr_assert_leq(counter(here.runtime, "device_reserved_peak"), 128 * MIB);
    cr_assert_eq(word_at(buffer, 0), FILLER);
    cr_assert_eq(word_at(buffer, words - 1), FILLER);
    cr_assert_eq(word_at(buffer, words + words / 100 - 1), 1);
    CLOSE_FIXTURE(&here, buffer);
}

TEST_ON(DEFAULT_STACK, resize, the_pool_lengthens_a_copy_where_it_is)
{
    const fixture here = open_fixture(stack, SETTINGS("gpubuf.device_limit=16MiB"));
    gpubuf_buffer *buffer = new_words(here.runtime, 0);
    append(&here, buffer, 9 * MIB / WORD, FILLER);
    const void *address = device_address(&here, buffer);
    void *above = new_block(here.on[0], 2 * MIB);
    delay(here.device);
    kernel_fill(here.device, above, 1, 2 * MIB / WORD);
    ASSERT_OK(gpubuf_free(here.device, above));
    gpubuf_context *other = new_context(here.runtime, 0);
    for (size_t mib = 10; mib <= 16; mib++) {
        ASSERT_OK(gpubuf_buffer_resize(buffer, mib * MIB / WORD));
        fill_operand(other, gpubuf_range(buffer, GPUBUF_WRITE, (mib - 1) * MIB / WORD, MIB / WORD),
                     FILLER);
    }
    cr_assert_eq(device_address(&here, buffer), address);
    REQUIRE_MOVED(&here, 0, 0);
    REQUIRE_COUNTER(&here, "device_resident", 16 * MIB);
    check_and_release(buffer, FILLER);
    ASSERT_OK(gpubuf_context_release(other));
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, resize, a_copy_below_another_block_is_spilled_if_there_is_no_room_to_move)
{
    const fixture here = open_fixture(stack, SETTINGS("gpubuf.device_limit=16MiB"));
    gpubuf_buffer *buffer = new_words(here.runtime, 0);
    append(&here, buffer, 8 * MIB / WORD, FILLER);
    void *above = new_block(here.device, 2 * MIB);
    append(&here, buffer, WORDS, FILLER);
    REQUIRE_MOVED(&here, 0, 8 * MIB);
    ASSERT_OK(gpubuf_free(here.device, above));
    check_and_release(buffer, FILLER);
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, resize, a_strategy_above_the_pool_gets_back_the_blocks_that_it_gave)
{
    test_stack counted = *stack;
    counted.settings[0] = text_of("gpubuf.strategy=%s", test_plugin("strategy-old.so"));
    const fixture here = open_fixture(&counted, NULL);
    gpubuf_buffer *buffer = new_filled(here.device, FILLER);
    append(&here, buffer, MIB, FILLER);
    check_and_release(buffer, FILLER);
    REQUIRE_COUNTER(&here, "old_bytes_out", 0);
    close_fixture(&here);
}

TEST_ON(MIRRORED_STACKS, resize, growing_up_to_the_limit_spills_a_few_times)
{
    const fixture here = open_fixture(stack, SETTINGS("gpubuf.device_limit=8MiB"));
    gpubuf_buffer *buffer = new_words(here.runtime, 0);
    append(&here, buffer, 5 * MIB / WORD, FILLER);
    while (gpubuf_buffer_length(buffer) < 7 * MIB / WORD) {
        append(&here, buffer, 4 * KIB, FILLER);
        (void)device_address(&here, buffer);
    }
    cr_assert_leq(counter(here.runtime, "spills"), 2);
    check_and_release(buffer, FILLER);
    close_fixture(&here);
}

TEST_ON(MIRRORED_STACKS, resize, growing_on_a_full_device_does_not_spill_at_every_step)
{
    const fixture here = open_fixture(stack, SETTINGS("gpubuf.device_limit=8MiB"));
    gpubuf_buffer *others[32];
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        others[i] = new_words(here.runtime, 256 * KIB / WORD);
        action_touch(here.device, gpubuf_reads(others[i]));
    }
    gpubuf_buffer *buffer = new_words(here.runtime, 0);
    append(&here, buffer, 2 * MIB / WORD, FILLER);
    for (size_t step = 0; step < 64; step++) {
        append(&here, buffer, KIB, FILLER);
        (void)device_address(&here, buffer);
    }
    cr_assert_leq(counter(here.runtime, "bytes_to_host"), 7 * MIB);
    check_and_release(buffer, FILLER);
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        ASSERT_OK(gpubuf_buffer_release(others[i]));
    }
    close_fixture(&here);
}

TEST_ON(MIRRORED_STACKS, resize, spare_is_given_back_to_an_action_that_needs_the_room)
{
    const fixture here = open_fixture(stack, SETTINGS("gpubuf.device_limit=16MiB"));
    gpubuf_buffer *grown = new_filled(here.device, FILLER);
    gpubuf_buffer *other = new_words(here.runtime, 8 * MIB / WORD);
    append(&here, grown, 6 * MIB / WORD - WORDS, FILLER);
    cr_assert_gt(counter(here.runtime, "device_resident"), 8 * MIB);
    gpubuf_operand both[] = {gpubuf_updates(grown), gpubuf_reads(other)};
    ASSERT_OK(gpubuf_register_action(prepare(here.device, both, 2)));
    REQUIRE_COUNTER(&here, "device_resident", 14 * MIB);
    require_buffer_holds(grown, FILLER);
    CLOSE_FIXTURE(&here, grown, other);
}

TEST_ON(MIRRORED_STACKS, resize, shrinking_gives_memory_back_and_never_moves_what_was_cut_off)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_words(here.runtime, MIB / WORD);
    action_fill(here.device, buffer, FILLER);
    ASSERT_OK(gpubuf_buffer_resize(buffer, MIB / WORD / 2));
    REQUIRE_COUNTER(&here, "device_resident", MIB);
    ASSERT_OK(gpubuf_buffer_resize(buffer, WORDS));
    cr_assert_leq(counter(here.runtime, "device_resident"), (size_t)2 * BYTES);
    ASSERT_OK(gpubuf_buffer_resize(buffer, WORDS + 100));
    ASSERT_OK(gpubuf_synchronize_to_host(buffer));
    REQUIRE_MOVED(&here, 0, BYTES);
    cr_assert_eq(word_at(buffer, WORDS - 1), FILLER);
    CLOSE_FIXTURE(&here, buffer);
}

TEST_ON(MIRRORED_STACKS, resize, grows_past_the_device_and_shrinks_back_with_windows_in_place)
{
    const size_t words = MIB / WORD;
    const fixture here = open_fixture(stack, SETTINGS("gpubuf.device_limit=4MiB"));
    gpubuf_buffer *buffer = new_words(here.runtime, 0);
    for (uint32_t part = 0; part < 6; part++) {
        append(&here, buffer, words, part);
    }
    ASSERT_OK(gpubuf_buffer_resize(buffer, 4 * words + 1));
    cr_assert_eq(word_at(buffer, 4 * words), 4);
    ASSERT_OK(gpubuf_buffer_resize(buffer, words + 1));
    (void)device_address(&here, buffer);
    cr_assert_eq(word_at(buffer, words - 1), 0);
    cr_assert_eq(word_at(buffer, words), 1);
    CLOSE_FIXTURE(&here, buffer);
}

TEST_ON(SHARED_STACKS, resize, shared_memory_that_cannot_grow_stays_as_it_was)
{
    const fixture here =
        open_fixture(stack, SETTINGS("gpubuf.device_limit=8MiB", "gpubuf.host_limit=8MiB"));
    gpubuf_buffer *buffer = new_words(here.runtime, 2 * MIB / WORD);
    gpubuf_buffer *other = new_words(here.runtime, 4 * MIB / WORD);
    action_fill(here.device, buffer, FILLER);
    action_fill(here.device, other, 1);
    ASSERT_ERROR(gpubuf_buffer_resize(buffer, 9 * MIB / WORD), GPUBUF_ERROR_OUT_OF_MEMORY, "limit");
    ASSERT_ERROR(gpubuf_buffer_resize(buffer, 6 * MIB / WORD), GPUBUF_ERROR_OUT_OF_MEMORY, "limit");
    cr_assert_eq(gpubuf_buffer_length(buffer), 2 * MIB / WORD);
    gpubuf_operand on_host = gpubuf_reads(buffer);
    ASSERT_OK(gpubuf_register_action(prepare(here.host, &on_host, 1)));
    cr_assert_eq(on_host.pointer, device_address(&here, buffer));
    require_buffer_holds(buffer, FILLER);
    CLOSE_FIXTURE(&here, buffer, other);
}

TEST_ON(SHARED_STACKS, resize, shared_bytes_that_were_never_read_survive_growing_and_shrinking)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *grown = new_filled(here.device, 1);
    ASSERT_OK(gpubuf_buffer_resize(grown, MIB));
    ASSERT_OK(gpubuf_buffer_resize(grown, WORDS));
    check_and_release(grown, 1);

    gpubuf_buffer *shrunk = new_words(here.runtime, MIB);
    fill_operand(here.device, gpubuf_range(shrunk, GPUBUF_WRITE, 0, WORDS), 2);
    ASSERT_OK(gpubuf_buffer_resize(shrunk, WORDS));
    check_and_release(shrunk, 2);
    close_fixture(&here);
}

TEST_ON(GPU_POOL_STACKS, resize, waits_cover_the_readers_of_the_memory_that_it_left)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_filled(here.device, 1);
    gpubuf_buffer *above = new_filled(here.device, 0);
    ASSERT_OK(gpubuf_wait_till_finished(buffer));
    action_copy(here.device, above, buffer);
    ASSERT_OK(gpubuf_buffer_resize(buffer, MIB));
    ASSERT_OK(gpubuf_wait_till_released(buffer));
    require_nothing_pending();
    check_and_release(above, 1);
    CLOSE_FIXTURE(&here, buffer);
}

TEST_ON(SHARED_STACKS, resize, managed_pages_that_it_moved_are_fetched_to_the_host_again)
{
    const standin_controls *driver = standin_or_skip();
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_filled(here.device, 1);
    require_buffer_holds(buffer, 1);
    ASSERT_OK(gpubuf_buffer_resize(buffer, MIB));
    driver->reset_counters();
    action_touch(here.host, gpubuf_range(buffer, GPUBUF_READ, 0, WORDS));
    cr_assert_eq(driver->traffic().prefetched, stack->kind == GPUBUF_MEMORY_MANAGED ? BYTES : 0);
    CLOSE_FIXTURE(&here, buffer);
}

TEST_ON(MIRRORED_STACKS, resize, a_write_to_new_bytes_reaches_a_side_that_was_wholly_stale)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_filled(here.host, 1);
    action_fill(here.device, buffer, 1);
    ASSERT_OK(gpubuf_buffer_resize(buffer, WORDS - 1)); /* so that neither side has to move */
    action_fill(here.device, buffer, 2);
    ASSERT_OK(gpubuf_buffer_resize(buffer, WORDS));
    action_fill(here.device, buffer, 3);
    check_and_release(buffer, 3);
    close_fixture(&here);
}
