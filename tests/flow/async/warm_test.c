/* What the common path costs once it is warm, counted in driver calls. */
#include "tests/support/fixture.h"
#include "tests/support/support.h"

enum {
    ROUNDS = 100
};

static void churn(gpubuf_context *context)
{
    static const size_t sizes[] = {1, 300, 70 * KIB, 3 * MIB, 40 * MIB};
    void *blocks[COUNT_OF(sizes)];
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        REQUIRE_OK(gpubuf_malloc(context, sizes[i], &blocks[i]));
    }
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        REQUIRE_OK(gpubuf_free(context, blocks[i * 2 % COUNT_OF(sizes)]));
    }
}

static void use_a_temporary(gpubuf_context *context)
{
    gpubuf_buffer *buffer = new_words(gpubuf_context_runtime(context), WORDS);
    action_touch(context, gpubuf_writes(buffer));
    REQUIRE_OK(gpubuf_buffer_release(buffer));
}

TEST_ON(GPU_POOL_STACKS, warm, allocating_and_freeing_make_no_driver_call)
{
    const standin_controls *driver = standin_or_skip();
    const fixture here = open_fixture(stack, NULL);
    for (int round = -2; round < ROUNDS; round++) {
        if (round == 0) {
            driver->reset_counters();
        }
        churn(here.device);
        churn(here.host);
        use_a_temporary(here.device);
    }
    cr_assert_eq(driver->calls(NULL), 0);
    close_fixture(&here);
}

TEST_ON(GPU_STACKS, warm, an_action_on_current_operands_makes_no_driver_call)
{
    const standin_controls *driver = standin_or_skip();
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *x = new_numbered(&here, WORDS);
    gpubuf_buffer *y = new_numbered(&here, WORDS);
    gpubuf_buffer *z = new_words(here.runtime, WORDS);
    gpubuf_operand whole[] = {gpubuf_reads(x), gpubuf_updates(y), gpubuf_writes(z)};
    gpubuf_operand parts[] = {gpubuf_tile(x, GPUBUF_READ_WRITE, 1, 3, 5, 7),
                              gpubuf_range(z, GPUBUF_READ, 9, 99)};
    for (int round = -2; round < ROUNDS; round++) {
        if (round == 0) {
            driver->reset_counters();
        }
        REQUIRE_OK(gpubuf_register_action(prepare(here.device, whole, COUNT_OF(whole))));
        REQUIRE_OK(gpubuf_register_action(prepare(here.device, parts, COUNT_OF(parts))));
    }
    cr_assert_eq(driver->calls(NULL), 0);
    CLOSE_FIXTURE(&here, x, y, z);
}

TEST_ON(GPU_STACKS, warm, a_dependency_across_streams_is_one_record_and_one_wait)
{
    const standin_controls *driver = standin_or_skip();
    const fixture here = open_fixture(stack, NULL);
    gpubuf_context *contexts[] = {here.device, new_context(here.runtime, 0)};
    gpubuf_buffer *buffer = new_words(here.runtime, WORDS);
    for (int round = 0; round < ROUNDS; round++) {
        action_fill(contexts[round % 2], buffer, 0);
    }
    driver->reset_counters();
    const uint64_t records = counter(here.runtime, "events_recorded");
    const uint64_t waits = counter(here.runtime, "stream_waits");
    for (uint32_t round = 0; round < ROUNDS; round++) {
        action_fill(contexts[round % 2], buffer, round);
    }
    cr_assert_eq(driver->calls("cuEventRecord"), ROUNDS);
    cr_assert_eq(driver->calls("cuStreamWaitEvent"), ROUNDS);
    cr_assert_eq(driver->calls("cuEventCreate"), 0);
    cr_assert_eq(driver->host_waits(), 0);
    REQUIRE_COUNTER(&here, "events_recorded", records + ROUNDS);
    REQUIRE_COUNTER(&here, "stream_waits", waits + ROUNDS);
    REQUIRE_COUNTER(&here, "host_waits", 0);

    for (int round = 0; round < 2 + ROUNDS; round++) {
        if (round == 2) {
            driver->reset_counters();
        }
        action_touch(contexts[round % 2], gpubuf_reads(buffer));
    }
    cr_assert_eq(driver->calls("cuStreamWaitEvent"), 0, "readers do not wait for each other");
    require_buffer_holds(buffer, ROUNDS - 1);
    ASSERT_OK(gpubuf_context_release(contexts[1]));
    CLOSE_FIXTURE(&here, buffer);
}
