/* Timelines keep their order when a record fails, a stream ends or a capture begins. */
#include "core/src/api/context/context.h"
#include "tests/support/fixture.h"
#include "tests/support/support.h"

#include <sched.h>

TEST_ON(DEFAULT_STACK, timelines, a_wait_that_cannot_record_waits_for_the_stream)
{
    standin_or_skip();
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_buffer *buffer = new_filled(here.on[0], 1);
    standin()->fail_named_call("cuEventRecord", 1);
    ASSERT_OK(gpubuf_wait_till_finished(buffer));
    cr_assert_not_null(standin()->failed_call());
    require_nothing_pending();
    check_and_release(buffer, 1);
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, timelines, a_register_that_cannot_record_at_once_waits_for_the_stream)
{
    standin_or_skip();
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_context *brief =
        new_borrower(&here, gpubuf_context_stream(here.on[0]), GPUBUF_CONTEXT_RECORD_AT_ONCE);
    gpubuf_buffer *buffer = new_words(here.runtime, WORDS);
    gpubuf_action *action = begin_fill(brief, gpubuf_writes(buffer), 1);
    standin()->fail_named_call("cuEventRecord", 1);
    ASSERT_OK(gpubuf_register_action(action));
    cr_assert_not_null(standin()->failed_call());
    check_and_release(buffer, 1);
    ASSERT_OK(gpubuf_context_release(brief));
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, timelines, the_legacy_stream_waits_and_is_awaited)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_context *legacy = new_borrower(&here, NULL, 0);
    gpubuf_buffer *buffer = new_filled(here.on[0], 1);
    action_fill(legacy, buffer, 2);
    check_and_release(buffer, 2);
    ASSERT_OK(gpubuf_context_release(legacy));
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, timelines, work_from_before_a_capture_can_be_awaited_during_it)
{
    const fixture here = open_fixture_with_streams(stack, SETTINGS("gpubuf.device_limit=2M"));
    void *block = new_block(here.on[0], BYTES);
    gpubuf_buffer *buffer = new_filled(here.on[0], 1);
    ASSERT_OK(gpubuf_context_synchronize(here.on[0]));
    kernel_fill(here.on[0], block, 1, WORDS);
    ASSERT_OK(gpubuf_context_begin_capture(here.on[0]));
    ASSERT_OK(gpubuf_free(here.on[1], block));
    reuse_block(here.on[1], block);
    ASSERT_OK(gpubuf_context_end_capture(here.on[0]));
    check_and_release(buffer, 1);
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, timelines, a_released_context_is_refused_by_the_fast_path)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_context *ended = new_context(here.runtime, 0);
    void *block = new_block(ended, BYTES);
    ASSERT_OK(gpubuf_context_release(ended));
    ASSERT_STATUS(gpubuf_free(ended, block), GPUBUF_ERROR_INVALID);
    ASSERT_OK(gpubuf_free(here.on[0], block));
    close_fixture(&here);
}

TEST_ON(ALL_STACKS, timelines, a_capture_stops_the_fast_path_of_a_context_and_its_copy)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_context *copy = NULL;
    ASSERT_OK(gpubuf_context_copy(here.on[0], &copy));
    void *own = new_block(here.on[0], BYTES);
    void *other = new_block(copy, BYTES);
    ASSERT_OK(gpubuf_context_begin_capture(here.on[0]));
    ASSERT_STATUS(gpubuf_free(here.on[0], own), GPUBUF_ERROR_CAPTURING);
    if (stack_has_gpu(stack)) {
        ASSERT_STATUS(gpubuf_free(copy, other), GPUBUF_ERROR_CAPTURING);
    }
    ASSERT_OK(gpubuf_context_end_capture(here.on[0]));
    ASSERT_OK(gpubuf_free(here.on[0], own));
    ASSERT_OK(gpubuf_free(copy, other));
    ASSERT_OK(gpubuf_context_release(copy));
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, timelines, a_capture_that_fails_to_begin_leaves_none_open)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    kernel_trap(here.on[0]);
    ASSERT_STATUS(gpubuf_context_synchronize(here.on[0]), GPUBUF_ERROR_DEVICE_FAULT);
    ASSERT_STATUS(gpubuf_context_begin_capture(here.on[0]), GPUBUF_ERROR_DEVICE_FAULT);
    ASSERT_STATUS(gpubuf_context_synchronize(here.on[0]), GPUBUF_ERROR_DEVICE_FAULT);
    release_fixture_contexts(&here);
    (void)gpubuf_close(here.runtime);
}

TEST_ON(DEFAULT_STACK, timelines, a_capture_that_fails_halfway_leaves_no_context_capturing)
{
    standin_or_skip();
    const fixture here = open_fixture(stack, NULL);
    gpubuf_context *copy = NULL;
    ASSERT_OK(gpubuf_context_copy(here.device, &copy));
    standin()->fail_named_call("cuEventRecord", 2); /* each of the two records one */
    ASSERT_STATUS(gpubuf_context_begin_capture(here.device), GPUBUF_ERROR_DRIVER);
    ASSERT_OK(gpubuf_context_synchronize(here.device));
    ASSERT_OK(gpubuf_context_synchronize(copy));
    ASSERT_OK(gpubuf_context_release(copy));
    close_fixture(&here);
}

static void *release_context(void *context)
{
    REQUIRE_OK(gpubuf_context_release(context));
    return NULL;
}

/* Neither release knows at its start that it is the last. A failed record holds up the copy's. */
TEST_ON(DEFAULT_STACK, timelines, a_borrower_released_together_with_its_copy_leaves_an_event)
{
    standin_or_skip();
    const fixture here = open_fixture(stack, NULL);
    gpubuf_stream stream = new_stream(here.device);
    gpubuf_context *borrower = new_borrower(&here, stream, 0);
    gpubuf_context *copy = NULL;
    ASSERT_OK(gpubuf_context_copy(borrower, &copy));
    gpubuf_buffer *buffer = new_filled(borrower, 1);
    stall_stream(stream);
    action_fill(borrower, buffer, 2);
    standin()->reset_counters();
    standin()->fail_named_call("cuEventRecord", 1);
    const pthread_t releaser = start_thread(release_context, copy);
    while (standin()->host_waits() == 0) {
        sched_yield();
    }
    ASSERT_OK(gpubuf_context_release(borrower));
    resume_stream(stream);
    join_thread(releaser);
    destroy_stream(stream);
    check_and_release(buffer, 2);
    close_fixture(&here);
}

/* The handle of an ended context is kept for a while, so the test can still look at its memory. */
TEST_ON(DEFAULT_STACK, timelines, a_capture_does_not_write_to_an_ended_context)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_context *source = new_context(here.runtime, 0);
    gpubuf_context *copy = NULL;
    ASSERT_OK(gpubuf_context_copy(source, &copy));
    ASSERT_OK(gpubuf_context_release(source));
    source->fast_path_key = 1;
    ASSERT_OK(gpubuf_context_begin_capture(copy));
    cr_assert_eq(source->fast_path_key, 1);
    ASSERT_OK(gpubuf_context_end_capture(copy));
    ASSERT_OK(gpubuf_context_release(copy));
    close_fixture(&here);
}

typedef struct {
    gpubuf_context *context;
    gpubuf_buffer *buffer;
    gpubuf_action *left_open;
} errand;

static void *fill_and_leave_an_action_open(void *argument)
{
    errand *const job = argument;
    gpubuf_operand operand = gpubuf_reads(job->buffer);
    action_fill(job->context, job->buffer, 1);
    REQUIRE_OK(gpubuf_prepare_action(job->context, &operand, 1, &job->left_open));
    return NULL;
}

TEST_ON(DEFAULT_STACK, timelines, a_register_follows_the_former_thread_even_if_one_wait_fails)
{
    standin_or_skip();
    const fixture here = open_fixture_with_streams(stack, NULL);
    errand job = {new_borrower(&here, PER_THREAD_STREAM, 0), new_words(here.runtime, WORDS), NULL};
    for (uint64_t failing = 0; failing <= 1; failing++) {
        run_threads(1, fill_and_leave_an_action_open, &job);
        standin()->fail_named_call("cuStreamWaitEvent", failing);
        ASSERT_OK(gpubuf_cancel_action(job.left_open));
        standin()->fail_call(0);
        ASSERT_OK(gpubuf_context_synchronize(job.context));
        require_nothing_pending();
    }
    check_and_release(job.buffer, 1);
    ASSERT_OK(gpubuf_context_release(job.context));
    close_fixture(&here);
}
