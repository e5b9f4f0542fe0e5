/* Timelines keep their order when a record fails, a stream ends or a capture begins. */
#include "handles/context.h"
#include "tests/mutation/guards.h"

TEST_ON(DEFAULT_STACK, streams, a_wait_that_cannot_record_waits_for_the_stream)
{
    const scene s = open_guarded(stack, NULL);
    gpubuf_buffer *buffer = new_filled(s.on[0], 1);
    standin()->fail_named_call("cuEventRecord", 1);
    ASSERT_OK(gpubuf_wait_till_finished(buffer));
    cr_assert_not_null(standin()->failed_call());
    require_nothing_pending();
    check_and_release(buffer, 1);
    close_scene(&s);
}

TEST_ON(DEFAULT_STACK, streams, a_register_that_cannot_record_at_once_waits_for_the_stream)
{
    const scene s = open_guarded(stack, NULL);
    gpubuf_context *brief =
        new_borrower(&s, gpubuf_context_stream(s.on[0]), GPUBUF_CONTEXT_RECORD_AT_ONCE);
    gpubuf_buffer *buffer = new_words(s.runtime, WORDS);
    gpubuf_action *action = begin_fill(brief, gpubuf_writes(buffer), 1);
    standin()->fail_named_call("cuEventRecord", 1);
    ASSERT_OK(gpubuf_register_action(action));
    cr_assert_not_null(standin()->failed_call());
    check_and_release(buffer, 1);
    ASSERT_OK(gpubuf_context_release(brief));
    close_scene(&s);
}

TEST_ON(DEFAULT_STACK, streams, the_legacy_stream_waits_and_is_awaited)
{
    const scene s = open_guarded(stack, NULL);
    gpubuf_context *legacy = new_borrower(&s, NULL, 0);
    gpubuf_buffer *buffer = new_filled(s.on[0], 1);
    action_fill(legacy, buffer, 2);
    check_and_release(buffer, 2);
    ASSERT_OK(gpubuf_context_release(legacy));
    close_scene(&s);
}

TEST_ON(DEFAULT_STACK, streams, work_from_before_a_capture_can_be_awaited_during_it)
{
    const scene s = open_guarded(stack, SETTINGS("gpubuf.device_limit=2M"));
    void *block = new_block(s.on[0], BYTES);
    gpubuf_buffer *buffer = new_filled(s.on[0], 1);
    ASSERT_OK(gpubuf_context_synchronize(s.on[0]));
    kernel_fill(s.on[0], block, 1, WORDS);
    ASSERT_OK(gpubuf_context_begin_capture(s.on[0]));
    ASSERT_OK(gpubuf_free(s.on[1], block));
    reuse_block(s.on[1], block);
    ASSERT_OK(gpubuf_context_end_capture(s.on[0]));
    check_and_release(buffer, 1);
    close_scene(&s);
}

TEST_ON(DEFAULT_STACK, streams, a_released_context_is_refused_by_the_fast_path)
{
    const scene s = open_guarded(stack, NULL);
    gpubuf_context *ended = new_context(s.runtime, 0);
    void *block = new_block(ended, BYTES);
    ASSERT_OK(gpubuf_context_release(ended));
    ASSERT_STATUS(gpubuf_free(ended, block), GPUBUF_ERROR_INVALID);
    ASSERT_OK(gpubuf_free(s.on[0], block));
    close_scene(&s);
}

TEST_ON(ALL_STACKS, streams, a_capture_stops_the_fast_path_of_a_context_and_its_copy)
{
    const scene s = open_guarded(stack, NULL);
    gpubuf_context *copy = NULL;
    ASSERT_OK(gpubuf_context_copy(s.on[0], &copy));
    void *own = new_block(s.on[0], BYTES);
    void *other = new_block(copy, BYTES);
    ASSERT_OK(gpubuf_context_begin_capture(s.on[0]));
    ASSERT_STATUS(gpubuf_free(s.on[0], own), GPUBUF_ERROR_CAPTURING);
    if (stack_has_gpu(stack)) {
        ASSERT_STATUS(gpubuf_free(copy, other), GPUBUF_ERROR_CAPTURING);
    }
    ASSERT_OK(gpubuf_context_end_capture(s.on[0]));
    ASSERT_OK(gpubuf_free(s.on[0], own));
    ASSERT_OK(gpubuf_free(copy, other));
    ASSERT_OK(gpubuf_context_release(copy));
    close_scene(&s);
}

TEST_ON(DEFAULT_STACK, streams, a_capture_that_fails_to_begin_leaves_none_open)
{
    const scene s = open_guarded(stack, NULL);
    cr_assert_eq(standin()->fault(gpubuf_context_stream(s.on[0])), 0);
    ASSERT_STATUS(gpubuf_context_synchronize(s.on[0]), GPUBUF_ERROR_DEVICE_FAULT);
    ASSERT_STATUS(gpubuf_context_begin_capture(s.on[0]), GPUBUF_ERROR_DEVICE_FAULT);
    ASSERT_STATUS(gpubuf_context_synchronize(s.on[0]), GPUBUF_ERROR_DEVICE_FAULT);
    release_contexts(&s);
    (void)gpubuf_close(s.runtime);
}

/* The handle of an ended context is kept for a while, so the test can still look at its memory. */
TEST_ON(DEFAULT_STACK, streams, a_capture_does_not_write_to_an_ended_context)
{
    const scene s = open_guarded(stack, NULL);
    gpubuf_context *source = new_context(s.runtime, 0);
    gpubuf_context *copy = NULL;
    ASSERT_OK(gpubuf_context_copy(source, &copy));
    ASSERT_OK(gpubuf_context_release(source));
    source->gate = 1;
    ASSERT_OK(gpubuf_context_begin_capture(copy));
    cr_assert_eq(source->gate, 1);
    ASSERT_OK(gpubuf_context_end_capture(copy));
    ASSERT_OK(gpubuf_context_release(copy));
    close_scene(&s);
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

TEST_ON(DEFAULT_STACK, streams, a_register_follows_the_former_thread_even_if_one_wait_fails)
{
    const scene s = open_guarded(stack, NULL);
    errand job = {new_borrower(&s, PER_THREAD_STREAM, 0), new_words(s.runtime, WORDS), NULL};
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
    close_scene(&s);
}
