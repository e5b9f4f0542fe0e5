/* The `check` flow's poison: it is judged fairly, and taken out again whatever fails. */
#include "tests/flow/check/bench.h"

/* Ends the action while every driver call fails. */
static void end_on_a_failing_driver(gpubuf_status (*end)(gpubuf_action *), gpubuf_action *action)
{
    standin()->keep_failing(NULL, 1, 0);
    ASSERT_STATUS(end(action), GPUBUF_ERROR_DRIVER);
    standin()->stop_failing();
}

TEST_ON(DEFAULT_STACK, check, a_write_counts_though_the_driver_fails_at_register)
{
    standin_or_skip();
    const bench *at = open_bench(stack, NULL);
    const gpubuf_operand range = gpubuf_range(at->grid, GPUBUF_WRITE, 10, 20);
    gpubuf_context *brief = new_context(at->here.runtime, 0);
    end_on_a_failing_driver(gpubuf_register_action, begin_fill(brief, range, FILLER));
    ASSERT_OK(gpubuf_context_release(brief));
    ASSERT_OK(gpubuf_buffer_free_device(at->grid, at->here.device, 0, GPUBUF_TO_END, NULL));
    require_numbered_but(range, FILLER);

    uint32_t words[WORDS] = {0};
    gpubuf_buffer *wrapped = NULL;
    ASSERT_OK(gpubuf_buffer_wrap_host(at->here.runtime, words, WORDS, WORD, &wrapped));
    end_on_a_failing_driver(gpubuf_register_action,
                            begin_fill(at->here.device, gpubuf_writes(wrapped), FILLER));
    ASSERT_OK(gpubuf_buffer_release(wrapped));
    cr_assert(words[0] == FILLER && words[WORDS - 1] == FILLER);

    /* One that nothing reads again leaves nothing behind. */
    end_on_a_failing_driver(gpubuf_register_action, begin_fill(at->here.device, range, 1));
    close_bench(at, 0);
}

TEST_ON(DEFAULT_STACK, check, poison_in_place_is_undone_though_the_driver_fails_at_cancel)
{
    standin_or_skip();
    const bench *at = open_bench(stack, SETTINGS("check.shadow_limit=0"));
    /* One part of the operand is on the device alone, one on both sides, the rest on the host. */
    const gpubuf_operand on_device = gpubuf_range(at->grid, GPUBUF_WRITE, 100, 10);
    fill_operand(at->here.device, on_device, FILLER);
    action_touch(at->here.device, gpubuf_range(at->grid, GPUBUF_READ, 200, 10));
    end_on_a_failing_driver(gpubuf_cancel_action,
                            open_action(at->here.device, gpubuf_writes(at->grid)));
    require_numbered_but(on_device, FILLER);
    require_numbered(at->here.device, gpubuf_range(at->grid, GPUBUF_READ, 200, 20));
    close_bench(at, 0);
}

/* No guess from the poison's own bytes could tell these apart: they alternate one by one. */
TEST_ON(DEFAULT_STACK, check, poison_in_place_is_undone_where_single_bytes_were_stale)
{
    standin_or_skip();
    const bench *at = open_bench(stack, SETTINGS("check.shadow_limit=0"));
    unsigned char bytes[BYTES];
    gpubuf_buffer *buffer = NULL;
    ASSERT_OK(gpubuf_buffer_create(at->here.runtime, BYTES, 1, &buffer));
    ASSERT_OK(gpubuf_buffer_fill(buffer, at->here.device, &(unsigned char){1}));
    memset(bytes, 2, sizeof bytes);
    ASSERT_OK(gpubuf_set_data(buffer, bytes, 0, 2, BYTES / 2));
    end_on_a_failing_driver(gpubuf_cancel_action,
                            open_action(at->here.device, gpubuf_writes(buffer)));
    ASSERT_OK(gpubuf_get_data(buffer, bytes, 0, 1, BYTES));
    for (size_t i = 0; i < BYTES; i++) {
        cr_assert_eq(bytes[i], i % 2 ? 1 : 2, "byte %zu is %d", i, bytes[i]);
    }
    ASSERT_OK(gpubuf_buffer_release(buffer));
    close_bench(at, 0);
}

TEST_ON(DEFAULT_STACK, check, poison_in_place_is_undone_beside_an_open_action)
{
    standin_or_skip();
    const bench *at = open_bench(stack, SETTINGS("check.shadow_limit=0"));
    action_touch(at->here.device, gpubuf_updates(at->grid));
    const gpubuf_operand first = gpubuf_range(at->grid, GPUBUF_WRITE, 0, 10);
    gpubuf_action *outer = begin_fill(at->here.device, first, FILLER);
    end_on_a_failing_driver(
        gpubuf_cancel_action,
        open_action(at->here.device, gpubuf_range(at->grid, GPUBUF_WRITE, 10, 90)));
    ASSERT_OK(gpubuf_register_action(outer));
    require_numbered_but(first, FILLER);
    close_bench(at, 0);
}

TEST_ON(ALL_STACKS, check, poison_in_place_is_undone_when_the_outer_action_is_cancelled_first)
{
    const bench *at = open_bench(stack, SETTINGS("check.shadow_limit=0"));
    action_touch(at->here.device, gpubuf_reads(at->grid));
    gpubuf_action *outer = open_action(at->here.device, gpubuf_writes(at->grid));
    gpubuf_action *inner =
        open_action(at->here.device, gpubuf_range(at->grid, GPUBUF_WRITE, 0, 10));
    ASSERT_OK(gpubuf_cancel_action(outer));
    ASSERT_OK(gpubuf_cancel_action(inner));
    require_numbered(at->here.device, gpubuf_reads(at->grid));
    close_bench(at, 0);
}

TEST_ON(MIRRORED_STACKS, check, a_read_does_not_nest_in_a_write_that_was_made_current)
{
    const bench *at = open_bench(stack, SETTINGS("check.shadow_limit=0"));
    gpubuf_action *outer = begin_fill(at->here.device, gpubuf_writes(at->grid), FILLER);
    gpubuf_operand read = gpubuf_reads(at->grid);
    gpubuf_action *inner = NULL;
    ASSERT_STATUS(gpubuf_prepare_action(at->here.device, &read, 1, &inner), GPUBUF_ERROR_BUSY);
    ASSERT_OK(gpubuf_register_action(outer));
    close_bench(at, 0);
}

TEST_ON(CPU_STACKS, check, a_cancelled_write_is_found_even_if_its_byte_equals_the_poison)
{
    enum {
        ROUNDS_TO_MEET_CHANCE = 2000
    }; /* it does once in 256 */
    const bench *at = open_bench(stack, NULL);
    gpubuf_operand operands[] = {gpubuf_range(at->grid, GPUBUF_READ_WRITE, 5, 1)};
    for (int round = 0; round < ROUNDS_TO_MEET_CHANCE; round++) {
        gpubuf_action *action = begin_step(at->here.host, operands);
        ++*(uint32_t *)operands[0].pointer;
        ASSERT_STATUS(gpubuf_cancel_action(action), GPUBUF_ERROR_CHECK);
    }
    close_bench(at, ROUNDS_TO_MEET_CHANCE);
}

/* Writes a buffer of bytes, but for `gap` of them. If `widens`, one more equals its poison. */
static gpubuf_status write_around_gap(const bench *at, gpubuf_buffer *buffer, size_t gap,
                                      bool widens)
{
    gpubuf_operand operands[] = {gpubuf_range(buffer, GPUBUF_WRITE, 0, 1000),
                                 gpubuf_range(buffer, GPUBUF_WRITE, 2000, 1000)};
    gpubuf_action *action = prepare(at->here.host, operands, COUNT_OF(operands));
    unsigned char *const first = operands[0].pointer;
    for (size_t i = 0; i < 1000; i++) {
        first[i] ^= i >= 500U - widens && i < 500 + gap ? 0 : 1;
        ((unsigned char *)operands[1].pointer)[i] ^= 1;
    }
    return gpubuf_register_action(action);
}

TEST_ON(CPU_STACKS, check, a_word_left_twice_is_found_beside_another_operand_and_a_chance_match)
{
    const bench *at = open_bench(stack, NULL);
    gpubuf_buffer *buffer = NULL;
    ASSERT_OK(gpubuf_buffer_create(at->here.runtime, BYTES, 1, &buffer));
    ASSERT_OK(write_around_gap(at, buffer, WORD, true));
    ASSERT_FINDING(write_around_gap(at, buffer, WORD, false), "left element 500 ");
    ASSERT_OK(write_around_gap(at, buffer, 0, false));
    ASSERT_OK(write_around_gap(at, buffer, WORD, false));
    ASSERT_OK(gpubuf_buffer_release(buffer));
    close_bench(at, 1);
}

TEST_ON(CPU_STACKS, check, one_chance_match_that_nested_actions_both_see_is_no_finding)
{
    const bench *at = open_bench(stack, NULL);
    gpubuf_action *outer = open_action(at->here.host, gpubuf_writes(at->grid));
    gpubuf_operand operand = gpubuf_writes(at->grid);
    gpubuf_action *inner = begin_step(at->here.host, &operand);
    for (size_t i = 0; i < WORDS; i++) {
        ((uint32_t *)operand.pointer)[i] ^= i == 500 ? 0 : 0x01010101U;
    }
    ASSERT_OK(gpubuf_register_action(inner));
    ASSERT_OK(gpubuf_register_action(outer));
    close_bench(at, 0);
}

TEST_ON(DEFAULT_STACK, check, a_cancel_keeps_what_a_failed_register_in_the_same_nest_wrote)
{
    standin_or_skip();
    const char *const limits[] = {"check.shadow_limit=0", "check.shadow_limit=1MiB"};
    for (size_t i = 0; i < 2 * COUNT_OF(limits); i++) {
        const bench *at = open_bench(stack, SETTINGS(limits[i / 2]));
        const gpubuf_operand part = gpubuf_range(at->grid, GPUBUF_WRITE, 10, 20);
        gpubuf_action *const nest[] = {open_action(at->here.device, part),
                                       begin_fill(at->here.device, part, FILLER)};
        end_on_a_failing_driver(gpubuf_register_action, nest[i % 2]);
        ASSERT_OK(gpubuf_cancel_action(nest[1 - i % 2]));
        require_numbered_but(part, FILLER);
        close_bench(at, 0);
    }
}

enum {
    RIVALS = 3,
    RIVAL_ROUNDS = 100
};

/* Any two of these buffers are too much for the device. */
static void *overwrite_own_buffer(void *argument)
{
    const bench *at = argument;
    gpubuf_context *context = new_context(at->here.runtime, 0);
    gpubuf_buffer *buffer = new_words(at->here.runtime, 160 * KIB / WORD);
    for (uint32_t round = 0; round < RIVAL_ROUNDS; round++) {
        action_fill(context, buffer, round);
    }
    require_buffer_holds(buffer, RIVAL_ROUNDS - 1);
    REQUIRE_OK(gpubuf_buffer_release(buffer));
    REQUIRE_OK(gpubuf_context_release(context));
    return NULL;
}

TEST_ON(MIRRORED_STACKS, check, threads_that_poison_in_place_take_turns_at_the_memory)
{
    const bench *at =
        open_bench(stack, SETTINGS("check.shadow_limit=0", "gpubuf.device_limit=256KiB"));
    run_threads(RIVALS, overwrite_own_buffer, (void *)(uintptr_t)at);
    close_bench(at, 0);
}
