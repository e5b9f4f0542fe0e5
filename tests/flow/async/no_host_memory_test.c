/* What a full heap puts off is done before anything depends on it. */
#include "tests/support/actor.h"
#include "tests/support/failing_malloc.h"
#include "tests/support/fixture.h"
#include "tests/support/support.h"

#include <sched.h>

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

static void ask_if_ready(const setting *here)
{
    const gpubuf_operand operand = gpubuf_reads(here->quarter);
    bool is_ready = true;
    REQUIRE_OK(gpubuf_is_ready(here->fixture.host, &operand, 1, &is_ready));
    REQUIRE(!is_ready, "the host is ready without the write");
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

TEST_ON(DEFAULT_STACK, no_host_memory, a_write_is_published_before_readiness_is_judged)
{
    after_a_full_heap(stack, ask_if_ready);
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

static void register_on_a_full_heap(gpubuf_action *action)
{
    malloc_fail_nth(0);
    malloc_fail_all(true);
    ASSERT_OK(gpubuf_register_action(action));
    malloc_fail_all(false);
    cr_assert_not_null(malloc_failed_call());
}

TEST_ON(DEFAULT_STACK, no_host_memory, an_upload_of_a_late_write_follows_reads_through_an_address)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_buffer *buffer = new_filled(here.host, 1);
    void *seen = new_block(here.on[1], BYTES);
    void *address = NULL;
    ASSERT_OK(gpubuf_buffer_fix(buffer, here.on[1], GPUBUF_READ, &address));
    gpubuf_action *action = begin_fill(here.host, gpubuf_writes(buffer), 2);
    ASSERT_OK(gpubuf_begin_transfer(here.on[1])); /* records an event that misses the copy */
    kernel_copy(here.on[1], seen, address, WORDS);
    register_on_a_full_heap(action);

    gpubuf_operand operand = gpubuf_reads(buffer);
    action = prepare(here.on[0], &operand, 1);
    require_block_holds(here.on[0], operand.pointer, 2, WORDS);
    ASSERT_OK(gpubuf_register_action(action));
    require_block_holds(here.on[1], seen, 1, WORDS);
    ASSERT_OK(gpubuf_free(here.on[1], seen));
    CLOSE_FIXTURE(&here, buffer);
}

TEST_ON(SHARED_STACKS, no_host_memory, a_buffer_that_visited_both_sides_leaves_nothing_behind)
{
    malloc_fail_nth(0);
    size_t held[2];
    for (size_t round = 0; round < COUNT_OF(held); round++) {
        const fixture here = open_fixture(stack, NULL);
        check_and_release(new_filled(here.device, 1), 1);
        close_fixture(&here);
        held[round] = malloc_held().blocks;
    }
    cr_assert_eq(held[1], held[0]);
}

TEST_ON(DEFAULT_STACK, no_host_memory, a_host_side_that_cannot_be_replaced_leaves_nothing_behind)
{
    static uint32_t zeros[WORDS];
    malloc_fail_nth(0);
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_filled(here.host, 1);
    const size_t held = malloc_held().blocks;
    uint64_t failures = 0;
    for (;; failures++) {
        malloc_fail_nth(failures + 1);
        const gpubuf_status status = gpubuf_buffer_replace_host(buffer, zeros, NULL);
        malloc_fail_nth(0);
        if (status == GPUBUF_OK) {
            break;
        }
        cr_assert_eq(malloc_held().blocks, held);
    }
    cr_assert_geq(failures, 2); /* the set of written bytes, then the copy */
    check_and_release(buffer, 0);
    close_fixture(&here);
}

/* Fills the second quarter with twos, in a copy that seems to hold nothing until that is published.
 */
static void write_late(gpubuf_context *context, gpubuf_buffer *buffer)
{
    register_on_a_full_heap(
        begin_fill(context, gpubuf_range(buffer, GPUBUF_WRITE, QUARTER, QUARTER), 2));
}

static void check_late_write_and_release(gpubuf_buffer *buffer)
{
    check_and_release(new_view(buffer, QUARTER, QUARTER), 2);
    ASSERT_OK(gpubuf_buffer_release(buffer));
}

TEST_ON(MIRRORED_STACKS, no_host_memory, a_write_is_published_before_a_resize)
{
    cuda_or_skip();
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_words(here.runtime, WORDS);
    write_late(here.host, buffer);
    ASSERT_OK(gpubuf_buffer_resize(buffer, MIB));
    check_late_write_and_release(buffer);
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, no_host_memory, a_write_is_published_before_a_trim)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_words(here.runtime, WORDS);
    write_late(here.host, buffer);
    ASSERT_OK(gpubuf_trim(here.runtime));
    REQUIRE_COUNTER(&here, "pool_host_used", BYTES);
    check_late_write_and_release(buffer);
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, no_host_memory, a_write_to_a_host_window_is_published_before_a_peek)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_words(here.runtime, 16 * MIB / WORD);
    write_late(here.host, buffer);
    void *address = NULL;
    ASSERT_OK(gpubuf_buffer_peek_host(buffer, &address));
    require_block_holds(here.host, (uint32_t *)address + QUARTER, 2, QUARTER);
    CLOSE_FIXTURE(&here, buffer);
}

TEST_ON(DEFAULT_STACK, no_host_memory, a_write_to_a_window_is_published_before_it_is_merged)
{
    const fixture here = open_fixture(stack, SETTINGS("gpubuf.device_limit=4M"));
    gpubuf_buffer *buffer = new_words(here.runtime, 3 * MIB / WORD);
    gpubuf_buffer *other = new_words(here.runtime, 3 * MIB / WORD);
    /* The two do not fit together, so each gets a window. */
    gpubuf_operand parts[] = {gpubuf_range(buffer, GPUBUF_WRITE, 0, WORDS),
                              gpubuf_range(other, GPUBUF_WRITE, 0, WORDS)};
    gpubuf_action *action = prepare(here.device, parts, COUNT_OF(parts));
    kernel_fill(here.device, parts[0].pointer, 2, WORDS);
    register_on_a_full_heap(action);
    ASSERT_OK(gpubuf_buffer_release(other));
    ASSERT_OK(gpubuf_wait_till_finished(buffer));
    REQUIRE_COUNTER(&here, "device_resident", BYTES);
    action_touch(here.device, gpubuf_reads(buffer));
    REQUIRE_COUNTER(&here, "device_resident", 3 * MIB);
    check_late_write_and_release(buffer);
    close_fixture(&here);
}

/* For one of these counts, the last action moves the hazards to the index. */
TEST_ON(DEFAULT_STACK, no_host_memory, work_that_cannot_be_indexed_is_awaited)
{
    enum {
        MOST_WRITES = 32
    };
    const fixture here = open_fixture_with_streams(stack, NULL);
    for (size_t writes = 1; writes <= MOST_WRITES; writes++) {
        gpubuf_buffer *buffer = new_words(here.runtime, WORDS);
        fill_operand(here.on[2], gpubuf_range(buffer, GPUBUF_WRITE, 0, 1), 1);
        for (size_t i = 1; i < writes; i++) {
            fill_operand(here.on[i % 2], gpubuf_range(buffer, GPUBUF_WRITE, i, 1), 2);
        }
        /* It is apart from the rest, so publishing it needs the heap for every count. */
        register_on_a_full_heap(
            begin_fill(here.on[3], gpubuf_range(buffer, GPUBUF_WRITE, QUARTER, 1), 2));
        check_and_release(new_view(buffer, 0, 1), 1);
        ASSERT_OK(gpubuf_buffer_release(buffer));
    }
    close_fixture(&here);
}

/* Spills all that the context's device holds, unless the heap fails it. */
static void try_to_take_the_device(void *context)
{
    void *all = NULL;
    if (gpubuf_malloc(context, 2 * MIB, &all) == GPUBUF_OK) {
        REQUIRE_OK(gpubuf_free(context, all));
    }
}

/* One spill waits behind another, which has no heap to publish the host's write either. */
TEST_ON(DEFAULT_STACK, no_host_memory, a_write_is_published_before_a_spill_that_had_to_wait)
{
    /* So many pieces are ordered as the whole buffer, which makes the two spills conflict. */
    static const size_t starts[] = {10, 30, 70, 150, 310, 630};
    static uint32_t pageable[WORDS];
    standin_or_skip();
    cr_assert(use_devices(2, true));
    const fixture here = open_fixture_with_streams(stack, SETTINGS("gpubuf.device_limit=2M"));
    gpubuf_context *const stalled = new_context(here.runtime, 1);
    gpubuf_context *const beside_stalled = new_context(here.runtime, 1);
    gpubuf_buffer *buffer = NULL;
    ASSERT_OK(gpubuf_buffer_wrap_host(here.runtime, pageable, WORDS, WORD, &buffer));
    for (size_t i = 0; i < COUNT_OF(starts); i++) {
        fill_operand(here.on[0], gpubuf_range(buffer, GPUBUF_WRITE, starts[i], 3 + i), 1);
    }
    stall(stalled);
    fill_operand(stalled, gpubuf_range(buffer, GPUBUF_WRITE, 100, 1), 1);
    standin()->reset_counters();
    actor spillers[2];
    actor_start(&spillers[0]);
    actor_begin(&spillers[0], try_to_take_the_device, beside_stalled);
    while (standin()->host_waits() == 0) {
        sched_yield();
    }
    actor_start(&spillers[1]);
    actor_begin(&spillers[1], try_to_take_the_device, here.on[1]);
    actors_settle(&spillers[1], 1);

    const size_t late = starts[0] + 1;
    register_on_a_full_heap(begin_fill(here.host, gpubuf_range(buffer, GPUBUF_WRITE, late, 1), 2));
    malloc_fail_thread(spillers[0].thread);
    resume(stalled);
    for (size_t i = 0; i < COUNT_OF(spillers); i++) {
        actor_finish(&spillers[i]);
        actor_stop(&spillers[i]);
    }
    malloc_fail_all(false);
    cr_assert_not_null(malloc_failed_call());
    ASSERT_OK(gpubuf_buffer_release(buffer));
    cr_assert(pageable[late - 1] == 1 && pageable[late] == 2 && pageable[100] == 1);
    ASSERT_OK(gpubuf_context_release(stalled));
    ASSERT_OK(gpubuf_context_release(beside_stalled));
    close_fixture(&here);
}
