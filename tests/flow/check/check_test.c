/* The `check` flow: a planted bug for each finding, and correct programs that look like bugs. */
#include "tests/flow/check/bench.h"

#include <signal.h>
#include <stdlib.h>

TEST_ON(ALL_STACKS, check, a_write_to_a_read_operand)
{
    const bench *at = open_bench(stack, NULL);
    ASSERT_FINDING(step(at->here.device, gpubuf_reads(at->grid), 7, 1),
                   "action \"step\" wrote element 7 of buffer \"grid\", which it declared "
                   "GPUBUF_READ");
    ASSERT_FINDING(step(at->here.host, gpubuf_range(at->grid, GPUBUF_READ, 5, 9), 8, 1),
                   "element 13 of buffer \"grid\"");
    cr_assert_eq(gpubuf_context_error(at->here.device, NULL), GPUBUF_ERROR_CHECK);
    require_numbered(at->here.device, gpubuf_reads(at->grid));
    close_bench(at, 2);
}

TEST_ON(ALL_STACKS, check, a_write_outside_the_declared_range)
{
    const bench *at = open_bench(stack, NULL);
    const gpubuf_operand range = gpubuf_range(at->grid, GPUBUF_WRITE, 100, 10);
    ASSERT_FINDING(step(at->here.device, range, 0, 11),
                   "action \"step\" wrote element 110 of buffer \"grid\", outside the declared");
    ASSERT_FINDING(step(at->here.host, range, -1, 11), "element 99 of buffer \"grid\", outside");
    ASSERT_FINDING(step(at->here.device, gpubuf_tile(at->grid, GPUBUF_READ, 0, 4, 8, 32), 68, 1),
                   "element 68 of buffer \"grid\", outside");
    require_numbered_but(range, FILLER);
    close_bench(at, 3);
}

TEST_ON(ALL_STACKS, check, an_overrun_of_either_end)
{
    const bench *at = open_bench(stack, NULL);
    ASSERT_FINDING(step(at->here.device, gpubuf_writes(at->grid), 0, WORDS + 1),
                   "action \"step\" overran buffer \"grid\": it wrote element 1024, past the end");
    ASSERT_FINDING(step(at->here.host, gpubuf_updates(at->grid), -2, 1), "bytes before the start");
    close_bench(at, 2);
}

TEST_ON(DEFAULT_STACK, check, the_margin_says_how_far_stray_writes_are_seen)
{
    const bench *at = open_bench(stack, SETTINGS("check.margin=1MiB"));
    ASSERT_FINDING(step(at->here.device, gpubuf_updates(at->grid), 200000, 1), "element 200000");
    close_bench(at, 1);
    gpubuf_runtime *runtime = NULL;
    ASSERT_ERROR(try_open_stack(&at->stack, SETTINGS("check.margin=2GiB"), &runtime),
                 GPUBUF_ERROR_CONFIG, "check.margin");
}

TEST_ON(ALL_STACKS, check, a_write_that_leaves_bytes_unwritten)
{
    const bench *at = open_bench(stack, NULL);
    ASSERT_FINDING(step(at->here.device, gpubuf_writes(at->grid), 0, WORDS - 1),
                   "action \"step\" left element 1023 of buffer \"grid\" unwritten");
    ASSERT_FINDING(step(at->here.host, gpubuf_writes(at->grid), 1, WORDS - 1), "left element 0 ");

    /* One word in the middle could be chance, but not the same word twice running. */
    for (int round = 0; round < 2; round++) {
        gpubuf_operand operand = gpubuf_writes(at->grid);
        gpubuf_action *action = begin_step(at->here.device, &operand);
        kernel_fill(at->here.device, operand.pointer, FILLER, 500);
        kernel_fill(at->here.device, (uint32_t *)operand.pointer + 501, FILLER, WORDS - 501);
        const gpubuf_status status = gpubuf_register_action(action);
        cr_assert(round == 0 || status == GPUBUF_ERROR_CHECK);
    }
    cr_assert(strstr(captured_log(), "left element 500 "));
    CLOSE_FIXTURE(&at->here, at->grid);
}

TEST_ON(CPU_STACKS, check, every_other_byte_left_unwritten)
{
    const bench *at = open_bench(stack, NULL);
    gpubuf_operand operand = gpubuf_writes(at->grid);
    gpubuf_action *action = begin_step(at->here.device, &operand);
    for (size_t i = 0; i < BYTES; i += 2) {
        ((char *)operand.pointer)[i] = 1;
    }
    ASSERT_FINDING(gpubuf_register_action(action), "unwritten");
    close_bench(at, 1);
}

TEST_ON(ALL_STACKS, check, a_write_that_is_cancelled)
{
    const bench *at = open_bench(stack, NULL);
    gpubuf_operand operand = gpubuf_writes(at->grid);
    gpubuf_action *action = begin_step(at->here.device, &operand);
    kernel_fill(at->here.device, (uint32_t *)operand.pointer + 3, FILLER, 1);
    ASSERT_FINDING(gpubuf_cancel_action(action),
                   "element 3 of buffer \"grid\" and was then cancel");
    require_numbered(at->here.device, gpubuf_reads(at->grid));
    close_bench(at, 1);
}

TEST_ON(ALL_STACKS, check, a_read_of_bytes_never_written)
{
    const bench *at = open_bench(stack, NULL);
    gpubuf_buffer *fresh = new_words(at->here.runtime, WORDS);
    fill_operand(at->here.device, gpubuf_tile(fresh, GPUBUF_WRITE, 0, 10, 4, 20), 1);
    action_touch(at->here.host, gpubuf_tile(fresh, GPUBUF_READ, 2, 8, 2, 40));
    gpubuf_operand operand = gpubuf_range(fresh, GPUBUF_READ_WRITE, 20, 11);
    gpubuf_action *action = NULL;
    ASSERT_FINDING(gpubuf_prepare_action_with(at->here.device, &operand, 1, 0, "sum", &action),
                   "action \"sum\" reads element 30 of buffer #2, which was never written");
    cr_assert(!action && !operand.pointer);
    action_fill(at->here.host, fresh, 1); /* busy, had the failure held it */
    ASSERT_OK(gpubuf_buffer_release(fresh));

    uint32_t word = 0;
    ASSERT_OK(gpubuf_buffer_discard(at->grid));
    ASSERT_FINDING(gpubuf_get_data(at->grid, &word, 4, 1, 1), "element 4 of buffer \"grid\"");
    close_bench(at, 2);
}

TEST_ON(CPU_STACKS, check, reads_of_bytes_never_written_can_be_allowed)
{
    const bench *at = open_bench(stack, SETTINGS("check.unwritten_reads=no"));
    ASSERT_OK(gpubuf_buffer_discard(at->grid));
    action_touch(at->here.device, gpubuf_updates(at->grid));
    close_bench(at, 0);
}

static volatile uint32_t *stale_pointer(const bench *at)
{
    gpubuf_operand operand = gpubuf_updates(at->grid);
    ASSERT_OK(gpubuf_register_action(begin_step(at->here.host, &operand)));
    return operand.pointer;
}

TEST_ON(ALL_STACKS, check, a_host_pointer_used_after_its_action)
{
    struct sigaction before;
    struct sigaction after;
    sigaction(SIGSEGV, NULL, &before);
    const bench *at = open_bench(stack, NULL);
    gpubuf_action *action = NULL;
    stale_pointer(at)[9] = FILLER;
    ASSERT_FINDING(gpubuf_prepare_action(at->here.device, NULL, 0, &action), STALE);
    (void)stale_pointer(at)[WORDS - 1];
    ASSERT_FINDING(gpubuf_prepare_action(at->here.device, NULL, 0, &action), STALE);
    require_numbered(at->here.host, gpubuf_reads(at->grid));
    sigaction(SIGSEGV, NULL, &after);
    cr_assert_eq(before.sa_handler, after.sa_handler);
    close_bench(at, 2);
}

TEST_ON(CPU_STACKS, check, a_pointer_used_long_after_its_action_is_found_by_the_close)
{
    const bench *at = open_bench(stack, NULL);
    volatile uint32_t *stale = stale_pointer(at);
    for (int round = 0; round < 100; round++) {
        action_touch(at->here.host, gpubuf_reads(at->grid));
    }
    stale[0] = FILLER;
    ASSERT_OK(gpubuf_buffer_release(at->grid));
    ASSERT_OK(gpubuf_context_release(at->here.device));
    ASSERT_OK(gpubuf_context_release(at->here.host));
    ASSERT_FINDING(gpubuf_close(at->here.runtime), STALE);
}

TEST_ON(ALL_STACKS, check, a_released_handle)
{
    const bench *at = open_bench(stack, NULL);
    ASSERT_OK(gpubuf_buffer_release(at->grid));
    for (int round = 0; round < 1000; round++) {
        ASSERT_OK(gpubuf_buffer_release(new_words(at->here.runtime, 1)));
    }
    cr_assert_neq(gpubuf_synchronize_to_host(at->grid), GPUBUF_OK);
    cr_assert(strstr(gpubuf_last_error(), "\"grid\" was released"), "%s", gpubuf_last_error());
    close_fixture(&at->here);
}

TEST_ON(ALL_STACKS, check, an_action_never_registered_and_leaks_at_close)
{
    const bench *at = open_bench(stack, NULL);
    void *block = NULL;
    ASSERT_OK(gpubuf_malloc(at->here.device, 1234, &block));
    gpubuf_operand operand = gpubuf_reads(at->grid);
    gpubuf_action *action = begin_step(at->here.device, &operand);
    ASSERT_FINDING(gpubuf_close(at->here.runtime),
                   "action \"step\", which holds buffer \"grid\", was never registered");
    cr_assert(strstr(captured_log(), "buffer \"grid\" (4096 bytes) was leaked"));
    cr_assert(strstr(captured_log(), "gpubuf_malloc() were leaked: 1 not freed"));
    cr_assert(strstr(captured_log(), "contexts were leaked: 2 not released"));

    ASSERT_OK(gpubuf_register_action(action));
    ASSERT_OK(gpubuf_buffer_release(at->grid));
    ASSERT_OK(gpubuf_context_release(at->here.device));
    ASSERT_OK(gpubuf_context_release(at->here.host));
    require_driver_holds_nothing();
}

TEST_ON(CPU_STACKS, check, a_default_context_and_its_scratch_are_no_leak)
{
    const bench *at = open_bench(stack, NULL);
    gpubuf_context *context = NULL;
    void *scratch = NULL;
    ASSERT_OK(gpubuf_context_default(at->here.runtime, 0, &context));
    ASSERT_OK(gpubuf_context_scratch(context, GPUBUF_SCRATCH_REDUCTION, &scratch));
    ASSERT_OK(gpubuf_buffer_release(at->grid));
    ASSERT_OK(gpubuf_context_release(at->here.device));
    ASSERT_OK(gpubuf_context_release(at->here.host));
    ASSERT_OK(gpubuf_close(at->here.runtime));
    cr_assert_str_empty(captured_log());
}

TEST_ON(DEFAULT_STACK, check, a_fault_is_reported_by_the_action_that_caused_it)
{
    const bench *at = open_bench(stack, NULL);
    gpubuf_operand operand = gpubuf_writes(at->grid);
    gpubuf_action *action = begin_step(at->here.device, &operand);
    kernel_trap(at->here.device);
    ASSERT_ERROR(gpubuf_register_action(action), GPUBUF_ERROR_DEVICE_FAULT, "in action \"step\"");
    ASSERT_OK(gpubuf_buffer_release(at->grid));
    ASSERT_OK(gpubuf_context_release(at->here.device));
    ASSERT_OK(gpubuf_context_release(at->here.host));
    ASSERT_OK(gpubuf_close(at->here.runtime));
}

static void fill_twenty(void *const *data, void *unused)
{
    (void)unused;
    memset(data[0], FILLER & UINT8_MAX, 20 * WORD);
}

/* One action with each mode, of which any step may fail. True if it was registered. */
static bool try_update(const bench *at, gpubuf_buffer *other)
{
    gpubuf_operand operands[] = {gpubuf_range(at->grid, GPUBUF_WRITE, 10, 20),
                                 gpubuf_tile(other, GPUBUF_READ_WRITE, 0, 4, 4, 8),
                                 gpubuf_range(at->grid, GPUBUF_READ, 100, 20)};
    gpubuf_action *action = NULL;
    if (gpubuf_prepare_action(at->here.device, operands, 3, &action) != GPUBUF_OK) {
        return false;
    }
    /* Not counted as a call, so it is never the one that fails. */
    const standin_range target = {
        .address = operands[0].pointer, .bytes = 20 * WORD, .mode = STANDIN_WRITE};
    cr_assert_eq(
        standin()->launch(gpubuf_context_stream(at->here.device), fill_twenty, NULL, 0, &target, 1),
        0);
    (void)gpubuf_register_action(action);
    return true;
}

TEST_ON(DEFAULT_STACK, check, a_failed_driver_call_loses_nothing_and_is_no_finding)
{
    const standin_controls *driver = standin_or_skip();
    standin_hardware hardware = driver->hardware();
    hardware.left_over_errors = true; /* a failed release is never repeated */
    driver->set_hardware(&hardware);
    bool failed = true;
    for (uint64_t nth = 1; failed; nth++) {
        const bench *at = open_bench(stack, NULL);
        gpubuf_buffer *other = new_numbered(&at->here, WORDS);
        if (nth % 2) {
            ASSERT_OK(gpubuf_buffer_fix(at->grid, at->here.device, GPUBUF_FIX_ONLY, NULL));
        }
        driver->fail_call((nth + 1) / 2);
        const size_t written = try_update(at, other) ? 20 : 0;
        failed = driver->failed_call() != NULL || nth % 2;
        driver->fail_call(0);
        require_numbered_but(gpubuf_range(at->grid, GPUBUF_READ, 10, written), FILLER);
        require_numbered(at->here.host, gpubuf_reads(other));
        ASSERT_OK(gpubuf_buffer_release(other));
        close_bench(at, 0);
    }
}

TEST_ON(DEFAULT_STACK, check, neighbouring_operands_share_their_guards)
{
    const bench *at = open_bench(stack, NULL);
    gpubuf_operand operands[WORDS / 2];
    for (size_t i = 0; i < COUNT_OF(operands); i++) {
        operands[i] = gpubuf_range(at->grid, GPUBUF_READ, 2 * i, 1);
    }
    gpubuf_action *action = prepare(at->here.device, operands, COUNT_OF(operands));
    kernel_fill(at->here.device, (uint32_t *)operands[300].pointer + 1, FILLER, 1);
    if (standin()) {
        standin()->reset_counters();
    }
    ASSERT_FINDING(gpubuf_register_action(action), "element 601 of buffer \"grid\", outside");
    cr_assert(!standin() || standin()->calls(NULL) < 100, "each operand was fetched by itself");
    close_bench(at, 1);
}

static void plant_in_place(const bench *at, gpubuf_context *context, gpubuf_buffer *buffer)
{
    const uint64_t unguarded = counter(at->here.runtime, "check_unguarded");
    ASSERT_FINDING(step(context, gpubuf_reads(buffer), 7, 1), "which it declared GPUBUF_READ");
    ASSERT_FINDING(step(context, gpubuf_writes(buffer), 0, 10), "left element 10 ");
    REQUIRE_COUNTER(&at->here, "check_unguarded", unguarded + 2);
}

TEST_ON(ALL_STACKS, check, fixed_and_wrapped_memory_is_checked_in_place)
{
    const bench *at = open_bench(stack, NULL);
    ASSERT_OK(gpubuf_buffer_fix(at->grid, at->here.device, GPUBUF_FIX_ONLY, NULL));
    plant_in_place(at, at->here.device, at->grid);
    uint32_t words[WORDS] = {0};
    gpubuf_buffer *wrapped = NULL;
    ASSERT_OK(gpubuf_buffer_wrap_host(at->here.runtime, words, WORDS, WORD, &wrapped));
    plant_in_place(at, at->here.host, wrapped);
    ASSERT_OK(gpubuf_buffer_release(wrapped));
    close_bench(at, 4);
}

TEST_ON(ALL_STACKS, check, an_address_fixed_inside_an_action_is_the_one_that_actions_get)
{
    const bench *at = open_bench(stack, NULL);
    gpubuf_operand operand = gpubuf_updates(at->grid);
    gpubuf_action *action = begin_step(at->here.device, &operand);
    void *address = NULL;
    ASSERT_OK(gpubuf_buffer_fix(at->grid, at->here.device, GPUBUF_FIX_ONLY, &address));
    cr_assert_eq(address, operand.pointer);
    ASSERT_OK(gpubuf_register_action(action));
    action = begin_step(at->here.device, &operand);
    kernel_fill(at->here.device, address, FILLER, WORDS);
    ASSERT_OK(gpubuf_register_action(action));
    require_buffer_holds(at->grid, FILLER);
    close_bench(at, 0);
}

TEST_ON(MIRRORED_STACKS, check, a_tight_limit_is_left_to_the_program)
{
    const bench *at = open_bench(stack, SETTINGS("gpubuf.device_limit=4MiB"));
    plant_in_place(at, at->here.device, at->grid);
    close_bench(at, 2);
    at = open_bench(stack, SETTINGS("gpubuf.device_limit=4MiB", "check.shadow_limit=1MiB"));
    for (int round = 0; round < 100; round++) {
        action_touch(at->here.device, gpubuf_reads(at->grid));
    }
    ASSERT_FINDING(step(at->here.device, gpubuf_updates(at->grid), WORDS, 1), "overran");
    close_bench(at, 1);
}

TEST_ON(CPU_STACKS, check, no_data_is_mistaken_for_poison)
{
    const bench *at = open_bench(stack, NULL);
    uint32_t data[WORDS];
    gpubuf_operand operand = gpubuf_writes(at->grid);
    gpubuf_action *action = begin_step(at->here.host, &operand);
    memcpy(data, operand.pointer, BYTES);
    ASSERT_OK(gpubuf_cancel_action(action));
    ASSERT_OK(gpubuf_set_data(at->grid, data, 0, 1, WORDS));

    uint64_t random = 1;
    for (int round = 0; round < 2 * (UINT8_MAX + 1); round++) {
        for (size_t i = 0; i < WORDS; i++) {
            data[i] = round % 2 ? (uint32_t)random_next(&random) : 0x01010101U * (round / 2U);
        }
        ASSERT_OK(gpubuf_set_data(at->grid, data, 0, 1, random_between(&random, 1, WORDS)));
    }
    close_bench(at, 0);
}

TEST_ON(ALL_STACKS, check, only_the_guilty_one_of_concurrent_actions_is_blamed)
{
    const bench *at = open_bench(stack, NULL);
    gpubuf_context *other = new_context(at->here.runtime, 0);
    gpubuf_operand read = gpubuf_range(at->grid, GPUBUF_READ, 0, 100);
    gpubuf_action *innocent = prepare(other, &read, 1);
    fill_operand(at->here.device, gpubuf_range(at->grid, GPUBUF_WRITE, 100, 10), FILLER);
    fill_operand(other, gpubuf_range(at->grid, GPUBUF_WRITE, 110, 10), FILLER);
    ASSERT_FINDING(step(at->here.device, read, 0, 1), "GPUBUF_READ");
    require_rows_numbered(other, &read);
    ASSERT_OK(gpubuf_register_action(innocent));
    require_numbered_but(gpubuf_range(at->grid, GPUBUF_READ, 100, 20), FILLER);
    ASSERT_OK(gpubuf_context_release(other));
    close_bench(at, 1);
}

TEST_ON(CPU_STACKS, without_a_gpu, what_would_be_busy_with_one_is_reported)
{
    const bench *at = open_bench(stack, NULL);
    gpubuf_context *device = at->here.device;
    void *address = NULL;
    ASSERT_OK(gpubuf_buffer_host_pointer(at->grid, GPUBUF_READ_WRITE, &address));
    ASSERT_ERROR(gpubuf_buffer_device_pointer(at->grid, device, GPUBUF_READ_WRITE, &address),
                 GPUBUF_ERROR_CHECK, "on a GPU a second one is GPUBUF_ERROR_BUSY");
    ASSERT_OK(gpubuf_buffer_device_pointer(at->grid, device, GPUBUF_READ, &address));
    ASSERT_ERROR(gpubuf_buffer_free_device(at->grid, device, 0, 1, NULL), GPUBUF_ERROR_CHECK,
                 "\"grid\" has an address out");
    ASSERT_OK(gpubuf_buffer_unfix(at->grid, device));
    ASSERT_OK(gpubuf_buffer_unfix(at->grid, at->here.host));

    gpubuf_action *action = open_action(device, gpubuf_reads(at->grid));
    ASSERT_ERROR(gpubuf_buffer_free_device(at->grid, device, 0, 1, NULL), GPUBUF_ERROR_CHECK,
                 "is in an open action");
    ASSERT_OK(gpubuf_register_action(action));
    action = open_action(at->here.host, gpubuf_reads(at->grid));
    ASSERT_OK(gpubuf_buffer_free_device(at->grid, device, 0, 1, NULL));
    ASSERT_OK(gpubuf_register_action(action));
    close_bench(at, 3);
}
