/* The driver refuses, the device faults, or another device is current. */
#include "tests/support/fixture.h"
#include "tests/support/support.h"

TEST_FLOWS_ON(GPU_STACKS, device, every_release_succeeds_when_no_allocation_does)
{
    const standin_controls *driver = standin_or_skip();
    const fixture here = open_fixture_with_streams(stack, NULL);
    static uint32_t callers[WORDS];
    gpubuf_buffer *wrapped = NULL;
    ASSERT_OK(gpubuf_buffer_wrap_host(here.runtime, callers, WORDS, WORD, &wrapped));
    action_fill(here.on[0], wrapped, 4);
    gpubuf_buffer *on_device = new_filled(here.on[1], 1);
    gpubuf_buffer *view = new_view(on_device, 1, 1);
    void *block = new_block(here.on[2], MIB);
    void *scratch = NULL;
    ASSERT_OK(gpubuf_context_scratch(here.on[3], GPUBUF_SCRATCH_REDUCTION, &scratch));

    driver->fail_allocations(true);
    void *refused = NULL;
    ASSERT_STATUS(gpubuf_malloc(here.on[0], GIB, &refused), GPUBUF_ERROR_OUT_OF_MEMORY);
    ASSERT_OK(gpubuf_buffer_release(wrapped));
    require_block_holds(here.host, callers, 4, WORDS);
    ASSERT_OK(gpubuf_buffer_release(on_device));
    ASSERT_OK(gpubuf_buffer_release(view));
    ASSERT_OK(gpubuf_free(here.on[2], block));
    close_fixture(&here);
}

static void *current_context(void)
{
    void *current = NULL;
    cr_assert_eq(DRIVER_CALL(cuCtxGetCurrent, (void **), &current), 0);
    return current;
}

TEST_ON(GPU_STACKS, device, another_current_device_is_no_obstacle_and_stays_current)
{
    skip_unless(use_devices(2, true), "needs two GPUs");
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_buffer *buffer = new_filled(here.on[0], 9);
    gpubuf_context *second = new_context(here.runtime, 1);
    ASSERT_OK(gpubuf_context_make_current(second));
    const void *made_current = current_context();
    cr_assert_not_null(made_current);

    require_buffer_holds(buffer, 9);
    cr_assert_eq(current_context(), made_current);
    ASSERT_OK(gpubuf_buffer_release(buffer));
    ASSERT_OK(gpubuf_trim(here.runtime));
    cr_assert_eq(current_context(), made_current);
    ASSERT_OK(gpubuf_context_release(second));
    close_fixture(&here);
    cr_assert_eq(current_context(), made_current);
}

TEST_ON(GPU_STACKS, device, a_kernel_fault_is_reported_and_kept_and_releases_complete)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_buffer *buffer = new_words(here.runtime, WORDS);
    void *block = new_block(here.on[0], MIB);
    gpubuf_operand written = gpubuf_writes(buffer);
    gpubuf_action *action = NULL;
    ASSERT_OK(gpubuf_prepare_action(here.on[0], &written, 1, &action));
    kernel_trap(here.on[0]);
    ASSERT_OK(gpubuf_register_action(action));

    ASSERT_ERROR(gpubuf_wait_till_finished(buffer), GPUBUF_ERROR_DEVICE_FAULT,
                 gpu_is_real() ? "CUDA_ERROR_" : "LAUNCH_FAILED");
    for (int reading = 0; reading < 2; reading++) {
        const char *message = NULL;
        cr_assert_eq(gpubuf_context_error(here.on[0], &message), GPUBUF_ERROR_DEVICE_FAULT);
        cr_assert(message && *message);
    }
    ASSERT_OK(gpubuf_buffer_release(buffer));
    ASSERT_OK(gpubuf_free(here.on[0], block));
    release_fixture_contexts(&here);
    cr_assert_eq(counter(here.runtime, "buffers_live") + counter(here.runtime, "blocks_live"), 0);
    ASSERT_OK(gpubuf_close(here.runtime));
}
