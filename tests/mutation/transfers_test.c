/* Transfers are ordered, recorded and awaited where the flow says that they are. */
#include "tests/mutation/guards.h"
#include "tests/support/failing_heap.h"

#include <sched.h>

TEST_ON(GPU_STACKS, transfers, a_prefetch_follows_the_writer_and_is_recorded_at_once)
{
    const scene s = open_guarded(stack, NULL);
    gpubuf_buffer *buffer = new_filled(s.on[0], 1);
    ASSERT_OK(gpubuf_begin_transfer(s.on[0])); /* records the writer's event */
    const uint64_t moves = stack->kind != GPUBUF_MEMORY_MAPPED;
    const gpubuf_operand all = gpubuf_reads(buffer);
    standin()->reset_counters();
    ASSERT_OK(gpubuf_prefetch(s.host, &all, 1));
    cr_assert_eq(standin()->calls("cuStreamWaitEvent"), moves);
    cr_assert_eq(standin()->calls("cuEventRecord"), moves);
    check_and_release(buffer, 1);
    close_scene(&s);
}

TEST_ON(DEFAULT_STACK, transfers, an_action_that_needed_one_is_recorded_at_once)
{
    const scene s = open_guarded(stack, NULL);
    gpubuf_buffer *buffer = new_filled(s.host, 1);
    gpubuf_action *action = begin_fill(s.on[0], gpubuf_updates(buffer), 2);
    standin()->reset_counters();
    ASSERT_OK(gpubuf_register_action(action));
    cr_assert_eq(standin()->calls("cuEventRecord"), 1);
    check_and_release(buffer, 2);
    close_scene(&s);
}

TEST_ON(DEFAULT_STACK, transfers, a_stream_that_needed_no_wait_follows_a_new_download)
{
    const scene s = open_guarded(stack, NULL);
    gpubuf_buffer *buffer = new_filled(s.on[0], 1);
    const gpubuf_operand all = gpubuf_reads(buffer);
    action_fill(s.on[0], buffer, 2);
    ASSERT_OK(gpubuf_prefetch(s.host, &all, 1));
    action_fill(s.on[0], buffer, 3);
    check_and_release(buffer, 3);
    close_scene(&s);
}

TEST_ON(DEFAULT_STACK, transfers, a_write_elsewhere_is_copied_to_a_writable_address)
{
    const scene s = open_guarded(stack, NULL);
    gpubuf_buffer *buffer = new_filled(s.host, 1);
    void *address = NULL;
    ASSERT_OK(gpubuf_buffer_fix(buffer, s.host, GPUBUF_READ_WRITE, &address));
    action_fill(s.on[0], buffer, 2);
    ASSERT_OK(gpubuf_wait_till_finished(buffer));
    require_block_holds(s.host, address, 2, WORDS);
    check_and_release(buffer, 2);
    close_scene(&s);
}

TEST_ON(SHARED_STACKS, transfers, managed_pages_are_fetched_again_after_each_visit_to_the_host)
{
    const scene s = open_guarded(stack, NULL);
    gpubuf_buffer *buffer = new_filled(s.on[0], 1);
    require_buffer_holds(buffer, 1);
    standin()->reset_counters();
    action_fill(s.on[0], buffer, 2);
    cr_assert_eq(standin()->traffic().prefetched, stack->kind == GPUBUF_MEMORY_MANAGED ? BYTES : 0);
    check_and_release(buffer, 2);
    close_scene(&s);
}

enum {
    FINE_ROWS = 2048
};

static void *read_even_words(void *buffer)
{
    static uint32_t even[FINE_ROWS];
    REQUIRE_OK(gpubuf_get_data(buffer, even, 0, 2, FINE_ROWS));
    return NULL;
}

/* The download covers the gaps of so fine a stride, unless it knows of the write in one. */
TEST_ON(DEFAULT_STACK, transfers, a_pageable_download_waits_unlocked_and_sees_writes_made_meanwhile)
{
    static uint32_t pageable[2 * FINE_ROWS];
    const scene s = open_guarded(stack, NULL);
    gpubuf_buffer *buffer = NULL;
    ASSERT_OK(gpubuf_buffer_wrap_host(s.runtime, pageable, COUNT_OF(pageable), WORD, &buffer));
    stall(s.on[0]);
    action_fill(s.on[0], buffer, 1);
    standin()->reset_counters();
    const pthread_t reader = start_thread(read_even_words, buffer);
    while (standin()->host_waits() == 0) {
        sched_yield();
    }
    cr_assert_eq(standin()->traffic().to_host, 0);

    gpubuf_action *action = begin_fill(s.host, gpubuf_range(buffer, GPUBUF_WRITE, 1, 1), 2);
    heap_exhaust(true);
    ASSERT_OK(gpubuf_register_action(action));
    heap_exhaust(false);
    resume(s.on[0]);
    join_thread(reader);
    ASSERT_OK(gpubuf_buffer_release(buffer));
    cr_assert_eq(pageable[0], 1);
    cr_assert_eq(pageable[1], 2);
    close_scene(&s);
}
