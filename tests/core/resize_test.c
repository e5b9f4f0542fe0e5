/* gpubuf_buffer_resize as its header describes it. What it costs is in tests/flow/async. */
#include "tests/support/actor.h"
#include "tests/support/fixture.h"
#include "tests/support/support.h"

static gpubuf_operand head(gpubuf_buffer *buffer, size_t words)
{
    return gpubuf_range(buffer, GPUBUF_READ, 0, words);
}

static void require_range_holds(gpubuf_buffer *buffer, size_t offset, size_t length, uint32_t value)
{
    check_and_release(new_view(buffer, offset, length), value);
}

/* The first half is numbered and current on the host; a kernel is still filling the second. */
static gpubuf_buffer *new_split(const fixture *here)
{
    gpubuf_buffer *buffer = new_numbered(here, WORDS);
    delay(here->device);
    fill_operand(here->device, gpubuf_range(buffer, GPUBUF_WRITE, WORDS / 2, WORDS / 2), FILLER);
    return buffer;
}

static void grow_and_shrink(const fixture *here)
{
    gpubuf_buffer *buffer = new_split(here);
    ASSERT_OK(gpubuf_buffer_set_label(buffer, "particles"));
    static const size_t lengths[] = {WORDS + 1, 40 * KIB, 50 * KIB, 2 * KIB, 64 * KIB};
    for (uint32_t i = 0; i < COUNT_OF(lengths); i++) {
        ASSERT_OK(gpubuf_buffer_resize(buffer, lengths[i]));
        cr_assert_eq(gpubuf_buffer_length(buffer), lengths[i]);
        fill_operand(i % 2 ? here->host : here->device,
                     gpubuf_range(buffer, GPUBUF_WRITE, WORDS, GPUBUF_TO_END), i);
        require_numbered(here->device, head(buffer, WORDS / 2));
        require_range_holds(buffer, WORDS / 2, WORDS / 2, FILLER);
        require_range_holds(buffer, WORDS, GPUBUF_TO_END, i);
    }
    ASSERT_OK(gpubuf_buffer_resize(buffer, 3));
    require_numbered(here->device, gpubuf_reads(buffer));
    uint32_t word = 0;
    ASSERT_ERROR(gpubuf_get_data(buffer, &word, 3, 1, 1), GPUBUF_ERROR_RANGE, "its 3 elements");
    cr_assert_str_eq(gpubuf_buffer_label(buffer), "particles");
    ASSERT_OK(gpubuf_buffer_release(buffer));
}

TEST_CHECKED_ON(ALL_STACKS, resize, keeps_the_contents_with_work_in_flight)
{
    const fixture here = open_fixture(stack, NULL);
    grow_and_shrink(&here);
    close_fixture(&here);
}

TEST_CHECKED_ON(ALL_STACKS, resize, goes_to_and_from_empty)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_words(here.runtime, 0);
    for (uint32_t round = 1; round <= 2; round++) {
        ASSERT_OK(gpubuf_buffer_resize(buffer, WORDS));
        action_fill(here.device, buffer, round);
        require_buffer_holds(buffer, round);
        action_fill(here.device, buffer, FILLER);
        ASSERT_OK(gpubuf_buffer_resize(buffer, 0));
        cr_assert_eq(gpubuf_buffer_length(buffer), 0);
        REQUIRE_COUNTER(&here, "device_resident", 0);
    }
    CLOSE_FIXTURE(&here, buffer);
}

TEST_CHECKED_ON(ALL_STACKS, resize, views_go_on_sharing_their_elements)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_split(&here);
    gpubuf_buffer *view = new_view(buffer, WORDS / 2, WORDS / 2);
    ASSERT_OK(gpubuf_buffer_resize(buffer, 64 * KIB));
    require_buffer_holds(view, FILLER);
    action_fill(here.device, view, 5);
    require_range_holds(buffer, WORDS / 2, WORDS / 2, 5);
    ASSERT_OK(gpubuf_buffer_resize(buffer, 0));
    cr_assert_eq(gpubuf_buffer_length(view), WORDS / 2);
    require_buffer_holds(view, 5);
    ASSERT_ERROR(gpubuf_buffer_resize(view, 1), GPUBUF_ERROR_INVALID, "it is a view");
    CLOSE_FIXTURE(&here, buffer, view);
}

TEST_CHECKED_ON(CPU_STACKS, resize, the_host_side_can_be_replaced_once_the_views_are_gone)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_filled(here.device, FILLER);
    gpubuf_buffer *view = new_view(buffer, WORDS - 1, 1);
    uint32_t words[] = {0, 1, 2};
    ASSERT_OK(gpubuf_buffer_resize(buffer, COUNT_OF(words)));
    ASSERT_STATUS(gpubuf_buffer_replace_host(buffer, words, NULL), GPUBUF_ERROR_INVALID);
    check_and_release(view, FILLER);
    ASSERT_OK(gpubuf_buffer_replace_host(buffer, words, NULL));
    require_numbered(here.device, gpubuf_reads(buffer));
    CLOSE_FIXTURE(&here, buffer);
}

TEST_CHECKED_ON(ALL_STACKS, resize, is_busy_while_an_address_is_fixed_or_this_thread_holds_it)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_numbered(&here, WORDS);
    gpubuf_buffer *view = new_view(buffer, 1, 1);
    gpubuf_buffer *const handles[] = {buffer, view};
    gpubuf_context *const contexts[] = {here.host, here.device};
    for (size_t i = 0; i < 4; i++) {
        gpubuf_context *context = contexts[i / 2];
        ASSERT_OK(gpubuf_buffer_fix(handles[i % 2], context, GPUBUF_READ, NULL));
        ASSERT_ERROR(gpubuf_buffer_resize(buffer, WORDS - 1), GPUBUF_ERROR_BUSY, "fixed address");
        ASSERT_OK(gpubuf_buffer_resize(buffer, WORDS));
        ASSERT_OK(gpubuf_buffer_unfix(handles[i % 2], context));
        gpubuf_action *action = open_action(context, gpubuf_reads(handles[i % 2]));
        ASSERT_ERROR(gpubuf_buffer_resize(buffer, WORDS + 1), GPUBUF_ERROR_BUSY, "open action");
        ASSERT_OK(gpubuf_register_action(action));
    }
    cr_assert_eq(gpubuf_buffer_length(buffer), WORDS);
    ASSERT_OK(gpubuf_buffer_resize(buffer, WORDS + 1));
    require_numbered(here.device, head(buffer, WORDS));
    CLOSE_FIXTURE(&here, buffer, view);
}

static void double_length(void *buffer)
{
    REQUIRE_OK(gpubuf_buffer_resize(buffer, 2 * gpubuf_buffer_length(buffer)));
}

TEST_CHECKED_ON(ALL_STACKS, resize, waits_for_the_action_of_another_thread)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_numbered(&here, WORDS);
    gpubuf_action *action = begin_fill(here.device, gpubuf_writes(buffer), FILLER);
    actor resizer;
    actor_start(&resizer);
    actor_begin(&resizer, double_length, buffer);
    actors_settle(&resizer, 1);
    cr_assert(resizer.busy);
    ASSERT_OK(gpubuf_register_action(action));
    actor_finish(&resizer);
    actor_stop(&resizer);
    require_range_holds(buffer, 0, WORDS, FILLER);
    CLOSE_FIXTURE(&here, buffer);
}

TEST_CHECKED_ON(ALL_STACKS, resize, ends_an_address_that_was_acquired_while_it_waited)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_filled(here.device, 1);
    gpubuf_buffer *view = new_view(buffer, WORDS / 2, WORDS / 2);
    gpubuf_action *action = open_action(here.device, gpubuf_range(buffer, GPUBUF_READ, 0, 1));
    actor resizer;
    actor_start(&resizer);
    actor_begin(&resizer, double_length, buffer);
    actors_settle(&resizer, 1);
    void *address = NULL;
    ASSERT_OK(gpubuf_buffer_acquire(view, here.device, GPUBUF_WRITE, &address));
    kernel_fill(here.device, address, 2, WORDS / 2);
    ASSERT_OK(gpubuf_register_action(action));
    actor_finish(&resizer);
    actor_stop(&resizer);
    require_buffer_holds(view, 2);
    CLOSE_FIXTURE(&here, buffer, view);
}

TEST_ON(DEFAULT_STACK, resize, names_what_is_wrong)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_filled(here.device, FILLER);
    gpubuf_buffer *wrapped = NULL;
    uint32_t words[2] = {0};
    ASSERT_OK(gpubuf_buffer_wrap_host(here.runtime, words, 2, WORD, &wrapped));
    ASSERT_ERROR(gpubuf_buffer_resize(wrapped, 1), GPUBUF_ERROR_INVALID, "wraps the caller's");
    ASSERT_ERROR(gpubuf_buffer_resize(NULL, 1), GPUBUF_ERROR_INVALID, "NULL");
    ASSERT_ERROR(gpubuf_buffer_resize(buffer, GPUBUF_TO_END), GPUBUF_ERROR_RANGE, "overflow");
    ASSERT_ERROR(gpubuf_buffer_resize(buffer, SIZE_MAX / WORD + 2), GPUBUF_ERROR_RANGE, "overflow");
    require_buffer_holds(buffer, FILLER);
    CLOSE_FIXTURE(&here, buffer, wrapped);
}

TEST_ON(DEFAULT_STACK, resize, leaves_new_elements_unwritten_for_check)
{
    test_stack checked = *stack;
    checked.flow = FLOW_check;
    const fixture here = open_fixture(&checked, NULL);
    gpubuf_buffer *buffer = new_filled(here.device, FILLER);
    uint32_t word = 0;
    capture_log();
    ASSERT_OK(gpubuf_buffer_resize(buffer, 2));
    ASSERT_OK(gpubuf_buffer_resize(buffer, 3));
    ASSERT_OK(gpubuf_get_data(buffer, &word, 1, 1, 1));
    ASSERT_ERROR(gpubuf_get_data(buffer, &word, 2, 1, 1), GPUBUF_ERROR_CHECK, "never written");
    CLOSE_FIXTURE(&here, buffer);
}

static fixture open_under_old_flow(const test_stack *stack)
{
    return open_fixture(stack, SETTINGS(text_of("gpubuf.flow=%s", test_plugin("flow-old.so"))));
}

TEST_ON(ALL_STACKS, resize, works_under_a_flow_that_predates_it)
{
    const fixture here = open_under_old_flow(stack);
    grow_and_shrink(&here);
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, resize, names_the_old_flow_when_views_are_in_its_way)
{
    const fixture here = open_under_old_flow(stack);
    gpubuf_buffer *buffer = new_filled(here.device, FILLER);
    gpubuf_buffer *view = new_view(buffer, 0, 1);
    ASSERT_ERROR(gpubuf_buffer_resize(buffer, WORDS + 1), GPUBUF_ERROR_UNSUPPORTED, "flow 'old'");
    check_and_release(view, FILLER);
    ASSERT_OK(gpubuf_buffer_resize(buffer, WORDS + 1));
    uint32_t *words = new_numbers(WORDS + 1);
    ASSERT_OK(gpubuf_buffer_replace_host(buffer, words, NULL));
    require_numbered(here.device, gpubuf_reads(buffer));
    CLOSE_FIXTURE(&here, buffer);
    free(words);
}
