/* Contexts and actions that pass from one thread to another, or meet a capture. */
#include "tests/support/fixture.h"
#include "tests/support/support.h"

typedef struct {
    gpubuf_context *context;
    gpubuf_buffer *to, *from;
} errand;

static gpubuf_context *borrow_per_thread(gpubuf_runtime *runtime)
{
    gpubuf_context *context = NULL;
    REQUIRE_OK(gpubuf_context_borrow(runtime, 0, PER_THREAD_STREAM, &context));
    return context;
}

static void *fill_source(void *argument)
{
    const errand *const job = argument;
    void *scratch = NULL;
    REQUIRE_OK(gpubuf_context_make_current(job->context));
    REQUIRE_OK(gpubuf_context_scratch(job->context, GPUBUF_SCRATCH_REDUCTION, &scratch));
    action_fill(job->context, job->from, 7);
    return NULL;
}

static void *copy_source(void *argument)
{
    const errand *const job = argument;
    REQUIRE_OK(gpubuf_context_make_current(job->context));
    action_copy(job->context, job->to, job->from);
    return NULL;
}

static void *write_source_in_vain(void *argument)
{
    const errand *const job = argument;
    gpubuf_operand operand = gpubuf_writes(job->from);
    gpubuf_action *action = NULL;
    REQUIRE_STATUS(gpubuf_prepare_action(job->context, &operand, 1, &action), GPUBUF_ERROR_BUSY);
    return NULL;
}

TEST_ON(GPU_STACKS, handover, a_later_thread_follows_an_ended_one_on_the_per_thread_stream)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    errand job = {borrow_per_thread(here.runtime), new_filled(here.on[0], 0),
                  new_filled(here.on[0], 1)};
    run_threads(1, fill_source, &job);
    run_threads(1, copy_source, &job);
    check_and_release(job.to, 7);
    check_and_release(job.from, 7);
    ASSERT_OK(gpubuf_context_release(job.context));
    close_fixture(&here);
}

TEST_ON(GPU_STACKS, handover, another_thread_may_release_a_per_thread_context)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    errand job = {borrow_per_thread(here.runtime), NULL, new_filled(here.on[0], 1)};
    require_buffer_holds(job.from, 1);
    run_threads(1, fill_source, &job);
    ASSERT_OK(gpubuf_context_release(job.context));
    ASSERT_OK(gpubuf_context_release(borrow_per_thread(here.runtime)));
    check_and_release(job.from, 7);
    close_fixture(&here);
}

TEST_ON(GPU_STACKS, handover, the_per_thread_stream_gives_no_raw_address)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_context *const context = borrow_per_thread(here.runtime);
    gpubuf_buffer *const buffer = new_filled(here.on[0], 1);
    void *address = NULL;
    REQUIRE_STATUS(gpubuf_buffer_device_pointer(buffer, context, GPUBUF_READ, &address),
                   GPUBUF_ERROR_UNSUPPORTED);
    ASSERT_OK(gpubuf_buffer_fix(buffer, context, GPUBUF_FIX_ONLY, &address));
    check_and_release(buffer, 1);
    ASSERT_OK(gpubuf_context_release(context));
    close_fixture(&here);
}

TEST_ON(ALL_STACKS, handover, a_thread_does_not_wait_for_the_action_it_was_handed)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    errand job = {here.on[0], NULL, new_filled(here.on[0], 1)};
    gpubuf_action *const action = open_action(here.on[0], gpubuf_reads(job.from));
    run_threads(1, write_source_in_vain, &job);
    ASSERT_OK(gpubuf_register_action(action));
    check_and_release(job.from, 1);
    close_fixture(&here);
}

TEST_ON(GPU_STACKS, handover, a_capture_stops_every_context_on_its_stream)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_context *copy = NULL;
    ASSERT_OK(gpubuf_context_copy(here.on[0], &copy));
    void *const block = new_block(copy, KIB);
    ASSERT_OK(gpubuf_context_begin_capture(here.on[0]));
    REQUIRE_STATUS(gpubuf_free(copy, block), GPUBUF_ERROR_CAPTURING);
    REQUIRE_STATUS(gpubuf_context_synchronize(copy), GPUBUF_ERROR_CAPTURING);
    ASSERT_OK(gpubuf_context_end_capture(here.on[0]));
    ASSERT_OK(gpubuf_free(copy, block));
    ASSERT_OK(gpubuf_context_error(here.on[1], NULL));
    ASSERT_OK(gpubuf_context_release(copy));
    close_fixture(&here);
}

TEST_ON(MIRRORED_STACKS, handover, a_release_writes_back_while_the_default_context_captures)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    void *const block = new_block(here.on[0], WORDS * WORD);
    gpubuf_context *writer_back = NULL;
    gpubuf_buffer *buffer = NULL;
    ASSERT_OK(gpubuf_buffer_wrap(here.on[0], block, WORDS, WORD, NULL, &buffer));
    action_fill(here.host, buffer, 6);

    /* Wrapped device memory is otherwise written back on the thread's default context. */
    ASSERT_OK(gpubuf_context_default(here.runtime, 0, &writer_back));
    ASSERT_OK(gpubuf_context_begin_capture(writer_back));
    ASSERT_OK(gpubuf_buffer_release(buffer));
    ASSERT_OK(gpubuf_context_end_capture(writer_back));

    require_block_holds(here.on[0], block, 6, WORDS);
    ASSERT_OK(gpubuf_free(here.on[0], block));
    close_fixture(&here);
}
