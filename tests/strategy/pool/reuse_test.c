/* Memory that is freed with work in flight is reused only behind that work. */
#include "tests/support/fixture.h"
#include "tests/support/support.h"

TEST_ON(ALL_STACKS, reuse, a_coalesced_block_keeps_the_fences_of_its_parts)
{
    const size_t third = 4 * MIB;
    /* With room to grow, the pool would not reuse memory that has work pending. */
    const fixture here = open_fixture_with_streams(stack, SETTINGS("gpubuf.device_limit=20MiB"));
    ASSERT_OK(gpubuf_free(here.on[1], new_block(here.on[1], 3 * third)));
    void *before = new_block(here.on[1], third);
    void *middle = new_block(here.on[0], third);
    void *after = new_block(here.on[1], third);

    hold_back(&here, here.on[0]);
    kernel_fill(here.on[0], middle, 0xAA, third / WORD);
    ASSERT_OK(gpubuf_free(here.on[0], middle));
    ASSERT_OK(gpubuf_free(here.on[1], before));
    ASSERT_OK(gpubuf_free(here.on[1], after));
    void *whole = new_block(here.on[2], 3 * third);
    kernel_fill(here.on[2], whole, 0xCC, 3 * third / WORD);
    let_go(&here, here.on[0]);

    cr_assert(!stack->pooled || (uintptr_t)middle - (uintptr_t)whole < 3 * third,
              "the blocks were not reused");
    ASSERT_OK(gpubuf_context_synchronize(here.on[0]));
    require_block_holds(here.on[2], whole, 0xCC, 3 * third / WORD);
    ASSERT_OK(gpubuf_free(here.on[2], whole));
    close_fixture(&here);
}

TEST_ON(GPU_POOL_STACKS, reuse, a_stalled_stream_holds_up_no_other_while_memory_is_ample)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_context *const stalled = here.on[1];
    void *shared = new_block(here.on[0], 8 * MIB);
    stall(stalled);
    kernel_fill(stalled, shared, 1, WORDS);
    ASSERT_OK(gpubuf_free_after(here.on[0], shared, &stalled, 1));
    ASSERT_OK(gpubuf_free(stalled, new_block(stalled, 100 * MIB))); /* too large for its own heap */
    for (size_t bytes = 4 * MIB; bytes <= 128 * MIB; bytes += bytes / 4 / WORD * WORD) {
        for (size_t i = 0; i < STREAMS; i += 2) {
            void *block = new_block(here.on[i], bytes);
            kernel_fill(here.on[i], block, 2, WORDS);
            require_block_holds(here.on[i], block, 2, WORDS);
            ASSERT_OK(gpubuf_free(here.on[i], block));
            ASSERT_OK(gpubuf_context_synchronize(here.on[i]));
        }
    }
    REQUIRE_COUNTER(&here, "stream_waits", 0);
    REQUIRE_COUNTER(&here, "pool_releases", 0);
    resume(stalled);
    close_fixture(&here);
}

TEST_ON(ALL_STACKS, reuse, a_released_view_is_still_read_as_it_was)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_buffer *parent = new_words(here.runtime, (size_t)4 * WORDS);
    gpubuf_buffer *view = new_view(parent, WORDS, WORDS);
    gpubuf_buffer *seen = new_filled(here.on[1], 0);
    action_fill(here.on[0], parent, 1);

    hold_back(&here, here.on[1]);
    action_copy(here.on[1], seen, view);
    ASSERT_OK(gpubuf_buffer_release(view));
    ASSERT_OK(gpubuf_buffer_release(parent));
    gpubuf_buffer *successor = new_words(here.runtime, (size_t)4 * WORDS);
    action_fill(here.on[0], successor, 2);
    let_go(&here, here.on[1]);

    check_and_release(successor, 2);
    check_and_release(seen, 1);
    close_fixture(&here);
}

/* The upload of `ones` queues behind a late write to its device side. */
static gpubuf_buffer *copy_after_a_late_upload(const fixture *here, gpubuf_buffer *ones)
{
    gpubuf_buffer *seen = new_filled(here->on[0], 0);
    delay(here->on[0]);
    action_fill(here->on[0], ones, 0);
    action_fill(here->host, ones, 1);
    delay(here->on[0]);
    action_copy(here->on[0], seen, ones);
    return seen;
}

TEST_ON(ALL_STACKS, reuse, a_pending_upload_survives_the_reuse_of_its_source)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_buffer *ones = new_words(here.runtime, WORDS);
    gpubuf_buffer *seen = copy_after_a_late_upload(&here, ones);
    ASSERT_OK(gpubuf_buffer_release(ones));
    gpubuf_buffer *twos = new_filled(here.host, 2);

    check_and_release(seen, 1);
    check_and_release(twos, 2);
    close_fixture(&here);
}

TEST_ON(ALL_STACKS, reuse, a_pending_upload_survives_a_write_to_its_source)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_buffer *source = new_words(here.runtime, WORDS);
    gpubuf_buffer *seen = copy_after_a_late_upload(&here, source);
    action_fill(here.host, source, 2);

    check_and_release(seen, 1);
    check_and_release(source, 2);
    close_fixture(&here);
}

typedef struct {
    fixture fixture;
    pthread_barrier_t turn;
} two_threads;

static gpubuf_context *borrow(const fixture *here, gpubuf_stream stream)
{
    gpubuf_context *context = NULL;
    REQUIRE_OK(gpubuf_context_borrow(here->runtime, 0, stream, &context));
    REQUIRE_OK(gpubuf_context_make_current(context));
    return context;
}

static void *free_behind_a_stalled_write(void *argument)
{
    two_threads *shared = argument;
    gpubuf_context *context = borrow(&shared->fixture, PER_THREAD_STREAM);
    void *block = new_block(context, 4 * MIB);
    hold_back(&shared->fixture, context);
    kernel_fill(context, block, 1, WORDS);
    REQUIRE_OK(gpubuf_free(context, block));
    pthread_barrier_wait(&shared->turn);
    pthread_barrier_wait(&shared->turn);
    let_go(&shared->fixture, context);
    REQUIRE_OK(gpubuf_context_synchronize(context));
    REQUIRE_OK(gpubuf_context_release(context));
    return NULL;
}

TEST_ON(GPU_STACKS, reuse, per_thread_streams_are_not_taken_for_one)
{
    two_threads shared = {.fixture = open_fixture_with_streams(stack, NULL)};
    pthread_barrier_init(&shared.turn, NULL, 2);
    gpubuf_context *context = borrow(&shared.fixture, PER_THREAD_STREAM);
    const pthread_t first = start_thread(free_behind_a_stalled_write, &shared);

    pthread_barrier_wait(&shared.turn);
    void *block = new_block(context, 4 * MIB);
    kernel_fill(context, block, 2, WORDS);
    pthread_barrier_wait(&shared.turn);
    join_thread(first);

    require_block_holds(context, block, 2, WORDS);
    ASSERT_OK(gpubuf_free(context, block));
    ASSERT_OK(gpubuf_context_release(context));
    pthread_barrier_destroy(&shared.turn);
    close_fixture(&shared.fixture);
}

TEST_ON(GPU_STACKS, reuse, a_destroyed_stream_is_not_confused_with_its_successor)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_buffer *kept = new_words(here.runtime, WORDS);
    gpubuf_buffer *seen = new_words(here.runtime, WORDS);
    gpubuf_stream dead = new_stream(here.on[0]);
    gpubuf_context *first = borrow(&here, dead);
    delay(first);
    action_fill(first, kept, 1);
    gpubuf_buffer *dropped = new_filled(first, 1);
    ASSERT_OK(gpubuf_context_release(first));
    destroy_stream(dead);

    gpubuf_stream successor = new_stream(here.on[0]);
    cr_assert(!standin() || successor == dead, "the handle was not reused");
    gpubuf_context *second = borrow(&here, successor);
    action_copy(second, seen, kept);
    ASSERT_OK(gpubuf_buffer_release(dropped));
    gpubuf_buffer *reused = new_filled(second, 2);
    ASSERT_OK(gpubuf_context_release(second));
    destroy_stream(successor);

    check_and_release(reused, 2);
    check_and_release(seen, 1);
    check_and_release(kept, 1);
    close_fixture(&here);
}

static void write_then_read_elsewhere(const fixture *here, gpubuf_buffer *log, uint32_t round)
{
    gpubuf_buffer *big = new_words(here->runtime, 64 * MIB / WORD);
    gpubuf_operand written = gpubuf_writes(big);
    gpubuf_action *action = NULL;
    ASSERT_OK(gpubuf_prepare_action(here->on[0], &written, 1, &action));
    kernel_fill(here->on[0], written.pointer, round, 1);
    ASSERT_OK(gpubuf_register_action(action));

    gpubuf_operand copied[] = {gpubuf_range(log, GPUBUF_WRITE, round, 1), gpubuf_reads(big)};
    ASSERT_OK(gpubuf_prepare_action(here->on[1], copied, 2, &action));
    kernel_copy(here->on[1], copied[0].pointer, copied[1].pointer, 1);
    ASSERT_OK(gpubuf_register_action(action));
    ASSERT_OK(gpubuf_buffer_release(big));
}

TEST_ON(GPU_POOL_STACKS, reuse, the_host_runs_ahead_of_a_stalled_gpu_within_the_limit)
{
    enum {
        ROUNDS = 100
    };
    const fixture here = open_fixture_with_streams(stack, SETTINGS("gpubuf.device_limit=256MiB"));
    gpubuf_buffer *log = new_words(here.runtime, ROUNDS);
    stall(here.on[0]);
    stall(here.on[1]);
    const uint64_t waits_before = standin() ? standin()->host_waits() : 0;
    for (uint32_t round = 0; round < ROUNDS; round++) {
        write_then_read_elsewhere(&here, log, round);
    }
    cr_assert_eq(counter(here.runtime, "host_waits"), 0);
    cr_assert(!standin() || standin()->host_waits() == waits_before);
    cr_assert_leq(counter(here.runtime, "device_reserved_peak"), 256 * MIB);
    resume(here.on[0]);
    resume(here.on[1]);

    for (uint32_t round = 0; round < ROUNDS; round++) {
        check_and_release(new_view(log, round, 1), round);
    }
    ASSERT_OK(gpubuf_buffer_release(log));
    close_fixture(&here);
}
