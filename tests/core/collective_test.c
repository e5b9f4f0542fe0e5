/* No wait for earlier work includes a kernel that waits for another rank. A stall stands for it. */
#include "tests/support/fixture.h"
#include "tests/support/support.h"

enum {
    /* More than a timeline keeps records of, before it has seen a collective. */
    MANY_ACTIONS = 50
};

static gpubuf_action *begin_collective(gpubuf_context *context, gpubuf_buffer *buffer)
{
    gpubuf_operand operand = gpubuf_updates(buffer);
    gpubuf_action *action = NULL;
    ASSERT_OK(
        gpubuf_prepare_action_with(context, &operand, 1, GPUBUF_ACTION_COLLECTIVE, NULL, &action));
    return action;
}

static void launch_stuck_collective(gpubuf_context *context, gpubuf_buffer *buffer)
{
    gpubuf_action *action = begin_collective(context, buffer);
    stall(context);
    ASSERT_OK(gpubuf_register_action(action));
}

TEST_ON(GPU_POOL_STACKS, collectives, earlier_work_is_read_behind_any_number_of_them)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *exchanged = new_filled(here.device, 1);
    gpubuf_buffer *earlier = new_filled(here.device, 2);
    launch_stuck_collective(here.device, exchanged);
    for (int i = 0; i < MANY_ACTIONS; i++) {
        ASSERT_OK(gpubuf_register_action(begin_collective(here.device, exchanged)));
    }
    require_buffer_holds(earlier, 2);
    resume(here.device);
    CLOSE_FIXTURE(&here, exchanged, earlier);
}

TEST_ON(DEFAULT_STACK, collectives, earlier_work_of_a_stream_that_waits_for_one_is_read)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_buffer *exchanged = new_filled(here.on[0], 1);
    gpubuf_buffer *passed_on = new_filled(here.on[1], 2);
    gpubuf_buffer *earlier = new_filled(here.on[2], 3);
    launch_stuck_collective(here.on[0], exchanged);
    action_copy(here.on[1], passed_on, exchanged);
    action_touch(here.on[2], gpubuf_reads(passed_on));
    require_buffer_holds(earlier, 3);
    resume(here.on[0]);
    CLOSE_FIXTURE(&here, exchanged, passed_on, earlier);
}

TEST_ON(DEFAULT_STACK, collectives, earlier_work_of_another_context_on_the_stream_is_read)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_context *borrower = new_borrower(&here, gpubuf_context_stream(here.device), 0);
    gpubuf_buffer *exchanged = new_filled(here.device, 1);
    gpubuf_buffer *earlier = new_filled(borrower, 2);
    launch_stuck_collective(here.device, exchanged);
    require_buffer_holds(earlier, 2);
    resume(here.device);
    ASSERT_OK(gpubuf_context_release(borrower));
    CLOSE_FIXTURE(&here, exchanged, earlier);
}

TEST_ON(DEFAULT_STACK, collectives, work_that_ends_between_the_prepare_and_the_launch_is_read)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *exchanged = new_filled(here.device, 1);
    gpubuf_action *action = begin_collective(here.device, exchanged);
    gpubuf_buffer *earlier = new_filled(here.device, 2);
    stall(here.device);
    ASSERT_OK(gpubuf_register_action(action));
    require_buffer_holds(earlier, 2);
    resume(here.device);
    CLOSE_FIXTURE(&here, exchanged, earlier);
}

TEST_ON(DEFAULT_STACK, collectives, the_actions_after_one_record_nothing)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_filled(here.device, 1);
    ASSERT_OK(gpubuf_cancel_action(begin_collective(here.device, buffer)));
    const uint64_t recorded = counter(here.runtime, "events_recorded");
    action_fill(here.device, buffer, 2);
    REQUIRE_COUNTER(&here, "events_recorded", recorded);
    CLOSE_FIXTURE(&here, buffer);
}

TEST_FLOWS_ON(CPU_STACKS, collectives, the_flag_needs_no_gpu)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_filled(here.device, 1);
    ASSERT_OK(gpubuf_register_action(begin_collective(here.device, buffer)));
    check_and_release(buffer, 1);
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, collectives, the_key_keeps_earlier_work_ahead_of_an_undeclared_one)
{
    const fixture here = open_fixture(stack, SETTINGS("record_events=every_action"));
    gpubuf_buffer *later = new_filled(here.device, 1);
    gpubuf_buffer *earlier = new_filled(here.device, 2);
    stall(here.device);
    for (int i = 0; i < MANY_ACTIONS; i++) {
        action_touch(here.device, gpubuf_updates(later));
    }
    require_buffer_holds(earlier, 2);
    resume(here.device);
    CLOSE_FIXTURE(&here, later, earlier);
}

TEST_ON(DEFAULT_STACK, collectives, recording_every_action_reuses_its_events)
{
    const fixture here = open_fixture(stack, SETTINGS("record_events=every_action"));
    gpubuf_buffer *buffer = new_filled(here.device, 1);
    for (int i = 0; i < 10 * MANY_ACTIONS; i++) {
        action_touch(here.device, gpubuf_updates(buffer));
        let_the_gpu_catch_up();
    }
    cr_assert_lt(counter(here.runtime, "events_created"), MANY_ACTIONS);
    CLOSE_FIXTURE(&here, buffer);
}

static gpubuf_stream new_blocking_stream(gpubuf_context *context)
{
    gpubuf_stream stream = NULL;
    ASSERT_OK(gpubuf_context_make_current(context));
    cr_assert_eq(DRIVER_CALL(cuStreamCreate, (gpubuf_stream *, unsigned), &stream, 0), 0);
    return stream;
}

TEST_ON(DEFAULT_STACK, collectives, the_legacy_stream_and_a_blocking_one_count_as_one)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_stream blocking = new_blocking_stream(here.device);
    gpubuf_context *const on[] = {new_borrower(&here, NULL, 0), new_borrower(&here, blocking, 0)};
    for (size_t i = 0; i < COUNT_OF(on); i++) {
        gpubuf_buffer *exchanged = new_filled(on[i], 1);
        gpubuf_buffer *earlier = new_filled(on[1 - i], 2);
        launch_stuck_collective(on[i], exchanged);
        require_buffer_holds(earlier, 2);
        resume(on[i]);
        check_and_release(exchanged, 1);
        ASSERT_OK(gpubuf_buffer_release(earlier));
    }
    ASSERT_OK(gpubuf_context_release(on[0]));
    ASSERT_OK(gpubuf_context_release(on[1]));
    destroy_stream(blocking);
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, collectives, looking_for_free_memory_does_not_join_blocking_streams)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_stream streams[] = {new_blocking_stream(here.device), new_blocking_stream(here.device)};
    gpubuf_context *legacy = new_borrower(&here, NULL, 0);
    gpubuf_context *user = new_borrower(&here, streams[0], 0);
    ASSERT_OK(gpubuf_free(legacy, new_block(legacy, 200 * MIB)));
    stall_stream(streams[1]);
    void *block = new_block(user, 200 * MIB);
    ASSERT_OK(gpubuf_context_synchronize(user));
    resume_stream(streams[1]);
    ASSERT_OK(gpubuf_free(user, block));
    ASSERT_OK(gpubuf_context_release(legacy));
    ASSERT_OK(gpubuf_context_release(user));
    destroy_stream(streams[0]);
    destroy_stream(streams[1]);
    close_fixture(&here);
}
