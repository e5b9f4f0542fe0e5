/* Contexts, addresses and copies that change hands at awkward moments. */
#include "tests/scenario/scene.h"

typedef struct {
    gpubuf_context *context;
    gpubuf_buffer *to, *from;
} errand;

static gpubuf_action *open_action(gpubuf_context *context, gpubuf_operand operand)
{
    gpubuf_action *action = NULL;
    REQUIRE_OK(gpubuf_prepare_action(context, &operand, 1, &action));
    return action;
}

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
    const scene s = open_scene(stack, NULL);
    errand job = {borrow_per_thread(s.runtime), new_filled(s.on[0], 0), new_filled(s.on[0], 1)};
    run_threads(1, fill_source, &job);
    run_threads(1, copy_source, &job);
    check_and_release(job.to, 7);
    check_and_release(job.from, 7);
    ASSERT_OK(gpubuf_context_release(job.context));
    close_scene(&s);
}

TEST_ON(GPU_STACKS, handover, another_thread_may_release_a_per_thread_context)
{
    const scene s = open_scene(stack, NULL);
    errand job = {borrow_per_thread(s.runtime), NULL, new_filled(s.on[0], 1)};
    require_buffer_holds(job.from, 1);
    run_threads(1, fill_source, &job);
    ASSERT_OK(gpubuf_context_release(job.context));
    ASSERT_OK(gpubuf_context_release(borrow_per_thread(s.runtime)));
    check_and_release(job.from, 7);
    close_scene(&s);
}

TEST_ON(GPU_STACKS, handover, the_per_thread_stream_gives_no_raw_address)
{
    const scene s = open_scene(stack, NULL);
    gpubuf_context *const context = borrow_per_thread(s.runtime);
    gpubuf_buffer *const buffer = new_filled(s.on[0], 1);
    void *address = NULL;
    REQUIRE_STATUS(gpubuf_buffer_device_pointer(buffer, context, GPUBUF_READ, &address),
                   GPUBUF_ERROR_UNSUPPORTED);
    ASSERT_OK(gpubuf_buffer_fix(buffer, context, GPUBUF_FIX_ONLY, &address));
    check_and_release(buffer, 1);
    ASSERT_OK(gpubuf_context_release(context));
    close_scene(&s);
}

TEST_ON(ALL_STACKS, handover, a_thread_does_not_wait_for_the_action_it_was_handed)
{
    const scene s = open_scene(stack, NULL);
    errand job = {s.on[0], NULL, new_filled(s.on[0], 1)};
    gpubuf_action *const action = open_action(s.on[0], gpubuf_reads(job.from));
    run_threads(1, write_source_in_vain, &job);
    ASSERT_OK(gpubuf_register_action(action));
    check_and_release(job.from, 1);
    close_scene(&s);
}

TEST_ON(ALL_STACKS, handover, an_open_read_does_not_hide_writes_through_an_address)
{
    const scene s = open_scene(stack, NULL);
    gpubuf_buffer *const buffer = new_filled(s.on[0], 1);
    void *address = NULL;
    ASSERT_OK(gpubuf_buffer_device_pointer(buffer, s.on[0], GPUBUF_READ_WRITE, &address));
    require_buffer_holds(buffer, 1);
    kernel_fill(s.on[0], address, 2, WORDS);
    gpubuf_action *const action = open_action(s.on[0], gpubuf_reads(buffer));
    require_buffer_holds(buffer, 2);
    ASSERT_OK(gpubuf_register_action(action));
    check_and_release(buffer, 2);
    close_scene(&s);
}

TEST_ON(ALL_STACKS, handover, unfixing_uploads_nothing_under_an_open_read)
{
    const scene s = open_scene(stack, NULL);
    gpubuf_buffer *const source = new_filled(s.host, 3);
    gpubuf_buffer *const target = new_words(s.runtime, WORDS);
    gpubuf_operand operands[] = {gpubuf_reads(source), gpubuf_writes(target)};
    gpubuf_action *action = NULL;
    ASSERT_OK(gpubuf_buffer_fix(source, s.host, GPUBUF_READ_WRITE, NULL));
    ASSERT_OK(gpubuf_prepare_action(s.on[0], operands, 2, &action));
    kernel_copy(s.on[0], operands[1].pointer, operands[0].pointer, WORDS);
    const uint64_t uploaded = counter(s.runtime, "bytes_to_device");
    ASSERT_OK(gpubuf_buffer_unfix(source, s.host));
    action_touch(s.on[1], gpubuf_reads(source));
    cr_assert_eq(counter(s.runtime, "bytes_to_device"), uploaded);
    ASSERT_OK(gpubuf_register_action(action));
    check_and_release(target, 3);
    check_and_release(source, 3);
    close_scene(&s);
}

TEST_ON(ALL_STACKS, handover, an_output_can_be_fixed_inside_its_action)
{
    const scene s = open_scene(stack, NULL);
    gpubuf_buffer *const buffer = new_words(s.runtime, WORDS);
    gpubuf_action *const action = open_action(s.on[0], gpubuf_writes(buffer));
    void *address = NULL;
    ASSERT_OK(gpubuf_buffer_fix(buffer, s.on[0], GPUBUF_FIX_ONLY, &address));
    kernel_fill(s.on[0], address, 4, WORDS);
    ASSERT_OK(gpubuf_register_action(action));
    check_and_release(buffer, 4);
    close_scene(&s);
}

TEST_ON(GPU_STACKS, handover, a_capture_stops_every_context_on_its_stream)
{
    const scene s = open_scene(stack, NULL);
    gpubuf_context *copy = NULL;
    ASSERT_OK(gpubuf_context_copy(s.on[0], &copy));
    void *const block = new_block(copy, KIB);
    ASSERT_OK(gpubuf_context_begin_capture(s.on[0]));
    REQUIRE_STATUS(gpubuf_free(copy, block), GPUBUF_ERROR_CAPTURING);
    REQUIRE_STATUS(gpubuf_context_synchronize(copy), GPUBUF_ERROR_CAPTURING);
    ASSERT_OK(gpubuf_context_end_capture(s.on[0]));
    ASSERT_OK(gpubuf_free(copy, block));
    ASSERT_OK(gpubuf_context_error(s.on[1], NULL));
    ASSERT_OK(gpubuf_context_release(copy));
    close_scene(&s);
}

TEST_ON(GPU_STACKS, handover, waiting_covers_the_readers_of_a_copy_that_was_spilled)
{
    if (!standin()) {
        cr_skip_test("only the stand-in tells what is pending");
    }
    const scene s = open_scene(stack, NULL);
    gpubuf_buffer *const source = new_filled(s.host, 5);
    gpubuf_buffer *const target = new_words(s.runtime, WORDS);
    action_copy(s.on[0], target, source);
    ASSERT_OK(gpubuf_buffer_free_device(source, s.on[0], 0, GPUBUF_TO_END, NULL));
    ASSERT_OK(gpubuf_wait_till_released(source));
    cr_assert_eq(standin()->pending(), 0);
    check_and_release(target, 5);
    check_and_release(source, 5);
    close_scene(&s);
}

TEST_ON(MIRRORED_STACKS, handover, a_release_that_cannot_write_back_keeps_the_buffer)
{
    const scene s = open_scene(stack, NULL);
    void *const block = new_block(s.on[0], WORDS * WORD);
    gpubuf_context *writer_back = NULL;
    gpubuf_buffer *buffer = NULL;
    ASSERT_OK(gpubuf_buffer_wrap(s.on[0], block, WORDS, WORD, NULL, &buffer));
    action_fill(s.host, buffer, 6);

    /* Wrapped device memory is written back on the thread's default context. */
    ASSERT_OK(gpubuf_context_default(s.runtime, 0, &writer_back));
    ASSERT_OK(gpubuf_context_begin_capture(writer_back));
    REQUIRE_STATUS(gpubuf_buffer_release(buffer), GPUBUF_ERROR_CAPTURING);
    ASSERT_OK(gpubuf_context_end_capture(writer_back));

    check_and_release(buffer, 6);
    require_block_holds(s.on[0], block, 6, WORDS);
    ASSERT_OK(gpubuf_free(s.on[0], block));
    close_scene(&s);
}

TEST_ON(MIRRORED_STACKS, handover, an_address_is_brought_up_to_date_after_the_last_open_write)
{
    const scene s = open_scene(stack, NULL);
    gpubuf_buffer *const buffer = new_filled(s.host, 1);
    gpubuf_operand operands[] = {gpubuf_writes(buffer), gpubuf_updates(buffer)};
    gpubuf_action *outer = NULL;
    void *address = NULL;
    ASSERT_OK(gpubuf_buffer_fix(buffer, s.host, GPUBUF_READ_WRITE, &address));
    ASSERT_OK(gpubuf_prepare_action(s.on[0], operands, 2, &outer));
    action_fill(s.on[0], buffer, 2);
    kernel_fill(s.on[0], operands[0].pointer, 3, WORDS);
    ASSERT_OK(gpubuf_register_action(outer));
    ASSERT_OK(gpubuf_wait_till_finished(buffer));
    cr_assert_eq(((const uint32_t *)address)[WORDS - 1], 3);
    cr_assert_eq(counter(s.runtime, "bytes_to_host"), WORDS * WORD);
    check_and_release(buffer, 3);
    close_scene(&s);
}

TEST_ON(MIRRORED_STACKS, handover, bytes_arrive_when_peer_access_fails_only_once)
{
    if (!standin() || !use_devices(2, true)) {
        cr_skip_test("only the stand-in can fail a call");
    }
    for (uint64_t nth = 1; nth <= 3; nth++) {
        const scene s = open_scene(stack, NULL);
        gpubuf_context *const other = new_context(s.runtime, 1);
        gpubuf_buffer *const source = new_filled(s.on[0], 8);
        gpubuf_buffer *const target = new_words(s.runtime, WORDS);
        gpubuf_operand operand = gpubuf_reads(source);
        standin()->fail_named_call("cuDeviceCanAccessPeer", nth);
        ASSERT_OK(gpubuf_prefetch(other, &operand, 1));
        standin()->fail_call(0);
        action_copy(other, target, source);
        check_and_release(target, 8);
        check_and_release(source, 8);
        ASSERT_OK(gpubuf_context_release(other));
        close_scene(&s);
    }
}

TEST_ON(MIRRORED_STACKS, handover, bringing_an_address_up_to_date_spares_an_open_host_write)
{
    const scene s = open_scene(stack, NULL);
    gpubuf_buffer *const buffer = new_filled(s.host, 1);
    gpubuf_buffer *const first = new_view(buffer, 0, WORDS / 2);
    gpubuf_buffer *const second = new_view(buffer, WORDS / 2, WORDS / 2);
    gpubuf_operand on_device = gpubuf_writes(second);
    gpubuf_operand on_host = gpubuf_writes(first);
    gpubuf_action *device_action = NULL;
    gpubuf_action *host_action = NULL;
    ASSERT_OK(gpubuf_buffer_fix(buffer, s.host, GPUBUF_READ_WRITE, NULL));
    ASSERT_OK(gpubuf_prepare_action(s.on[0], &on_device, 1, &device_action));
    kernel_fill(s.on[0], on_device.pointer, 2, WORDS / 2);
    action_fill(s.on[1], first, 3); /* stays stale on the host while the other is open */

    ASSERT_OK(gpubuf_prepare_action(s.host, &on_host, 1, &host_action));
    kernel_fill(s.host, on_host.pointer, 4, WORDS / 2);
    ASSERT_OK(gpubuf_register_action(device_action));
    ASSERT_OK(gpubuf_wait_till_finished(buffer));
    ASSERT_OK(gpubuf_register_action(host_action));
    check_and_release(first, 4);
    check_and_release(second, 2);
    ASSERT_OK(gpubuf_buffer_release(buffer));
    close_scene(&s);
}
