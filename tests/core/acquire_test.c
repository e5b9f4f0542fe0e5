/* Addresses that end by themselves, in the sequences that ND4J's callers make. */
#include "tests/support/actor.h"
#include "tests/support/failing_malloc.h"
#include "tests/support/fixture.h"
#include "tests/support/support.h"

static uint32_t *acquire(gpubuf_buffer *buffer, gpubuf_context *context, gpubuf_mode mode)
{
    void *address = NULL;
    REQUIRE_OK(gpubuf_buffer_acquire(buffer, context, mode, &address));
    return address;
}

static bool free_device(gpubuf_buffer *buffer, gpubuf_context *context)
{
    bool freed = false;
    REQUIRE_OK(gpubuf_buffer_free_device(buffer, context, 0, GPUBUF_TO_END, &freed));
    return freed;
}

static void take_host_then_device_then_free(const fixture *here)
{
    gpubuf_buffer *buffer = new_words(here->runtime, WORDS);
    for (uint32_t round = 1; round <= 3; round++) {
        kernel_fill(here->host, acquire(buffer, here->host, GPUBUF_READ_WRITE), round, WORDS);
        uint32_t *on_device = acquire(buffer, here->device, GPUBUF_READ_WRITE);
        require_block_holds(here->device, on_device, round, WORDS);
        kernel_fill(here->device, on_device, round + 10, WORDS);
        if (round != 2) {
            cr_assert_eq(free_device(buffer, here->device), stack_is_mirrored(here->stack));
        }
        require_block_holds(here->host, acquire(buffer, here->host, GPUBUF_READ), round + 10,
                            WORDS);
    }
    REQUIRE_MOVED(here, 3 * (size_t)BYTES, 3 * (size_t)BYTES);
    ASSERT_STATUS(gpubuf_buffer_unfix(buffer, here->host), GPUBUF_ERROR_INVALID);
    ASSERT_OK(gpubuf_buffer_release(buffer));
}

TEST_FLOWS_ON(ALL_STACKS, acquire, host_pointer_then_device_pointer_then_free_the_device_side)
{
    const fixture here = open_fixture(stack, NULL);
    take_host_then_device_then_free(&here);
    close_fixture(&here);
}

TEST_ON(ALL_STACKS, acquire, works_under_a_flow_that_predates_it)
{
    const fixture here =
        open_fixture(stack, SETTINGS(text_of("gpubuf.flow=%s", test_plugin("flow-old.so"))));
    take_host_then_device_then_free(&here);
    close_fixture(&here);
}

TEST_ON(ALL_STACKS, acquire, so_does_it_on_a_whole_old_flow_which_is_named_when_it_cannot_be_polled)
{
    setenv("ASYNC_FLOW_PATH", in_build("core/.libs/gpubuf/flow-async.so"), 1);
    const fixture here =
        open_fixture(stack, SETTINGS(text_of("gpubuf.flow=%s", test_plugin("flow-old-whole.so"))));
    take_host_then_device_then_free(&here);
    ASSERT_OK(gpubuf_make_room(here.device, BYTES));
    bool ready = false;
    ASSERT_ERROR(gpubuf_is_ready(here.host, NULL, 0, &ready), GPUBUF_ERROR_UNSUPPORTED,
                 "flow 'old_whole'");
    close_fixture(&here);
}

TEST_FLOWS_ON(ALL_STACKS, acquire, work_that_is_queued_until_it_ends_counts)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_buffer *buffer = new_filled(here.on[0], 1);
    gpubuf_buffer *copy = new_filled(here.on[1], 0);
    uint32_t *address = acquire(buffer, here.on[0], GPUBUF_WRITE);
    action_touch(here.on[0], gpubuf_reads(buffer));
    ASSERT_OK(gpubuf_wait_till_finished(buffer));
    kernel_fill(here.on[0], address, 2, WORDS);
    action_copy(here.on[1], copy, buffer);
    require_buffer_holds(copy, 2);

    /* A write elsewhere follows the reads through an address, and so does a release. */
    void *seen = new_block(here.on[2], BYTES);
    kernel_copy(here.on[2], seen, acquire(buffer, here.on[2], GPUBUF_READ), WORDS);
    action_fill(here.on[3], buffer, 3);
    require_block_holds(here.on[2], seen, 2, WORDS);
    kernel_copy(here.on[2], seen, acquire(buffer, here.on[2], GPUBUF_READ), WORDS);
    ASSERT_OK(gpubuf_buffer_release(buffer));
    check_and_release(new_filled(here.on[0], 4), 4);
    require_block_holds(here.on[2], seen, 3, WORDS);
    ASSERT_OK(gpubuf_free(here.on[2], seen));
    CLOSE_FIXTURE(&here, copy);
}

TEST_ON(MIRRORED_STACKS, acquire, moves_only_what_is_stale_however_often_it_is_repeated)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_filled(here.host, 1);
    const uint32_t *address = acquire(buffer, here.device, GPUBUF_READ);
    require_buffer_holds(buffer, 1);
    REQUIRE_MOVED(&here, BYTES, 0);
    malloc_fail_nth(0); /* starts the counting */
    for (int i = 0; i < 1000; i++) {
        cr_assert_eq(acquire(buffer, here.device, i % 2 ? GPUBUF_READ : GPUBUF_READ_WRITE),
                     address);
    }
    cr_assert_lt(malloc_held().bytes, 4 * KIB);
    require_buffer_holds(buffer, 1);
    require_buffer_holds(buffer, 1);   /* a fix would download again */
    action_fill(here.host, buffer, 2); /* and upload this */
    REQUIRE_MOVED(&here, BYTES, BYTES);
    CLOSE_FIXTURE(&here, buffer);
}

TEST_ON(MIRRORED_STACKS, acquire, is_never_spilled_until_it_ends_and_the_error_says_so)
{
    const fixture here = open_fixture(stack, SETTINGS("device_limit=8MiB"));
    const size_t words = 6 * MIB / WORD;
    gpubuf_buffer *first = new_words(here.runtime, words);
    gpubuf_buffer *second = new_words(here.runtime, words);
    uint32_t *address = acquire(first, here.device, GPUBUF_WRITE);
    void *refused = NULL;
    ASSERT_ERROR(gpubuf_buffer_acquire(second, here.device, GPUBUF_WRITE, &refused),
                 GPUBUF_ERROR_OUT_OF_MEMORY, "acquired address is never spilled");
    ASSERT_ERROR(gpubuf_malloc(here.device, 6 * MIB, &refused), GPUBUF_ERROR_OUT_OF_MEMORY,
                 "acquired address is never spilled");
    cr_assert_null(refused);
    kernel_fill(here.device, address, 7, words);
    uint32_t word = 0;
    ASSERT_OK(gpubuf_get_data(first, &word, 0, 1, 1));
    acquire(second, here.device, GPUBUF_WRITE);
    REQUIRE_COUNTER(&here, "spills", 1);
    check_and_release(first, 7);
    CLOSE_FIXTURE(&here, second);
}

TEST_FLOWS_ON(ALL_STACKS, acquire, views_end_each_others_only_where_they_overlap)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_filled(here.host, 1);
    gpubuf_buffer *low = new_view(buffer, 0, WORDS / 2);
    gpubuf_buffer *high = new_view(buffer, WORDS / 2, WORDS / 2);
    uint32_t *on_device = acquire(low, here.device, GPUBUF_READ_WRITE);
    uint32_t *on_host = acquire(high, here.host, GPUBUF_READ_WRITE);
    kernel_fill(here.device, on_device, 2, WORDS / 2);
    kernel_fill(here.host, on_host, 2, WORDS / 2);
    require_block_holds(here.device, acquire(buffer, here.device, GPUBUF_READ), 2, WORDS);
    kernel_fill(here.device, on_device, 3, WORDS / 2); /* its own stream has not ended it */
    check_and_release(low, 3);
    CLOSE_FIXTURE(&here, buffer, high);
}

/* It is larger than the device, so each range that is used there gets a window. */
static gpubuf_buffer *new_oversized(const fixture *here)
{
    gpubuf_buffer *buffer = new_words(here->runtime, 3 * MIB / WORD);
    fill_operand(here->host, gpubuf_range(buffer, GPUBUF_WRITE, 0, 4 * (size_t)WORDS), 1);
    return buffer;
}

TEST_FLOWS_ON(MIRRORED_STACKS, acquire, in_a_window_shows_what_its_stream_writes_in_another)
{
    const fixture here = open_fixture(stack, SETTINGS("device_limit=2MiB"));
    for (gpubuf_mode mode = GPUBUF_READ; mode <= GPUBUF_READ_WRITE; mode++) {
        gpubuf_buffer *buffer = new_oversized(&here);
        gpubuf_buffer *view = new_view(buffer, WORDS, WORDS);
        void *seen = new_block(here.device, BYTES);
        const uint32_t *address = acquire(view, here.device, mode);
        fill_operand(here.device, gpubuf_range(buffer, GPUBUF_WRITE, 0, 3 * (size_t)WORDS), 2);
        kernel_copy(here.device, seen, address, WORDS);
        require_block_holds(here.device, seen, 2, WORDS);
        ASSERT_OK(gpubuf_free(here.device, seen));
        check_and_release(view, 2);
        ASSERT_OK(gpubuf_buffer_release(buffer));
    }
    close_fixture(&here);
}

TEST_FLOWS_ON(MIRRORED_STACKS, acquire, again_makes_its_own_window_current_and_not_a_larger_one)
{
    const fixture here = open_fixture(stack, SETTINGS("device_limit=2MiB"));
    gpubuf_buffer *buffer = new_oversized(&here);
    gpubuf_buffer *inner = new_view(buffer, WORDS, WORDS);
    gpubuf_buffer *outer = new_view(buffer, 0, 3 * (size_t)WORDS);
    const uint32_t *address = acquire(inner, here.device, GPUBUF_READ);
    kernel_fill(here.device, acquire(outer, here.device, GPUBUF_WRITE), 2, 3 * (size_t)WORDS);
    cr_assert_eq(acquire(inner, here.device, GPUBUF_READ), address);
    require_block_holds(here.device, address, 2, WORDS);
    void *refused = NULL;
    ASSERT_ERROR(gpubuf_buffer_acquire(inner, here.device, GPUBUF_WRITE, &refused),
                 GPUBUF_ERROR_BUSY, "another window");
    CLOSE_FIXTURE(&here, buffer, inner, outer);
}

TEST_ON(MIRRORED_STACKS, acquire, of_another_view_keeps_the_device_side_from_being_freed)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_filled(here.host, 1);
    gpubuf_buffer *head = new_view(buffer, 0, 1);
    acquire(head, here.device, GPUBUF_READ);
    ASSERT_ERROR(gpubuf_buffer_free_device(buffer, here.device, 1, GPUBUF_TO_END, NULL),
                 GPUBUF_ERROR_BUSY, "acquired");
    cr_assert(free_device(buffer, here.device));
    CLOSE_FIXTURE(&here, buffer, head);
}

TEST_FLOWS_ON(ALL_STACKS, acquire, ends_at_a_resize_a_new_host_side_and_a_write_back)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_words(here.runtime, 2 * (size_t)WORDS);
    kernel_fill(here.device, acquire(buffer, here.device, GPUBUF_WRITE), 1, WORDS);
    ASSERT_OK(gpubuf_buffer_resize(buffer, WORDS));
    require_buffer_holds(buffer, 1);
    uint32_t words[2][WORDS] = {{0}};
    for (uint32_t i = 0; i < 2; i++) {
        ASSERT_OK(gpubuf_buffer_replace_host(buffer, words[i], NULL));
        kernel_fill(here.device, acquire(buffer, here.device, GPUBUF_WRITE), i + 2, WORDS);
    }
    ASSERT_OK(gpubuf_buffer_release(buffer));
    require_block_holds(here.host, words[0], 2, WORDS);
    require_block_holds(here.host, words[1], 3, WORDS);
    close_fixture(&here);
}

TEST_ON(GPU_STACKS, acquire, outlives_its_context)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_words(here.runtime, WORDS);
    gpubuf_stream stream = new_stream(here.device);
    gpubuf_context *borrower = new_borrower(&here, stream, 0);
    kernel_fill(borrower, acquire(buffer, borrower, GPUBUF_WRITE), 5, WORDS);
    ASSERT_OK(gpubuf_context_release(borrower));
    destroy_stream(stream);
    check_and_release(buffer, 5);
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, acquire, refuses_misuse_and_takes_an_empty_buffer)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_filled(here.device, 1);
    gpubuf_buffer *empty = new_view(buffer, 0, 0);
    gpubuf_context *per_thread = new_borrower(&here, PER_THREAD_STREAM, 0);
    void *address = NULL;
    cr_assert_null(acquire(empty, here.device, GPUBUF_READ));
    ASSERT_STATUS(gpubuf_buffer_acquire(NULL, here.host, GPUBUF_READ, &address),
                  GPUBUF_ERROR_INVALID);
    ASSERT_STATUS(gpubuf_buffer_acquire(buffer, NULL, GPUBUF_READ, &address), GPUBUF_ERROR_INVALID);
    ASSERT_STATUS(gpubuf_buffer_acquire(buffer, here.host, GPUBUF_READ, NULL),
                  GPUBUF_ERROR_INVALID);
    ASSERT_ERROR(gpubuf_buffer_acquire(buffer, here.host, GPUBUF_FIX_ONLY, &address),
                 GPUBUF_ERROR_INVALID, "mode");
    ASSERT_STATUS(gpubuf_buffer_acquire(buffer, per_thread, GPUBUF_READ, &address),
                  GPUBUF_ERROR_UNSUPPORTED);
    ASSERT_OK(gpubuf_buffer_fix(buffer, here.host, GPUBUF_READ_WRITE, NULL));
    ASSERT_ERROR(gpubuf_buffer_acquire(buffer, here.device, GPUBUF_WRITE, &address),
                 GPUBUF_ERROR_BUSY, "unfix");
    ASSERT_OK(gpubuf_context_release(per_thread));
    CLOSE_FIXTURE(&here, buffer, empty);
}

/* None touches its address, since the others may end that at any time. */
static void *acquire_both_sides(void *argument)
{
    gpubuf_buffer *buffer = argument;
    gpubuf_context *sides[] = {new_context(gpubuf_buffer_runtime(buffer), GPUBUF_HOST),
                               new_context(gpubuf_buffer_runtime(buffer), 0)};
    for (size_t i = 0; i < 200; i++) {
        acquire(buffer, sides[i % 2], i % 3 ? GPUBUF_READ_WRITE : GPUBUF_READ);
        action_touch(sides[i / 2 % 2], gpubuf_reads(buffer));
    }
    REQUIRE_OK(gpubuf_context_release(sides[0]));
    REQUIRE_OK(gpubuf_context_release(sides[1]));
    return NULL;
}

TEST_ON(DEFAULT_STACK, acquire, by_threads_at_once_is_never_busy)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_filled(here.device, 6);
    run_threads(3, acquire_both_sides, buffer);
    check_and_release(buffer, 6);
    close_fixture(&here);
}

typedef struct {
    gpubuf_context *device;
    gpubuf_buffer *buffer;
} both_sides;

static void acquire_the_device_side(void *argument)
{
    const both_sides *const self = argument;
    acquire(self->buffer, self->device, GPUBUF_WRITE);
}

static void fix_the_host_side(void *argument)
{
    void *address = NULL;
    REQUIRE_OK(
        gpubuf_buffer_host_pointer(((both_sides *)argument)->buffer, GPUBUF_WRITE, &address));
}

TEST_ON(DEFAULT_STACK, acquire, is_ended_by_a_fix_that_was_waiting_behind_it)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    both_sides sides = {here.on[1], new_filled(here.on[0], 1)};
    actor_job *const jobs[] = {acquire_the_device_side, fix_the_host_side};
    actor waiters[COUNT_OF(jobs)];
    gpubuf_action *const in_the_way = open_action(here.on[0], gpubuf_updates(sides.buffer));
    actors_begin_in_turn(waiters, jobs, COUNT_OF(jobs), &sides);
    ASSERT_OK(gpubuf_register_action(in_the_way));
    actors_end(waiters, COUNT_OF(jobs));
    check_and_release(sides.buffer, 1);
    close_fixture(&here);
}
