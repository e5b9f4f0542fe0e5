/* Waits on a buffer, and what the flow remembers about one. */
#include "tests/support/fixture.h"
#include "tests/support/support.h"

TEST_ON(DEFAULT_STACK, hazards, ready_covers_the_outer_action_so_far)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_buffer *buffer = new_words(here.runtime, WORDS);
    gpubuf_action *outer = begin_fill(here.on[0], gpubuf_updates(buffer), 1);
    gpubuf_operand operand = gpubuf_reads(buffer);
    gpubuf_action *inner = NULL;
    ASSERT_OK(gpubuf_prepare_action(here.on[0], &operand, 1, &inner));
    ASSERT_OK(gpubuf_wait_till_ready(inner));
    require_nothing_pending();
    ASSERT_OK(gpubuf_register_action(inner));
    ASSERT_OK(gpubuf_register_action(outer));
    check_and_release(buffer, 1);
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, hazards, waits_cover_writes_through_an_address)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_buffer *buffer = new_words(here.runtime, WORDS);
    void *address = NULL;
    ASSERT_OK(gpubuf_buffer_fix(buffer, here.on[0], GPUBUF_READ_WRITE, &address));
    kernel_fill(here.on[0], address, 1, WORDS);
    ASSERT_OK(gpubuf_wait_till_finished(buffer));
    require_nothing_pending();

    kernel_fill(here.on[0], address, 2, WORDS);
    gpubuf_operand operand = gpubuf_reads(buffer);
    gpubuf_action *action = NULL;
    ASSERT_OK(gpubuf_prepare_action(here.on[0], &operand, 1, &action));
    ASSERT_OK(gpubuf_wait_till_ready(action));
    require_nothing_pending();
    ASSERT_OK(gpubuf_register_action(action));
    check_and_release(buffer, 2);
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, hazards, merged_hazards_keep_the_later_ticket)
{
    enum {
        MOST_WRITES = 24
    };
    const fixture here = open_fixture_with_streams(stack, NULL);
    for (size_t writes = 2; writes <= MOST_WRITES; writes++) {
        gpubuf_buffer *buffer = new_words(here.runtime, WORDS);
        for (size_t i = 0; i < writes; i++) {
            ASSERT_OK(gpubuf_register_action(
                begin_fill(here.on[0], gpubuf_range(buffer, GPUBUF_WRITE, i, 1), (uint32_t)i)));
            if (i == 0) { /* has an event recorded that covers the first write alone */
                ASSERT_OK(gpubuf_begin_transfer(here.on[0]));
            }
        }
        uint32_t second = 0;
        ASSERT_OK(gpubuf_get_data(buffer, &second, 1, 1, 1));
        cr_assert_eq(second, 1);
        ASSERT_OK(gpubuf_buffer_release(buffer));
    }
    close_fixture(&here);
}

/* The later steps of a run only renew the hazards that the first ones left. */
TEST_ON(DEFAULT_STACK, hazards, another_stream_follows_the_last_of_any_run_of_reads_and_writes)
{
    enum {
        STEPS = 6
    };
    const fixture here = open_fixture_with_streams(stack, NULL);
    for (unsigned writes = 0; writes < 1U << STEPS; writes++) {
        uint32_t value = 0;
        gpubuf_buffer *buffer = new_filled(here.on[0], value);
        gpubuf_buffer *seen[] = {new_filled(here.on[0], value), new_words(here.runtime, WORDS)};
        for (unsigned step = 0; step < STEPS; step++) {
            /* Has an event recorded that covers the earlier steps alone. */
            ASSERT_OK(gpubuf_begin_transfer(here.on[0]));
            if (writes >> step & 1U) {
                action_fill(here.on[0], buffer, ++value);
            } else {
                action_copy(here.on[0], seen[0], buffer);
            }
        }
        action_copy(here.on[1], seen[1], buffer);
        action_fill(here.on[1], buffer, value + 1);
        check_and_release(buffer, value + 1);
        check_and_release(seen[1], value);
        ASSERT_OK(gpubuf_buffer_release(seen[0]));
    }
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, hazards, a_write_after_a_discard_counts_again)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_buffer *buffer = new_filled(here.on[0], 1);
    ASSERT_OK(gpubuf_buffer_discard(buffer));
    action_fill(here.on[0], buffer, 2);
    check_and_release(buffer, 2);
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, hazards, a_copy_that_fails_midway_leaves_nothing_pending)
{
    standin_or_skip();
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_buffer *buffer = new_filled(here.on[0], 1);
    gpubuf_buffer *low = new_view(buffer, 0, WORDS - 1);
    gpubuf_buffer *high = new_view(buffer, 1, WORDS - 1);
    standin()->fail_named_call("cuMemcpyAsync", 2);
    ASSERT_STATUS(gpubuf_buffer_copy(low, here.on[0], high), GPUBUF_ERROR_DRIVER);
    require_nothing_pending();
    ASSERT_OK(gpubuf_buffer_release(low));
    ASSERT_OK(gpubuf_buffer_release(high));
    check_and_release(buffer, 1);
    close_fixture(&here);
}

TEST_ON(SHARED_STACKS, hazards, the_host_waits_for_a_stream_that_needs_no_wait_itself)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_buffer *buffer = new_filled(here.host, 1);
    void *host = NULL;
    ASSERT_OK(gpubuf_buffer_peek_host(buffer, &host));
    delay(here.on[0]);
    action_fill(here.on[0], buffer, 2);
    action_touch(here.on[0], gpubuf_reads(buffer));
    action_touch(here.host, gpubuf_reads(buffer));
    require_block_holds(here.host, host, 2, WORDS);
    check_and_release(buffer, 2);
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, hazards, a_former_only_holder_sees_the_hold_of_another)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_buffer *buffer = new_filled(here.on[0], 1);
    gpubuf_operand second = gpubuf_range(buffer, GPUBUF_WRITE, 1, 1);
    gpubuf_action *action = begin_fill(here.on[0], gpubuf_range(buffer, GPUBUF_WRITE, 0, 1), 1);
    gpubuf_action *other = begin_fill(here.on[1], second, 1);
    ASSERT_OK(gpubuf_register_action(action));
    ASSERT_STATUS(gpubuf_try_prepare_action(here.on[0], &second, 1, &action), GPUBUF_ERROR_BUSY);
    ASSERT_OK(gpubuf_register_action(other));
    check_and_release(buffer, 1);
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, hazards, a_nested_read_stays_in_the_outer_window)
{
    enum {
        LARGE = MIB /* words: more than the limit leaves beside `filler` */
    };
    const fixture here = open_fixture_with_streams(stack, SETTINGS("gpubuf.device_limit=6M"));
    gpubuf_buffer *buffer = new_words(here.runtime, LARGE);
    gpubuf_buffer *filler = new_words(here.runtime, LARGE);
    gpubuf_operand outer[] = {gpubuf_range(buffer, GPUBUF_READ, 0, WORDS), gpubuf_reads(filler)};
    gpubuf_action *actions[2];
    ASSERT_OK(gpubuf_prepare_action(here.on[0], outer, 2, &actions[0]));
    ASSERT_OK(gpubuf_register_action(actions[0]));
    ASSERT_OK(gpubuf_buffer_release(filler));
    ASSERT_OK(gpubuf_prepare_action(here.on[0], outer, 1, &actions[0]));
    action_touch(here.on[1], gpubuf_reads(buffer));

    gpubuf_operand inner = outer[0];
    ASSERT_OK(gpubuf_prepare_action(here.on[0], &inner, 1, &actions[1]));
    cr_assert_eq(inner.pointer, outer[0].pointer);
    ASSERT_OK(gpubuf_register_action(actions[1]));
    ASSERT_OK(gpubuf_register_action(actions[0]));
    ASSERT_OK(gpubuf_buffer_release(buffer));
    close_fixture(&here);
}

/* cuMemFreeHost happens to wait by itself, so only a count shows it. */
TEST_ON(MIRRORED_STACKS, hazards, a_staging_slot_is_freed_behind_its_upload)
{
    standin_or_skip();
    static uint32_t pageable[WORDS];
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_buffer *buffer = NULL;
    ASSERT_OK(gpubuf_buffer_wrap_host(here.runtime, pageable, WORDS, WORD, &buffer));
    action_touch(here.on[0], gpubuf_reads(buffer));
    standin()->reset_counters();
    ASSERT_OK(gpubuf_trim(here.runtime));
    cr_assert_eq(standin()->calls("cuEventSynchronize"), 1);
    check_and_release(buffer, 0);
    close_fixture(&here);
}

TEST_ON(GPU_STACKS, hazards, waiting_covers_the_readers_of_a_copy_that_was_spilled)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_buffer *const source = new_filled(here.host, 5);
    gpubuf_buffer *const target = new_words(here.runtime, WORDS);
    action_copy(here.on[0], target, source);
    ASSERT_OK(gpubuf_buffer_free_device(source, here.on[0], 0, GPUBUF_TO_END, NULL));
    ASSERT_OK(gpubuf_wait_till_released(source));
    require_nothing_pending();
    check_and_release(target, 5);
    check_and_release(source, 5);
    close_fixture(&here);
}

TEST_ON(GPU_POOL_STACKS, hazards, waits_cover_the_work_on_a_freed_copy)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_buffer *written = new_filled(here.on[0], 1);
    ASSERT_OK(gpubuf_buffer_discard(written));
    ASSERT_OK(gpubuf_buffer_free_device(written, here.on[0], 0, GPUBUF_TO_END, NULL));
    ASSERT_OK(gpubuf_wait_till_finished(written));
    require_nothing_pending();

    gpubuf_buffer *read = new_filled(here.host, 2);
    action_copy(here.on[0], written, read);
    ASSERT_OK(gpubuf_buffer_free_device(read, here.on[0], 0, GPUBUF_TO_END, NULL));
    ASSERT_OK(gpubuf_wait_till_released(read));
    require_nothing_pending();
    CLOSE_FIXTURE(&here, written, read);
}

/* Memory that is given again is not written back, so no other wait covers its upload. */
TEST_ON(DEFAULT_STACK, hazards, giving_the_host_side_again_waits_for_its_transfers)
{
    const fixture here = open_fixture(stack, NULL);
    const gpubuf_wrap_options locked = {.size = sizeof locked, .flags = GPUBUF_WRAP_PAGE_LOCKED};
    void *memory = new_block(here.host, BYTES);
    kernel_fill(here.host, memory, 1, WORDS);
    gpubuf_buffer *buffer = NULL;
    ASSERT_OK(gpubuf_buffer_wrap(here.host, memory, WORDS, WORD, &locked, &buffer));
    const gpubuf_operand all = gpubuf_reads(buffer);
    ASSERT_OK(gpubuf_prefetch(here.device, &all, 1));
    ASSERT_OK(gpubuf_buffer_replace_host(buffer, memory, &locked));
    require_nothing_pending();
    check_and_release(buffer, 1);
    ASSERT_OK(gpubuf_free(here.host, memory));
    close_fixture(&here);
}

/* For one of these counts, the reader's last action moves the hazards to the index. */
TEST_ON(DEFAULT_STACK, hazards, a_stream_that_needed_no_wait_follows_a_write_that_is_indexed)
{
    enum {
        MOST_WRITES = 32
    };
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_context *const reader = here.on[2];
    for (size_t writes = 1; writes <= MOST_WRITES; writes++) {
        gpubuf_buffer *buffer = new_words(here.runtime, WORDS);
        for (size_t i = 0; i < writes; i++) {
            fill_operand(here.on[i % 2], gpubuf_range(buffer, GPUBUF_WRITE, i, 1), 1);
        }
        action_touch(reader, gpubuf_reads(buffer));
        action_touch(reader, gpubuf_reads(buffer));
        gpubuf_operand first = gpubuf_range(buffer, GPUBUF_READ, 0, 1);
        action_touch(reader, first);

        fill_operand(here.on[0], gpubuf_range(buffer, GPUBUF_WRITE, 0, 1), 2);
        gpubuf_action *action = prepare(reader, &first, 1);
        require_block_holds(reader, first.pointer, 2, 1);
        ASSERT_OK(gpubuf_register_action(action));
        ASSERT_OK(gpubuf_buffer_release(buffer));
    }
    close_fixture(&here);
}
