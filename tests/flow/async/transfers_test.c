/* Transfers are ordered, recorded and awaited where the flow says that they are. */
#include "tests/support/actor.h"
#include "tests/support/failing_malloc.h"
#include "tests/support/fixture.h"
#include "tests/support/support.h"

#include <sched.h>

TEST_ON(GPU_STACKS, transfers, a_prefetch_follows_the_writer_and_is_recorded_at_once)
{
    standin_or_skip();
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_buffer *buffer = new_filled(here.on[0], 1);
    ASSERT_OK(gpubuf_begin_transfer(here.on[0])); /* records the writer's event */
    const uint64_t moves = stack->kind != GPUBUF_MEMORY_MAPPED;
    const gpubuf_operand all = gpubuf_reads(buffer);
    standin()->reset_counters();
    ASSERT_OK(gpubuf_prefetch(here.host, &all, 1));
    cr_assert_eq(standin()->calls("cuStreamWaitEvent"), moves);
    cr_assert_eq(standin()->calls("cuEventRecord"), moves);
    check_and_release(buffer, 1);
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, transfers, an_action_that_needed_one_is_recorded_at_once)
{
    standin_or_skip();
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_buffer *buffer = new_filled(here.host, 1);
    gpubuf_action *action = begin_fill(here.on[0], gpubuf_updates(buffer), 2);
    standin()->reset_counters();
    ASSERT_OK(gpubuf_register_action(action));
    cr_assert_eq(standin()->calls("cuEventRecord"), 1);
    check_and_release(buffer, 2);
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, transfers, a_stream_that_needed_no_wait_follows_a_new_download)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_buffer *buffer = new_filled(here.on[0], 1);
    const gpubuf_operand all = gpubuf_reads(buffer);
    action_fill(here.on[0], buffer, 2);
    ASSERT_OK(gpubuf_prefetch(here.host, &all, 1));
    action_fill(here.on[0], buffer, 3);
    check_and_release(buffer, 3);
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, transfers, a_write_elsewhere_is_copied_to_a_writable_address)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_buffer *buffer = new_filled(here.host, 1);
    void *address = NULL;
    ASSERT_OK(gpubuf_buffer_fix(buffer, here.host, GPUBUF_READ_WRITE, &address));
    action_fill(here.on[0], buffer, 2);
    ASSERT_OK(gpubuf_wait_till_finished(buffer));
    require_block_holds(here.host, address, 2, WORDS);
    check_and_release(buffer, 2);
    close_fixture(&here);
}

TEST_ON(SHARED_STACKS, transfers, managed_pages_are_fetched_again_after_each_visit_to_the_host)
{
    standin_or_skip();
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_buffer *buffer = new_filled(here.on[0], 1);
    require_buffer_holds(buffer, 1);
    standin()->reset_counters();
    action_fill(here.on[0], buffer, 2);
    cr_assert_eq(standin()->traffic().prefetched, stack->kind == GPUBUF_MEMORY_MANAGED ? BYTES : 0);
    check_and_release(buffer, 2);
    close_fixture(&here);
}

TEST(transfers, managed_pages_that_left_with_one_column_are_fetched_for_the_next)
{
    const test_stack unified = stack_of(STACK_unified, FLOW_async);
    const standin_controls *driver = standin_or_skip();
    const fixture here = open_fixture(&unified, NULL);
    gpubuf_buffer *matrix = new_words(here.runtime, (size_t)WORDS * WORDS);
    action_touch(here.device, gpubuf_writes(matrix));
    driver->reset_counters();
    action_touch(here.host, gpubuf_tile(matrix, GPUBUF_READ, 0, 1, WORDS, WORDS));
    action_touch(here.host, gpubuf_tile(matrix, GPUBUF_READ, 1, 1, WORDS - 1, WORDS));
    cr_assert_eq(driver->calls("cuMemPrefetchAsync"), 1);
    action_touch(here.device, gpubuf_tile(matrix, GPUBUF_READ, 2, 1, WORDS, WORDS));
    cr_assert_eq(driver->calls("cuMemPrefetchAsync"), 2);
    CLOSE_FIXTURE(&here, matrix);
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
    standin_or_skip();
    static uint32_t pageable[2 * FINE_ROWS];
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_buffer *buffer = NULL;
    ASSERT_OK(gpubuf_buffer_wrap_host(here.runtime, pageable, COUNT_OF(pageable), WORD, &buffer));
    stall(here.on[0]);
    action_fill(here.on[0], buffer, 1);
    standin()->reset_counters();
    const pthread_t reader = start_thread(read_even_words, buffer);
    while (standin()->host_waits() == 0) {
        sched_yield();
    }
    cr_assert_eq(standin()->traffic().to_host, 0);

    gpubuf_action *action = begin_fill(here.host, gpubuf_range(buffer, GPUBUF_WRITE, 1, 1), 2);
    malloc_fail_all(true);
    ASSERT_OK(gpubuf_register_action(action));
    malloc_fail_all(false);
    resume(here.on[0]);
    join_thread(reader);
    ASSERT_OK(gpubuf_buffer_release(buffer));
    cr_assert_eq(pageable[0], 1);
    cr_assert_eq(pageable[1], 2);
    close_fixture(&here);
}

TEST_ON(MIRRORED_STACKS, transfers, bytes_arrive_when_peer_access_fails_only_once)
{
    if (!standin() || !use_devices(2, true)) {
        cr_skip_test("only the stand-in can fail a call");
    }
    for (uint64_t nth = 1; nth <= 3; nth++) {
        const fixture here = open_fixture_with_streams(stack, NULL);
        gpubuf_context *const other = new_context(here.runtime, 1);
        gpubuf_buffer *const source = new_filled(here.on[0], 8);
        gpubuf_buffer *const target = new_words(here.runtime, WORDS);
        gpubuf_operand operand = gpubuf_reads(source);
        ASSERT_OK(gpubuf_free(other, new_block(other, BYTES))); /* a pool asks when it grows */
        standin()->fail_named_call("cuDeviceCanAccessPeer", nth);
        ASSERT_OK(gpubuf_prefetch(other, &operand, 1));
        standin()->fail_call(0);
        action_copy(other, target, source);
        check_and_release(target, 8);
        check_and_release(source, 8);
        ASSERT_OK(gpubuf_context_release(other));
        close_fixture(&here);
    }
}

static void *take_the_whole_device(void *context)
{
    REQUIRE_OK(gpubuf_free(context, new_block(context, 2 * MIB)));
    return NULL;
}

TEST_ON(DEFAULT_STACK, transfers, a_spill_does_not_undo_a_write_made_meanwhile_on_another_device)
{
    static uint32_t pageable[WORDS];
    const standin_controls *driver = standin_or_skip();
    cr_assert(use_devices(2, true));
    const fixture here = open_fixture_with_streams(stack, SETTINGS("gpubuf.device_limit=2M"));
    gpubuf_context *const other = new_context(here.runtime, 1);
    gpubuf_buffer *buffer = NULL;
    ASSERT_OK(gpubuf_buffer_wrap_host(here.runtime, pageable, WORDS, WORD, &buffer));
    action_fill(other, buffer, 0);
    stall(here.on[0]);
    action_fill(here.on[0], buffer, 1);
    driver->reset_counters();
    const pthread_t spiller = start_thread(take_the_whole_device, here.on[1]);
    while (driver->host_waits() == 0) {
        sched_yield();
    }

    action_fill(other, buffer, 2);
    resume(here.on[0]);
    join_thread(spiller);
    check_and_release(buffer, 2);
    ASSERT_OK(gpubuf_context_release(other));
    close_fixture(&here);
}

typedef struct {
    gpubuf_context *context;
    gpubuf_buffer *buffer;
} visit;

static void fill_with_twos(void *argument)
{
    const visit *const self = argument;
    action_fill(self->context, self->buffer, 2);
}

TEST_ON(DEFAULT_STACK, transfers, a_host_write_waits_for_a_spill_that_is_not_queued_yet)
{
    static uint32_t pageable[WORDS];
    const standin_controls *driver = standin_or_skip();
    const fixture here = open_fixture_with_streams(stack, SETTINGS("gpubuf.device_limit=2M"));
    gpubuf_buffer *buffer = NULL;
    ASSERT_OK(gpubuf_buffer_wrap_host(here.runtime, pageable, WORDS, WORD, &buffer));
    action_fill(here.host, buffer, 0);
    stall(here.on[0]);
    action_fill(here.on[0], buffer, 1);
    driver->reset_counters();
    const pthread_t spiller = start_thread(take_the_whole_device, here.on[1]);
    while (driver->host_waits() == 0) {
        sched_yield();
    }

    visit on_host = {here.host, buffer};
    actor other;
    actor_start(&other);
    actor_begin(&other, fill_with_twos, &on_host);
    actors_settle(&other, 1);
    resume(here.on[0]);
    actor_finish(&other);
    actor_stop(&other);
    join_thread(spiller);
    check_and_release(buffer, 2);
    close_fixture(&here);
}

static void read_on_its_context(void *argument)
{
    const visit *const self = argument;
    action_touch(self->context, gpubuf_reads(self->buffer));
}

TEST_ON(DEFAULT_STACK, transfers, an_upload_does_not_hide_a_write_through_an_address_that_ends)
{
    /* More than the staging ring takes at once, so that the upload blocks after its first bytes. */
    static uint32_t pageable[12 << 20];
    const standin_controls *driver = standin_or_skip();
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_buffer *buffer = NULL;
    ASSERT_OK(gpubuf_buffer_wrap_host(here.runtime, pageable, COUNT_OF(pageable), WORD, &buffer));
    stall(here.on[0]);
    action_touch(here.on[0], gpubuf_writes(buffer));
    action_touch(here.host, gpubuf_writes(buffer));
    ASSERT_OK(gpubuf_buffer_fix(buffer, here.host, GPUBUF_READ_WRITE, NULL));
    driver->reset_counters();
    actor uploader;
    actor_start(&uploader);
    actor_begin(&uploader, read_on_its_context, &(visit){here.on[1], buffer});
    while (driver->host_waits() == 0) {
        sched_yield();
    }

    pageable[0] = 2;
    ASSERT_OK(gpubuf_buffer_unfix(buffer, here.host));
    resume(here.on[0]);
    actor_finish(&uploader);
    actor_stop(&uploader);
    gpubuf_operand first = gpubuf_range(buffer, GPUBUF_READ, 0, 1);
    gpubuf_action *action = prepare(here.on[1], &first, 1);
    require_block_holds(here.on[1], first.pointer, 2, 1);
    ASSERT_OK(gpubuf_register_action(action));
    CLOSE_FIXTURE(&here, buffer);
}
