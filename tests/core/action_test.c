/* Preparing and ending actions, prefetching, and waiting. */
#include "tests/support/fixture.h"
#include "tests/support/support.h"

#include <pthread.h>
#include <stdatomic.h>

TEST_CHECKED_ON(ALL_STACKS, action, only_stale_declared_bytes_move)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_numbered(&here, WORDS);
    const gpubuf_operand read = gpubuf_tile(buffer, GPUBUF_READ, 3, 10, 4, 64);
    const gpubuf_operand written = gpubuf_tile(buffer, GPUBUF_WRITE, 530, 5, 6, 64);
    require_numbered(here.device, read);
    require_numbered(here.device, read);
    fill_operand(here.device, written, FILLER);
    REQUIRE_MOVED(&here, 40UL * WORD, 0);
    require_numbered_but(written, FILLER);
    require_numbered_but(written, FILLER);
    action_touch(here.device, gpubuf_reads(buffer));
    REQUIRE_MOVED(&here, BYTES - 30UL * WORD, 30UL * WORD);
    CLOSE_FIXTURE(&here, buffer);
}

TEST(action, managed_pages_get_one_prefetch_for_each_stale_range)
{
    const test_stack unified = stack_of(STACK_unified, FLOW_async);
    const standin_controls *driver = standin_or_skip();
    const fixture here = open_fixture(&unified, NULL);
    gpubuf_buffer *buffer = new_numbered(&here, MIB / WORD);
    const gpubuf_operand middle = gpubuf_range(buffer, GPUBUF_READ, 64 * KIB, 64 * KIB);
    driver->reset_counters();
    action_touch(here.device, middle);
    action_touch(here.device, middle);
    cr_assert_eq(driver->calls("cuMemPrefetchAsync"), 1);
    REQUIRE_COUNTER(&here, "bytes_prefetched", MIB / 4);
    action_touch(here.device, gpubuf_updates(buffer));
    cr_assert_eq(driver->calls("cuMemPrefetchAsync"), 3);
    REQUIRE_COUNTER(&here, "bytes_to_device", MIB);
    require_numbered(here.host, middle);
    REQUIRE_COUNTER(&here, "bytes_to_host", MIB / 4);
    cr_assert_eq(driver->traffic().prefetched, MIB + MIB / 4);
    CLOSE_FIXTURE(&here, buffer);
}

TEST_CHECKED_ON(ALL_STACKS, action, empty_operands_get_no_pointer)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_numbered(&here, WORDS);
    gpubuf_buffer *empty = new_words(here.runtime, 0);
    gpubuf_operand operands[] = {
        gpubuf_updates(empty), gpubuf_range(buffer, GPUBUF_WRITE, WORDS, GPUBUF_TO_END),
        gpubuf_tile(buffer, GPUBUF_WRITE, 0, 4, 0, 8), gpubuf_range(buffer, GPUBUF_READ, 9, 1)};
    operands[0].pointer = operands[1].pointer = operands[2].pointer = operands;
    gpubuf_action *action = prepare(here.device, operands, COUNT_OF(operands));
    cr_assert(!operands[0].pointer && !operands[1].pointer && !operands[2].pointer);
    require_rows_numbered(here.device, &operands[3]);
    memset(operands, UINT8_MAX, sizeof operands);
    ASSERT_OK(gpubuf_register_action(action));
    ASSERT_OK(gpubuf_register_action(prepare(here.device, NULL, 0)));
    CLOSE_FIXTURE(&here, buffer, empty);
}

TEST_CHECKED_ON(ALL_STACKS, action, overlapping_operands_alias)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_context *const sides[] = {here.host, here.device};
    for (size_t i = 0; i < COUNT_OF(sides); i++) {
        gpubuf_buffer *buffer = new_numbered(&here, WORDS);
        gpubuf_buffer *view = new_view(buffer, 20, 100);
        gpubuf_operand operands[] = {gpubuf_range(view, GPUBUF_WRITE, 0, 40),
                                     gpubuf_range(buffer, GPUBUF_READ, 10, 30),
                                     gpubuf_tile(buffer, GPUBUF_READ, 0, 25, 3, 100)};
        gpubuf_action *action = prepare(sides[i], operands, COUNT_OF(operands));
        require_rows_numbered(sides[i], &operands[1]);
        require_rows_numbered(sides[i], &operands[2]);
        fill_rows(sides[i], &operands[0], FILLER);
        require_block_holds(sides[i], (uint32_t *)operands[1].pointer + 10, FILLER, 20);
        require_block_holds(sides[i], (uint32_t *)operands[2].pointer + 20, FILLER, 5);
        ASSERT_OK(gpubuf_register_action(action));
        require_numbered_but(gpubuf_range(buffer, GPUBUF_READ, 20, 40), FILLER);
        ASSERT_OK(gpubuf_buffer_release(view));
        ASSERT_OK(gpubuf_buffer_release(buffer));
    }
    close_fixture(&here);
}

TEST_CHECKED_ON(ALL_STACKS, action, many_operands_and_open_actions_end_in_any_order)
{
    enum {
        ACTIONS = 8,
        EACH = 16
    };
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_numbered(&here, WORDS);
    gpubuf_operand operands[ACTIONS][EACH];
    gpubuf_action *actions[ACTIONS];
    for (size_t i = 0; i < ACTIONS; i++) {
        for (size_t j = 0; j < EACH; j++) {
            operands[i][j] = gpubuf_range(buffer, GPUBUF_WRITE, (j * ACTIONS + i) * 2, 1);
        }
        actions[i] = prepare(i % 2 ? here.host : here.device, operands[i], EACH);
    }
    for (size_t turn = 0; turn < ACTIONS; turn++) {
        const size_t i = turn * 3 % ACTIONS;
        for (size_t j = 0; j < EACH; j++) {
            fill_rows(i % 2 ? here.host : here.device, &operands[i][j], FILLER);
        }
        ASSERT_OK(gpubuf_register_action(actions[i]));
    }
    require_numbered_but(gpubuf_tile(buffer, GPUBUF_READ, 0, 1, (size_t)ACTIONS * EACH, 2), FILLER);
    CLOSE_FIXTURE(&here, buffer);
}

TEST_CHECKED_ON(ALL_STACKS, action, a_cancelled_write_keeps_the_contents)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_numbered(&here, WORDS);
    for (int fixed = 0; fixed <= 1; fixed++) {
        gpubuf_operand operand = gpubuf_writes(buffer);
        ASSERT_OK(gpubuf_cancel_action(prepare(here.device, &operand, 1)));
        ASSERT_OK(gpubuf_cancel_action(prepare(here.host, &operand, 1)));
        require_numbered(here.host, gpubuf_reads(buffer));
        require_numbered(here.device, gpubuf_reads(buffer));
        ASSERT_OK(gpubuf_buffer_fix(buffer, here.device, GPUBUF_FIX_ONLY, NULL));
        ASSERT_OK(gpubuf_buffer_fix(buffer, here.host, GPUBUF_FIX_ONLY, NULL));
    }
    REQUIRE_MOVED(&here, BYTES, 0);
    CLOSE_FIXTURE(&here, buffer);
}

TEST_CHECKED_ON(ALL_STACKS, action, a_nested_action_uses_the_outer_ranges_in_no_stronger_mode)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_numbered(&here, WORDS);
    gpubuf_operand outer[] = {gpubuf_range(buffer, GPUBUF_READ_WRITE, 0, 100),
                              gpubuf_range(buffer, GPUBUF_READ, 100, 100)};
    gpubuf_action *action = prepare(here.device, outer, 2);
    const gpubuf_operand changed = gpubuf_range(buffer, GPUBUF_WRITE, 10, 20);
    fill_operand(here.device, changed, FILLER);
    require_block_holds(here.device, (uint32_t *)outer[0].pointer + 10, FILLER, 20);
    require_numbered(here.device, gpubuf_range(buffer, GPUBUF_READ, 90, 20));

    gpubuf_operand inner = gpubuf_range(buffer, GPUBUF_WRITE, 150, 1);
    gpubuf_action *nested = NULL;
    ASSERT_STATUS(gpubuf_prepare_action(here.device, &inner, 1, &nested), GPUBUF_ERROR_BUSY);
    inner = gpubuf_range(buffer, GPUBUF_READ, 30, 5);
    ASSERT_STATUS(gpubuf_prepare_action(here.host, &inner, 1, &nested), GPUBUF_ERROR_BUSY);
    nested = prepare(here.device, &inner, 1);
    cr_assert_eq(inner.pointer, (uint32_t *)outer[0].pointer + 30);
    ASSERT_OK(gpubuf_cancel_action(action));
    require_rows_numbered(here.device, &inner);
    ASSERT_OK(gpubuf_register_action(nested));
    require_numbered_but(changed, FILLER);
    CLOSE_FIXTURE(&here, buffer);
}

TEST_CHECKED_ON(ALL_STACKS, action, all_write_makes_reads_writable)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_numbered(&here, WORDS);
    gpubuf_operand operand = gpubuf_reads(buffer);
    gpubuf_action *action = prepare(here.device, &operand, 1);
    ASSERT_STATUS(gpubuf_register_action_all_write(action), GPUBUF_ERROR_INVALID);
    ASSERT_OK(gpubuf_register_action(action));

    ASSERT_OK(gpubuf_prepare_action_all_write(here.device, &operand, 1, &action));
    cr_assert_eq(operand.mode, GPUBUF_READ);
    kernel_fill(here.device, operand.pointer, FILLER, 3);
    ASSERT_OK(gpubuf_register_action_all_write(action));
    ASSERT_OK(gpubuf_prepare_action_with(here.host, &operand, 1, GPUBUF_ACTION_ALL_WRITE, "second",
                                         &action));
    kernel_fill(here.host, (uint32_t *)operand.pointer + 3, FILLER, 3);
    ASSERT_OK(gpubuf_register_action(action));
    action_touch(here.device, gpubuf_updates(buffer));
    require_numbered_but(gpubuf_range(buffer, GPUBUF_READ, 0, 6), FILLER);
    CLOSE_FIXTURE(&here, buffer);
}

typedef struct {
    const fixture *here;
    gpubuf_buffer *held, *free;
    atomic_bool has_tried;
} rival;

static void *try_then_wait(void *argument)
{
    rival *self = argument;
    gpubuf_operand operands[] = {gpubuf_updates(self->free), gpubuf_reads(self->held)};
    gpubuf_action *action = NULL;
    REQUIRE_STATUS(gpubuf_try_prepare_action(self->here->host, operands, 2, &action),
                   GPUBUF_ERROR_BUSY);
    REQUIRE(!action && !operands[0].pointer, "a failed prepare changed its outputs");
    REQUIRE_OK(gpubuf_context_error(self->here->host, NULL));
    REQUIRE_OK(gpubuf_prefetch(self->here->host, &operands[1], 1));
    atomic_store(&self->has_tried, true);
    require_buffer_holds(self->held, FILLER);
    return NULL;
}

TEST_CHECKED_ON(ALL_STACKS, action, a_conflict_waits_unless_it_only_tries)
{
    const fixture here = open_fixture(stack, NULL);
    rival other = {&here, new_numbered(&here, WORDS), new_numbered(&here, WORDS), false};
    gpubuf_operand operand = gpubuf_writes(other.held);
    gpubuf_action *action = prepare(here.device, &operand, 1);
    pthread_t thread;
    cr_assert_eq(pthread_create(&thread, NULL, try_then_wait, &other), 0);
    while (!atomic_load(&other.has_tried)) {
        sched_yield();
    }
    action_touch(here.device, gpubuf_updates(other.free)); /* busy, had the failure kept it */
    fill_rows(here.device, &operand, FILLER);
    ASSERT_OK(gpubuf_register_action(action));
    pthread_join(thread, NULL);
    CLOSE_FIXTURE(&here, other.held, other.free);
}

TEST_CHECKED_ON(GPU_STACKS, action, ready_operands_may_be_used_from_another_stream)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_context *outside = new_context(here.runtime, 0);
    gpubuf_buffer *uploaded = new_numbered(&here, WORDS);
    gpubuf_buffer *computed = new_words(here.runtime, WORDS);
    delay(here.device);
    action_fill(here.device, computed, FILLER);
    gpubuf_operand operands[] = {gpubuf_reads(uploaded), gpubuf_reads(computed)};
    gpubuf_action *action = prepare(here.device, operands, 2);
    ASSERT_OK(gpubuf_wait_till_ready(action));
    require_rows_numbered(outside, &operands[0]);
    require_block_holds(outside, operands[1].pointer, FILLER, WORDS);
    ASSERT_OK(gpubuf_register_action(action));
    ASSERT_OK(gpubuf_context_release(outside));
    CLOSE_FIXTURE(&here, uploaded, computed);
}

TEST_ON(GPU_STACKS, action, prefetching_to_either_side_never_blocks)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_numbered(&here, WORDS);
    const gpubuf_operand front = gpubuf_range(buffer, GPUBUF_READ, 0, 100);
    const gpubuf_operand back = gpubuf_range(buffer, GPUBUF_READ, 900, 50);
    stall(here.device);
    const uint64_t waits = standin() ? standin()->host_waits() : 0;
    ASSERT_OK(gpubuf_prefetch(here.device, &front, 1));
    fill_operand(here.device, gpubuf_range(buffer, GPUBUF_WRITE, 900, 50), FILLER);
    ASSERT_OK(gpubuf_prefetch(here.host, &back, 1));
    cr_assert(!standin() || standin()->host_waits() == waits);
    REQUIRE_MOVED(&here, 100UL * WORD, 50UL * WORD);
    cr_assert_eq(counter(here.runtime, "bytes_prefetched") > 0,
                 stack->kind == GPUBUF_MEMORY_MANAGED);

    resume(here.device);
    require_numbered(here.device, front);
    require_numbered_but(back, FILLER);
    REQUIRE_MOVED(&here, 100UL * WORD, 50UL * WORD);
    CLOSE_FIXTURE(&here, buffer);
}

TEST_ON(GPU_STACKS, action, finished_waits_for_writes_and_released_for_reads_too)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_context *reader = new_context(here.runtime, 0);
    gpubuf_buffer *buffer = new_words(here.runtime, WORDS);
    gpubuf_buffer *copy = new_words(here.runtime, WORDS);
    stall(here.device);
    delay(here.device);
    action_fill(here.device, buffer, FILLER);
    cr_assert_gt(pending_work(), 0);
    resume(here.device);
    ASSERT_OK(gpubuf_wait_till_finished(buffer));
    require_nothing_pending();

    stall(reader);
    delay(reader);
    action_copy(reader, copy, buffer);
    ASSERT_OK(gpubuf_wait_till_finished(buffer));
    cr_assert_gt(pending_work(), 0);
    resume(reader);
    ASSERT_OK(gpubuf_wait_till_released(buffer));
    require_nothing_pending();
    ASSERT_OK(gpubuf_context_release(reader));
    CLOSE_FIXTURE(&here, buffer, copy);
}
