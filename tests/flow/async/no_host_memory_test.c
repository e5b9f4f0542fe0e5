/* What a full heap puts off is done before anything depends on it. */
#include "tests/support/failing_malloc.h"
#include "tests/support/fixture.h"
#include "tests/support/support.h"

enum {
    QUARTER = WORDS / 4
};

/* A buffer of ones, current on both sides, whose second quarter the device is filling with twos. */
typedef struct {
    fixture fixture;
    gpubuf_buffer *buffer, *quarter;
} setting;

typedef void step(const setting *here);

static void write_by_action(const setting *here)
{
    gpubuf_action *action = begin_fill(here->fixture.on[0], gpubuf_writes(here->quarter), 2);
    malloc_fail_all(true);
    REQUIRE_OK(gpubuf_register_action(action));
}

static void write_by_address(const setting *here)
{
    void *address = NULL;
    REQUIRE_OK(gpubuf_buffer_fix(here->quarter, here->fixture.on[0], GPUBUF_READ_WRITE, &address));
    kernel_fill(here->fixture.on[0], address, 2, QUARTER);
    malloc_fail_all(true);
    REQUIRE_OK(gpubuf_buffer_unfix(here->quarter, here->fixture.on[0]));
}

/* Runs `next` after each way to write, when the write ended with no heap to publish it. */
static void after_a_full_heap(const test_stack *stack, step *next)
{
    step *const writers[] = {write_by_action, write_by_address};
    setting here = {.fixture =
                        open_fixture_with_streams(stack, SETTINGS("gpubuf.device_limit=2M"))};
    for (size_t i = 0; i < COUNT_OF(writers); i++) {
        here.buffer = new_filled(here.fixture.host, 1);
        here.quarter = new_view(here.buffer, QUARTER, QUARTER);
        action_touch(here.fixture.on[0], gpubuf_reads(here.buffer));
        malloc_fail_nth(0);
        writers[i](&here);
        malloc_fail_all(false);
        cr_assert_not_null(malloc_failed_call());
        next(&here);
        ASSERT_OK(gpubuf_buffer_release(here.quarter));
        ASSERT_OK(gpubuf_buffer_release(here.buffer));
    }
    close_fixture(&here.fixture);
}

static void read_back(const setting *here)
{
    require_buffer_holds(here->quarter, 2);
}

static void read_on_a_ready_host(const setting *here)
{
    gpubuf_operand operand = gpubuf_reads(here->quarter);
    gpubuf_action *action = NULL;
    REQUIRE_OK(gpubuf_prepare_action(here->fixture.host, &operand, 1, &action));
    require_block_holds(here->fixture.host, operand.pointer, 2, QUARTER);
    REQUIRE_OK(gpubuf_register_action(action));
}

static void discard(const setting *here)
{
    const uint64_t before = counter(here->fixture.runtime, "bytes_to_host");
    REQUIRE_OK(gpubuf_buffer_discard(here->buffer));
    REQUIRE_OK(gpubuf_synchronize_to_host(here->buffer));
    REQUIRE(counter(here->fixture.runtime, "bytes_to_host") == before, "discarded bytes moved");
}

static void replace_host(const setting *here)
{
    static uint32_t zeros[WORDS];
    REQUIRE_OK(gpubuf_buffer_replace_host(here->buffer, zeros, NULL));
    require_buffer_holds(here->buffer, 0);
}

static void free_device(const setting *here)
{
    REQUIRE_OK(
        gpubuf_buffer_free_device(here->buffer, here->fixture.on[0], 0, GPUBUF_TO_END, NULL));
    read_back(here);
}

static void spill(const setting *here)
{
    void *all = NULL;
    REQUIRE_OK(gpubuf_malloc(here->fixture.on[0], 2 * MIB, &all));
    REQUIRE_OK(gpubuf_free(here->fixture.on[0], all));
    read_back(here);
}

TEST_ON(DEFAULT_STACK, no_host_memory, a_write_is_published_before_a_read)
{
    after_a_full_heap(stack, read_on_a_ready_host);
}

TEST_ON(DEFAULT_STACK, no_host_memory, a_write_is_published_before_a_discard)
{
    after_a_full_heap(stack, discard);
}

TEST_ON(DEFAULT_STACK, no_host_memory, an_unfixed_address_does_not_keep_the_host_side)
{
    after_a_full_heap(stack, replace_host);
}

TEST_ON(DEFAULT_STACK, no_host_memory, an_unfixed_address_does_not_keep_the_device_side)
{
    after_a_full_heap(stack, free_device);
}

TEST_ON(DEFAULT_STACK, no_host_memory, a_write_is_published_before_a_spill)
{
    after_a_full_heap(stack, spill);
}

TEST_ON(DEFAULT_STACK, no_host_memory, work_that_cannot_be_listed_is_awaited)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_buffer *buffer = new_words(here.runtime, WORDS);
    gpubuf_action *action = begin_fill(here.on[0], gpubuf_writes(buffer), 1);
    malloc_fail_nth(1);
    ASSERT_OK(gpubuf_register_action(action));
    cr_assert_str_eq(malloc_failed_call(), "realloc");
    check_and_release(buffer, 1);
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, no_host_memory, a_fence_that_cannot_be_kept_is_awaited)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    void *block = new_block(here.on[0], BYTES);
    kernel_fill(here.on[0], block, 1, WORDS);
    malloc_fail_nth(1);
    ASSERT_OK(gpubuf_free(here.on[1], block));
    cr_assert_str_eq(malloc_failed_call(), "realloc");
    require_nothing_pending();
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, no_host_memory, a_copy_with_stale_bytes_leaves_nothing_behind)
{
    malloc_fail_nth(0);
    const fixture here = open_fixture_with_streams(stack, NULL);
    size_t held[2];
    for (size_t round = 0; round < COUNT_OF(held); round++) {
        gpubuf_buffer *buffer = new_words(here.runtime, WORDS);
        action_touch(here.host, gpubuf_range(buffer, GPUBUF_WRITE, 0, 1));
        ASSERT_OK(gpubuf_buffer_release(buffer));
        held[round] = malloc_held().blocks;
    }
    cr_assert_leq(held[1], held[0] + 1); /* the released handle is kept for a while */
    close_fixture(&here);
}
