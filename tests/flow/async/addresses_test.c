/* Raw addresses beside open actions. */
#include "tests/support/fixture.h"
#include "tests/support/support.h"

TEST_ON(ALL_STACKS, addresses, an_open_read_does_not_hide_writes_through_an_address)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_buffer *const buffer = new_filled(here.on[0], 1);
    void *address = NULL;
    ASSERT_OK(gpubuf_buffer_device_pointer(buffer, here.on[0], GPUBUF_READ_WRITE, &address));
    require_buffer_holds(buffer, 1);
    kernel_fill(here.on[0], address, 2, WORDS);
    gpubuf_action *const action = open_action(here.on[0], gpubuf_reads(buffer));
    require_buffer_holds(buffer, 2);
    ASSERT_OK(gpubuf_register_action(action));
    check_and_release(buffer, 2);
    close_fixture(&here);
}

TEST_ON(ALL_STACKS, addresses, unfixing_uploads_nothing_under_an_open_read)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_buffer *const source = new_filled(here.host, 3);
    gpubuf_buffer *const target = new_words(here.runtime, WORDS);
    gpubuf_operand operands[] = {gpubuf_reads(source), gpubuf_writes(target)};
    gpubuf_action *action = NULL;
    ASSERT_OK(gpubuf_buffer_fix(source, here.host, GPUBUF_READ_WRITE, NULL));
    ASSERT_OK(gpubuf_prepare_action(here.on[0], operands, 2, &action));
    kernel_copy(here.on[0], operands[1].pointer, operands[0].pointer, WORDS);
    const uint64_t uploaded = counter(here.runtime, "bytes_to_device");
    ASSERT_OK(gpubuf_buffer_unfix(source, here.host));
    action_touch(here.on[1], gpubuf_reads(source));
    cr_assert_eq(counter(here.runtime, "bytes_to_device"), uploaded);
    ASSERT_OK(gpubuf_register_action(action));
    check_and_release(target, 3);
    check_and_release(source, 3);
    close_fixture(&here);
}

TEST_ON(ALL_STACKS, addresses, an_output_can_be_fixed_inside_its_action)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_buffer *const buffer = new_words(here.runtime, WORDS);
    gpubuf_action *const action = open_action(here.on[0], gpubuf_writes(buffer));
    void *address = NULL;
    ASSERT_OK(gpubuf_buffer_fix(buffer, here.on[0], GPUBUF_FIX_ONLY, &address));
    kernel_fill(here.on[0], address, 4, WORDS);
    ASSERT_OK(gpubuf_register_action(action));
    check_and_release(buffer, 4);
    close_fixture(&here);
}

TEST_ON(MIRRORED_STACKS, addresses, an_address_is_brought_up_to_date_after_the_last_open_write)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_buffer *const buffer = new_filled(here.host, 1);
    gpubuf_operand operands[] = {gpubuf_writes(buffer), gpubuf_updates(buffer)};
    gpubuf_action *outer = NULL;
    void *address = NULL;
    ASSERT_OK(gpubuf_buffer_fix(buffer, here.host, GPUBUF_READ_WRITE, &address));
    ASSERT_OK(gpubuf_prepare_action(here.on[0], operands, 2, &outer));
    action_fill(here.on[0], buffer, 2);
    kernel_fill(here.on[0], operands[0].pointer, 3, WORDS);
    ASSERT_OK(gpubuf_register_action(outer));
    ASSERT_OK(gpubuf_wait_till_finished(buffer));
    cr_assert_eq(((const uint32_t *)address)[WORDS - 1], 3);
    cr_assert_eq(counter(here.runtime, "bytes_to_host"), WORDS * WORD);
    check_and_release(buffer, 3);
    close_fixture(&here);
}

TEST_ON(MIRRORED_STACKS, addresses, bringing_an_address_up_to_date_spares_an_open_host_write)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_buffer *const buffer = new_filled(here.host, 1);
    gpubuf_buffer *const first = new_view(buffer, 0, WORDS / 2);
    gpubuf_buffer *const second = new_view(buffer, WORDS / 2, WORDS / 2);
    gpubuf_operand on_device = gpubuf_writes(second);
    gpubuf_operand on_host = gpubuf_writes(first);
    gpubuf_action *device_action = NULL;
    gpubuf_action *host_action = NULL;
    ASSERT_OK(gpubuf_buffer_fix(buffer, here.host, GPUBUF_READ_WRITE, NULL));
    ASSERT_OK(gpubuf_prepare_action(here.on[0], &on_device, 1, &device_action));
    kernel_fill(here.on[0], on_device.pointer, 2, WORDS / 2);
    action_fill(here.on[1], first, 3); /* stays stale on the host while the other is open */

    ASSERT_OK(gpubuf_prepare_action(here.host, &on_host, 1, &host_action));
    kernel_fill(here.host, on_host.pointer, 4, WORDS / 2);
    ASSERT_OK(gpubuf_register_action(device_action));
    ASSERT_OK(gpubuf_wait_till_finished(buffer));
    ASSERT_OK(gpubuf_register_action(host_action));
    check_and_release(first, 4);
    check_and_release(second, 2);
    ASSERT_OK(gpubuf_buffer_release(buffer));
    close_fixture(&here);
}
