/* The `sync` flow. */
#include "tests/support/fixture.h"
#include "tests/support/support.h"

static fixture open_synchronous(const test_stack *stack)
{
    static test_stack chosen;
    chosen = *stack;
    chosen.flow = FLOW_sync;
    return open_fixture(&chosen, NULL);
}

TEST_ON(GPU_STACKS, sync, nothing_is_pending_after_an_action_or_an_upload)
{
    const fixture here = open_synchronous(stack);
    gpubuf_buffer *first = new_numbered(&here, WORDS);
    gpubuf_buffer *second = new_numbered(&here, WORDS);
    action_fill(here.device, first, FILLER);
    require_nothing_pending();

    gpubuf_operand operand = gpubuf_range(second, GPUBUF_READ, 0, 1);
    ASSERT_OK(gpubuf_cancel_action(prepare(here.device, &operand, 1)));
    require_nothing_pending();
    ASSERT_OK(gpubuf_synchronize_to_device(second, here.device));
    require_nothing_pending();
    CLOSE_FIXTURE(&here, first, second);
}

TEST_ON(GPU_STACKS, sync, a_prefetch_still_does_not_block)
{
    const standin_controls *driver = standin_or_skip();
    const fixture here = open_synchronous(stack);
    gpubuf_buffer *buffer = new_numbered(&here, WORDS);
    const gpubuf_operand operand = gpubuf_reads(buffer);
    driver->reset_counters();
    ASSERT_OK(gpubuf_prefetch(here.device, &operand, 1));
    cr_assert_eq(driver->host_waits(), 0);
    CLOSE_FIXTURE(&here, buffer);
}

TEST_ON(DEFAULT_STACK, sync, a_fault_is_reported_by_the_action_that_caused_it)
{
    const fixture here = open_synchronous(stack);
    gpubuf_action *action = NULL;
    ASSERT_OK(gpubuf_prepare_action_with(here.device, NULL, 0, 0, "trap", &action));
    kernel_trap(here.device);
    ASSERT_ERROR(gpubuf_register_action(action), GPUBUF_ERROR_DEVICE_FAULT, "in action \"trap\"");
    ASSERT_OK(gpubuf_context_release(here.device));
    ASSERT_OK(gpubuf_context_release(here.host));
    ASSERT_OK(gpubuf_close(here.runtime));
}
