/* A block of gpubuf_malloc is reused, or given back, only behind the work of all its users. */
#include "tests/support/fixture.h"
#include "tests/support/support.h"

#include <sched.h>

#define KEEPER test_plugin("strategy-keeper.so")

/* A block with a write pending that no ticket covers yet. */
static void *new_busy_block(gpubuf_context *context)
{
    void *block = new_block(context, BYTES);
    REQUIRE_OK(gpubuf_context_synchronize(context));
    kernel_fill(context, block, 1, WORDS);
    return block;
}

/* Frees a busy block and gives a live one above it, so that it merges with nothing. */
static void *free_walled_in(gpubuf_context *context, void **block)
{
    *block = new_busy_block(context);
    void *wall = new_block(context, BYTES);
    REQUIRE_OK(gpubuf_free(context, *block));
    return wall;
}

TEST_ON(GPU_STACKS, fences, a_free_elsewhere_follows_both_streams)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    for (size_t writer = 0; writer < 2; writer++) {
        void *block = new_block(here.on[0], BYTES);
        kernel_fill(here.on[writer], block, 1, WORDS);
        ASSERT_OK(gpubuf_free(here.on[1], block));
        ASSERT_OK(gpubuf_trim(here.runtime));
        require_nothing_pending();
    }
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, fences, a_named_user_that_records_at_once_is_followed)
{
    const fixture here = open_fixture_with_streams(stack, SETTINGS("gpubuf.device_limit=2M"));
    gpubuf_context *user =
        new_borrower(&here, gpubuf_context_stream(here.on[1]), GPUBUF_CONTEXT_RECORD_AT_ONCE);
    void *block = new_block(here.on[0], BYTES);
    kernel_fill(user, block, 1, WORDS);
    ASSERT_OK(gpubuf_free_after(here.on[0], block, &user, 1));
    reuse_block(here.on[0], block);
    ASSERT_OK(gpubuf_context_release(user));
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, fences, a_stream_that_records_at_once_passes_on_what_it_followed)
{
    const fixture here = open_fixture_with_streams(stack, SETTINGS("gpubuf.device_limit=2M"));
    gpubuf_context *brief =
        new_borrower(&here, gpubuf_context_stream(here.on[1]), GPUBUF_CONTEXT_RECORD_AT_ONCE);
    void *block = NULL;
    void *wall = free_walled_in(here.on[0], &block);
    cr_assert_eq(new_block(brief, BYTES), block);
    ASSERT_OK(gpubuf_free(here.on[2], block));
    reuse_block(here.on[2], block);
    ASSERT_OK(gpubuf_free(here.on[0], wall));
    ASSERT_OK(gpubuf_context_release(brief));
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, fences, a_block_that_could_not_be_awaited_keeps_its_fence)
{
    standin_or_skip();
    const fixture here = open_fixture_with_streams(stack, SETTINGS("gpubuf.device_limit=2M"));
    void *block = NULL;
    void *wall = free_walled_in(here.on[0], &block);
    void *refused = NULL;
    standin()->fail_named_call("cuStreamWaitEvent", 1);
    ASSERT_STATUS(gpubuf_malloc(here.on[1], BYTES, &refused), GPUBUF_ERROR_DRIVER);
    reuse_block(here.on[1], block);
    ASSERT_OK(gpubuf_free(here.on[0], wall));
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, fences, both_sides_of_a_move_wait_on_their_own_streams)
{
    const fixture here = open_fixture_with_streams(stack, SETTINGS("gpubuf.device_limit=2M"));
    gpubuf_context *moved = NULL;
    ASSERT_OK(gpubuf_context_move(here.on[0], &moved));
    void *block = new_busy_block(moved);
    ASSERT_OK(gpubuf_free(moved, block));
    cr_assert_eq(new_block(here.on[0], BYTES), block);
    kernel_fill(here.on[0], block, 2, WORDS);
    ASSERT_OK(gpubuf_free(here.on[0], block));
    reuse_block(moved, block);
    ASSERT_OK(gpubuf_context_release(moved));
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, fences, free_many_follows_the_stream)
{
    const fixture here = open_fixture(stack, NULL);
    void *blocks[] = {new_busy_block(here.device)};
    ASSERT_OK(gpubuf_free_many(here.device, blocks, COUNT_OF(blocks)));
    ASSERT_OK(gpubuf_trim(here.runtime));
    require_nothing_pending();
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, fences, a_free_elsewhere_follows_the_per_thread_stream)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_context *maker = new_borrower(&here, PER_THREAD_STREAM, 0);
    ASSERT_OK(gpubuf_free(here.device, new_busy_block(maker)));
    ASSERT_OK(gpubuf_trim(here.runtime));
    require_nothing_pending();
    ASSERT_OK(gpubuf_context_release(maker));
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, fences, a_free_follows_a_maker_that_ended_without_an_event)
{
    standin_or_skip();
    const fixture here = open_fixture(stack, SETTINGS("gpubuf.device_limit=2M"));
    gpubuf_context *maker = new_context(here.runtime, 0);
    void *block = new_busy_block(maker);
    standin()->fail_named_call("cuEventRecord", 1);
    ASSERT_OK(gpubuf_context_release(maker));
    cr_assert_not_null(standin()->failed_call());
    ASSERT_OK(gpubuf_free(here.device, block));
    reuse_block(here.device, block);
    close_fixture(&here);
}

TEST_ON(DEFAULT_STACK, fences, scratch_of_a_released_borrower_is_freed_behind_its_stream)
{
    const fixture here = open_fixture(stack, SETTINGS("gpubuf.device_limit=2M"));
    gpubuf_stream stream = new_stream(here.device);
    gpubuf_context *borrower = new_borrower(&here, stream, 0);
    void *block = new_busy_block(borrower);
    ASSERT_OK(gpubuf_context_set_scratch(borrower, GPUBUF_SCRATCH_REDUCTION, block));
    ASSERT_OK(gpubuf_context_set_owns_scratch(borrower, GPUBUF_SCRATCH_REDUCTION, true));
    ASSERT_OK(gpubuf_context_release(borrower));
    reuse_block(here.device, block);
    destroy_stream(stream);
    close_fixture(&here);
}

TEST_ON(GPU_STACKS, fences, scratch_is_freed_behind_the_special_stream)
{
    standin_or_skip();
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_stream special = NULL;
    void *scratch = NULL;
    ASSERT_OK(gpubuf_context_special_stream(here.on[0], &special));
    ASSERT_OK(gpubuf_context_scratch(here.on[0], GPUBUF_SCRATCH_REDUCTION, &scratch));
    const standin_range written = {.address = scratch, .bytes = BYTES, .mode = STANDIN_WRITE};
    cr_assert_eq(standin()->launch(special, NULL, NULL, 0, &written, 1), 0);
    ASSERT_OK(gpubuf_context_reset(here.on[0]));
    ASSERT_OK(gpubuf_trim(here.runtime));
    require_nothing_pending();
    close_fixture(&here);
}

static void *close_runtime(void *runtime)
{
    REQUIRE_OK(gpubuf_close(runtime));
    return NULL;
}

/* cuMemFree happens to wait by itself, so only the order of the calls shows the fence. */
TEST_ON(GPU_STACKS, fences, one_left_at_close_is_freed_behind_its_work)
{
    standin_or_skip();
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_stream stream = gpubuf_context_stream(here.on[0]);
    (void)new_busy_block(here.on[0]);
    stall(here.on[0]);
    release_fixture_contexts(&here);
    standin()->reset_counters();
    const pthread_t closer = start_thread(close_runtime, here.runtime);
    while (standin()->host_waits() == 0) {
        sched_yield();
    }
    cr_assert_eq(standin()->calls("cuMemFree"), 0);
    cr_assert_eq(standin()->release(stream), 0);
    join_thread(closer);
    require_driver_holds_nothing();
}

TEST(fences, a_strategy_that_keeps_fences_gets_them_and_the_core_waits_for_any_other)
{
    standin_or_skip();
    const char *const strategies[] = {"gpubuf.strategy=pinned",
                                      text_of("gpubuf.strategy=%s", KEEPER)};
    const test_stack pinned = stack_named("pinned");
    skip_unless(stack_can_run(&pinned), "needs the CUDA plugins");
    for (size_t i = 0; i < COUNT_OF(strategies); i++) {
        const fixture here = open_fixture_with_streams(&pinned, SETTINGS(strategies[i]));
        void *block = new_busy_block(here.on[0]);
        standin()->reset_counters();
        ASSERT_OK(gpubuf_free(here.on[0], block));
        cr_assert_eq(standin()->calls("cuEventSynchronize"), 1);
        close_fixture(&here);
    }
}

TEST_ON(DEFAULT_STACK, fences, a_slab_keeps_the_fences_that_it_came_with)
{
    const fixture here = open_fixture_with_streams(
        stack, SETTINGS("pool.vmm=false", text_of("pool.upstream=%s", KEEPER)));
    void *block = new_block(here.on[0], BYTES);
    kernel_fill(here.on[0], block, 1, WORDS);
    require_block_holds(here.on[0], block, 1, WORDS);
    cr_assert_eq(counter(here.runtime, "stream_waits"), 1);
    ASSERT_OK(gpubuf_free(here.on[0], block));
    close_fixture(&here);
}
