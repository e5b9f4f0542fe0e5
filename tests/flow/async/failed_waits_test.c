/* Memory whose work cannot be waited for, because of a fault or a graph capture, stays in use. */
#include "tests/support/failing_malloc.h"
#include "tests/support/fixture.h"
#include "tests/support/support.h"

static void fail_every_wait(const standin_controls *driver)
{
    driver->keep_failing("cuEventSynchronize", 1, 0);
    driver->keep_failing("cuStreamSynchronize", 1, 0);
}

/* The driver is then left with a download into memory from malloc. */
TEST_ON(MIRRORED_STACKS, failed_waits, a_pageable_host_side_outlives_its_failed_download)
{
    const standin_controls *driver = standin_or_skip();
    malloc_fail_nth(0);
    const fixture here =
        open_fixture(stack, SETTINGS("gpubuf.host_limit=0", "pinned.staging_size=0"));
    gpubuf_buffer *buffer = new_filled(here.device, 1);
    void *host = NULL;
    ASSERT_OK(gpubuf_wait_till_finished(buffer)); /* or the call fails before it downloads */
    fail_every_wait(driver);
    ASSERT_STATUS(gpubuf_synchronize_to_host(buffer), GPUBUF_ERROR_DRIVER);
    ASSERT_OK(gpubuf_buffer_peek_host(buffer, &host));
    ASSERT_OK(gpubuf_buffer_release(buffer));
    gpubuf_buffer *next = new_filled(here.host, 2);
    void *next_host = NULL;
    ASSERT_OK(gpubuf_buffer_peek_host(next, &next_host));
    cr_assert_neq(next_host, host);

    driver->stop_failing();
    const size_t before = malloc_held().blocks;
    ASSERT_OK(gpubuf_trim(here.runtime));
    require_nothing_pending();
    cr_assert(stack->pooled || malloc_held().blocks < before); /* a pool's trim needs records */
    check_and_release(next, 2);
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, failed_waits, a_pageable_host_side_is_freed_only_once_a_wait_succeeds)
{
    const standin_controls *driver = standin_or_skip();
    malloc_fail_nth(0);
    const fixture here =
        open_fixture(stack, SETTINGS("gpubuf.host_limit=0", "pinned.staging_size=0"));
    gpubuf_buffer *buffer = new_words(here.runtime, MIB / WORD);
    action_fill(here.device, buffer, 1);
    ASSERT_OK(gpubuf_wait_till_finished(buffer)); /* or the call fails before it downloads */
    const size_t without = malloc_held().bytes + MIB / 2;
    fail_every_wait(driver);
    ASSERT_STATUS(gpubuf_synchronize_to_host(buffer), GPUBUF_ERROR_DRIVER);
    ASSERT_OK(gpubuf_buffer_release(buffer));
    cr_assert_gt(malloc_held().bytes, without);
    (void)gpubuf_trim(here.runtime); /* whose own waits fail too */
    cr_assert_gt(malloc_held().bytes, without);

    driver->stop_failing();
    ASSERT_OK(gpubuf_trim(here.runtime));
    cr_assert_lt(malloc_held().bytes, without);
    close_fixture(&here);
}

TEST_ON(MIRRORED_STACKS, failed_waits, wrapped_memory_is_not_given_back_before_its_upload_ends)
{
    static uint32_t pageable[WORDS];
    const standin_controls *driver = standin_or_skip();
    const fixture here = open_fixture(stack, SETTINGS("pinned.staging_size=0"));
    gpubuf_buffer *buffer = NULL;
    ASSERT_OK(gpubuf_buffer_wrap_host(here.runtime, pageable, WORDS, WORD, &buffer));
    fail_every_wait(driver);
    ASSERT_STATUS(gpubuf_synchronize_to_device(buffer, here.device), GPUBUF_ERROR_DRIVER);
    ASSERT_STATUS(gpubuf_buffer_release(buffer), GPUBUF_ERROR_DRIVER);
    driver->stop_failing();
    check_and_release(buffer, 0);
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, failed_waits, work_that_can_be_neither_listed_nor_awaited_is_not_forgotten)
{
    const standin_controls *driver = standin_or_skip();
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_words(here.runtime, WORDS);
    gpubuf_action *action = begin_fill(here.device, gpubuf_writes(buffer), 1);
    fail_every_wait(driver);
    malloc_fail_all(true);
    ASSERT_OK(gpubuf_register_action(action));
    malloc_fail_all(false);
    driver->stop_failing();
    check_and_release(buffer, 1);
    close_fixture(&here);
}

/* Three buffers fit. The oldest was last written on a stream whose owner then began a capture. */
typedef struct {
    fixture here;
    gpubuf_stream stream;
    gpubuf_context *borrower;
    gpubuf_buffer *captured, *others[3];
} capture;

static capture before_capture(const test_stack *stack)
{
    cuda_or_skip();
    capture self = {.here = open_fixture(stack, SETTINGS("gpubuf.device_limit=14MiB"))};
    self.stream = new_stream(self.here.device);
    self.borrower = new_borrower(&self.here, self.stream, 0);
    self.captured = new_words(self.here.runtime, MIB);
    action_fill(self.borrower, self.captured, 7);
    for (uint32_t i = 0; i < COUNT_OF(self.others); i++) {
        self.others[i] = new_words(self.here.runtime, MIB);
    }
    return self;
}

static void begin_capture(const capture *self)
{
    cr_assert_eq(DRIVER_CALL(cuStreamBeginCapture, (gpubuf_stream, int), self->stream, 0), 0);
}

static void end_capture(const capture *self)
{
    void *graph = NULL;
    cr_assert_eq(DRIVER_CALL(cuStreamEndCapture, (gpubuf_stream, void **), self->stream, &graph), 0,
                 "the capture was lost");
    cr_assert_eq(DRIVER_CALL(cuGraphDestroy, (void *), graph), 0);
    check_and_release(self->captured, 7);
    ASSERT_OK(gpubuf_context_release(self->borrower));
    destroy_stream(self->stream);
    CLOSE_FIXTURE(&self->here, self->others[0], self->others[1], self->others[2]);
}

TEST_ON(MIRRORED_STACKS, failed_waits, a_spill_passes_over_what_a_capturing_stream_last_used)
{
    const capture self = before_capture(stack);
    begin_capture(&self);
    for (uint32_t i = 0; i < 6; i++) {
        action_fill(self.here.device, self.others[i % 3], i);
    }
    cr_assert_geq(counter(self.here.runtime, "spills"), 4);
    void *block = NULL;
    ASSERT_ERROR(gpubuf_malloc(self.here.device, 12 * MIB, &block), GPUBUF_ERROR_CAPTURING,
                 "capture");
    require_buffer_holds(self.others[0], 3);
    end_capture(&self);
}

/* It needs no download, but whoever got its memory could not wait for the read. */
TEST_ON(MIRRORED_STACKS, failed_waits,
        a_spill_passes_over_a_clean_copy_that_a_capturing_stream_read)
{
    const capture self = before_capture(stack);
    ASSERT_OK(gpubuf_synchronize_to_host(self.captured));
    action_touch(self.borrower, gpubuf_reads(self.captured)); /* recorded at once */
    action_touch(self.borrower, gpubuf_reads(self.captured));
    begin_capture(&self);
    for (uint32_t i = 0; i < COUNT_OF(self.others); i++) {
        action_fill(self.here.device, self.others[i], i);
    }
    REQUIRE_COUNTER(&self.here, "spills", 1);
    REQUIRE_COUNTER(&self.here, "bytes_spilled", 4 * MIB);
    end_capture(&self);
}

TEST_ON(MIRRORED_STACKS, failed_waits, a_prefetch_skips_what_a_capturing_stream_last_wrote)
{
    const capture self = before_capture(stack);
    begin_capture(&self);
    action_fill(self.here.device, self.others[0], 1);
    const gpubuf_operand both[] = {gpubuf_reads(self.others[0]), gpubuf_reads(self.captured)};
    ASSERT_OK(gpubuf_prefetch(self.here.host, both, COUNT_OF(both)));
    REQUIRE_COUNTER(&self.here, "bytes_to_host", 4 * MIB);
    end_capture(&self);
}
