/* A wait that fails is not tried again, and its memory stays out of use until one succeeds. */
#include "tests/support/failing_malloc.h"
#include "tests/support/fixture.h"
#include "tests/support/support.h"

#include <gpubuf/inspect.h>

#define UNPOOLED_STACK(each, ...) each(pinned, __VA_ARGS__)

static void *new_busy_block(gpubuf_context *context, size_t bytes)
{
    void *block = new_block(context, bytes);
    kernel_fill(context, block, 1, WORDS);
    return block;
}

static void fail_every_wait(void)
{
    standin()->keep_failing("cuEventSynchronize", 1, 0);
    standin()->keep_failing("cuEventQuery", 1, 0);
    standin()->keep_failing("cuStreamSynchronize", 1, 0);
}

TEST_ON(GPU_STACKS, failed_waits, a_wait_is_made_once)
{
    standin_or_skip();
    const fixture here = open_fixture(stack, NULL);
    standin()->reset_counters();
    fail_every_wait();
    ASSERT_STATUS(gpubuf_context_synchronize(here.device), GPUBUF_ERROR_DRIVER);
    cr_assert_eq(standin()->failed_calls(), 1);
    standin()->stop_failing();
    close_fixture(&here);
}

TEST_ON(UNPOOLED_STACK, failed_waits, a_freed_block_is_withheld_until_a_trim_can_wait)
{
    standin_or_skip();
    const fixture here = open_fixture(stack, NULL);
    void *block = new_busy_block(here.device, BYTES);
    fail_every_wait();
    ASSERT_OK(gpubuf_free(here.device, block));
    ASSERT_OK(gpubuf_trim(here.runtime));
    cr_assert_eq(standin()->calls("cuMemFree"), 0);
    REQUIRE_COUNTER(&here, "device_reserved", BYTES);
    standin()->stop_failing();
    ASSERT_OK(gpubuf_trim(here.runtime));
    REQUIRE_COUNTER(&here, "device_reserved", 0);
    close_fixture(&here);
}

TEST_ON(UNPOOLED_STACK, failed_waits, a_withheld_block_is_freed_under_pressure_and_at_close)
{
    standin_or_skip();
    const fixture here = open_fixture(stack, SETTINGS("device_limit=1MiB"));
    for (int round = 0; round < 2; round++) {
        void *block = new_busy_block(here.device, MIB);
        fail_every_wait();
        ASSERT_OK(gpubuf_free(here.device, block));
        standin()->stop_failing();
    }
    close_fixture(&here);
}

TEST_ON(GPU_STACKS, failed_waits, memory_is_not_freed_at_close_under_work_that_may_still_run)
{
    standin_or_skip();
    const fixture here = open_fixture(stack, SETTINGS("log_level=none"));
    (void)new_busy_block(here.device, BYTES);
    release_fixture_contexts(&here);
    standin()->reset_counters();
    fail_every_wait();
    ASSERT_OK(gpubuf_close(here.runtime));
    cr_assert_eq(standin()->calls("cuMemFree") + standin()->calls("cuMemUnmap") +
                     standin()->calls("cuMemFreeHost"),
                 0);
}

TEST_ON(DEFAULT_STACK, failed_waits, a_set_with_no_room_keeps_a_fence_that_cannot_be_waited_for)
{
    standin_or_skip();
    const fixture here = open_fixture_with_streams(stack, NULL);
    const gpubuf_runtime_info *info = NULL;
    ASSERT_OK(gpubuf_describe(here.runtime, &info));
    const gpubuf_services *services = info->services;
    gpubuf_timeline *timelines[3];
    gpubuf_fence fences[COUNT_OF(timelines)];
    for (size_t i = 0; i < COUNT_OF(timelines); i++) {
        ASSERT_OK(services->timeline_create(services, 0, &timelines[i]));
        fences[i] = services->timeline_advance(timelines[i]);
    }
    gpubuf_fence_set set = {0};
    fail_every_wait();
    malloc_fail_all(true);
    for (size_t i = 0; i < COUNT_OF(fences); i++) {
        services->fences_add(&set, fences[i]);
    }
    malloc_fail_all(false);
    cr_assert_eq(set.count, 1);
    cr_assert_not(services->fence_poll(set.one));
    ASSERT_STATUS(services->fence_wait(set.one), GPUBUF_ERROR_DRIVER);
    standin()->stop_failing();
    ASSERT_OK(services->fence_wait(set.one));
    for (size_t i = 0; i < COUNT_OF(fences); i++) {
        cr_assert(services->fence_is_done(fences[i]));
        services->timeline_retire(timelines[i]);
    }
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, failed_waits, a_query_of_a_set_with_no_room_covers_all_its_fences)
{
    standin_or_skip();
    const fixture here = open_fixture(stack, NULL);
    const gpubuf_runtime_info *info = NULL;
    ASSERT_OK(gpubuf_describe(here.runtime, &info));
    const gpubuf_services *services = info->services;
    gpubuf_timeline *timelines[2];
    for (size_t i = 0; i < COUNT_OF(timelines); i++) {
        ASSERT_OK(services->timeline_create(services, 0, &timelines[i]));
    }
    gpubuf_stream last = services->timeline_queue(timelines[1]).stream;
    stall_stream(last);
    gpubuf_fence_set set = {0};
    fail_every_wait();
    malloc_fail_all(true);
    for (size_t i = 0; i < COUNT_OF(timelines); i++) {
        services->fences_add(&set, services->timeline_advance(timelines[i]));
    }
    malloc_fail_all(false);
    standin()->stop_failing();
    cr_assert_eq(set.count, 1);
    bool done = true;
    ASSERT_OK(services->fence_query(set.one, &done));
    cr_assert_not(done);
    resume_stream(last);
    for (size_t i = 0; i < COUNT_OF(timelines); i++) {
        ASSERT_OK(services->fence_wait(services->timeline_advance(timelines[i])));
        services->timeline_retire(timelines[i]);
    }
    ASSERT_OK(services->fence_query(set.one, &done));
    cr_assert(done);
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, failed_waits, a_ticket_that_could_not_be_recorded_is_not_a_lost_device)
{
    standin_or_skip();
    const fixture here = open_fixture(stack, NULL);
    gpubuf_context *brief =
        new_borrower(&here, gpubuf_context_stream(here.device), GPUBUF_CONTEXT_RECORD_AT_ONCE);
    fail_every_wait();
    standin()->keep_failing("cuEventRecord", 1, 0);
    gpubuf_buffer *buffer = new_filled(brief, 1);
    standin()->stop_failing();
    ASSERT_ERROR(gpubuf_wait_till_finished(buffer), GPUBUF_ERROR_DRIVER,
                 "gpubuf_context_synchronize");
    ASSERT_OK(gpubuf_context_synchronize(brief));
    check_and_release(buffer, 1);
    ASSERT_OK(gpubuf_context_release(brief));
    close_fixture(&here);
}

TEST_ON(MIRRORED_STACKS, failed_waits, wrapped_memory_is_kept_while_a_transfer_may_read_it)
{
    standin_or_skip();
    const fixture here = open_fixture(stack, NULL);
    void *memory = new_block(here.host, BYTES);
    const gpubuf_wrap_options options = {.size = sizeof options,
                                         .flags = GPUBUF_WRAP_PAGE_LOCKED | GPUBUF_WRAP_READ_ONLY};
    gpubuf_buffer *buffer = NULL;
    ASSERT_OK(gpubuf_buffer_wrap(here.host, memory, WORDS, WORD, &options, &buffer));
    action_touch(here.device, gpubuf_reads(buffer));
    fail_every_wait();
    ASSERT_ERROR(gpubuf_buffer_release(buffer), GPUBUF_ERROR_DRIVER, "still live");
    standin()->stop_failing();
    ASSERT_OK(gpubuf_buffer_release(buffer));
    ASSERT_OK(gpubuf_free(here.host, memory));
    close_fixture(&here);
}

TEST_ON(MIRRORED_STACKS, failed_waits, a_wide_fill_that_fails_midway_is_finished_on_the_host)
{
    standin_or_skip();
    const fixture here = open_fixture(stack, SETTINGS("log_level=none"));
    const uint32_t element[3] = {1, 2, 3};
    uint32_t last[3] = {0};
    gpubuf_buffer *buffer = NULL;
    ASSERT_OK(gpubuf_buffer_create(here.runtime, WORDS, sizeof element, &buffer));
    standin()->keep_failing("cuMemcpyAsync", 2, 0);
    ASSERT_OK(gpubuf_buffer_fill(buffer, here.device, element));
    cr_assert_gt(standin()->failed_calls(), 0);
    ASSERT_OK(gpubuf_get_data(buffer, last, WORDS - 1, 1, 1));
    cr_assert_arr_eq(last, element, sizeof element);
    standin()->stop_failing();
    CLOSE_FIXTURE(&here, buffer);
}

TEST_ON(DEFAULT_STACK, failed_waits, a_borrowed_stream_is_not_let_go_with_its_work_unrecorded)
{
    standin_or_skip();
    const fixture here = open_fixture(stack, NULL);
    gpubuf_stream stream = new_stream(here.device);
    gpubuf_context *borrower = new_borrower(&here, stream, 0);
    gpubuf_context *brief = new_borrower(&here, stream, GPUBUF_CONTEXT_RECORD_AT_ONCE);
    void *block = new_busy_block(brief, BYTES);
    gpubuf_buffer *buffer = new_filled(borrower, 1);
    fail_every_wait();
    standin()->keep_failing("cuEventRecord", 1, 0);
    ASSERT_ERROR(gpubuf_context_release(borrower), GPUBUF_ERROR_DRIVER, "still live");
    ASSERT_ERROR(gpubuf_free(brief, block), GPUBUF_ERROR_DRIVER, "still live");
    standin()->stop_failing();
    ASSERT_OK(gpubuf_free(brief, block));
    ASSERT_OK(gpubuf_context_release(borrower));
    ASSERT_OK(gpubuf_context_release(brief));
    destroy_stream(stream);
    check_and_release(buffer, 1);
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, failed_waits, an_event_that_went_into_a_graph_is_recorded_anew)
{
    enum {
        CUDA_ERROR_CAPTURED_EVENT = 907
    };
    standin_or_skip();
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_filled(here.device, 1);
    standin()->keep_failing("cuEventSynchronize", 1, CUDA_ERROR_CAPTURED_EVENT);
    standin()->keep_failing("cuEventQuery", 1, CUDA_ERROR_CAPTURED_EVENT);
    ASSERT_STATUS(gpubuf_wait_till_finished(buffer), GPUBUF_ERROR_CAPTURING);
    standin()->stop_failing();
    const uint64_t recorded = counter(here.runtime, "events_recorded");
    ASSERT_OK(gpubuf_wait_till_finished(buffer));
    REQUIRE_COUNTER(&here, "events_recorded", recorded + 1);
    CLOSE_FIXTURE(&here, buffer);
}
