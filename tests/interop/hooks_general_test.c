/* The hooks' general calls: tags, streams that last, and private pools. */
#include "tests/support/fixture.h"
#include "tests/support/graphs.h"
#include "tests/support/support.h"

#include <gpubuf/hooks.h>

static gpubuf_runtime *runtime;
static gpubuf_context *framework; /* Stands for the framework's own use of the device. */
static gpubuf_hooks_pool *pool;   /* What allocate() asks of, unless it is NULL. */

static void start(const char *limit)
{
    skip_unless(gpu_is_available(), "needs a GPU or the stand-in driver");
    setenv("GPUBUF_DEVICE_LIMIT", limit, 1);
    ASSERT_OK(gpubuf_hooks_runtime(&runtime));
    framework = new_context(runtime, 0);
    ASSERT_OK(gpubuf_context_make_current(framework));
    delay(framework); /* loads the tests' kernel, which a capture would forbid */
}

static void *allocate(size_t bytes, gpubuf_stream stream, uint32_t flags)
{
    void *block = NULL;
    const gpubuf_hooks_request request = {
        .bytes = bytes, .stream = stream, .flags = flags, .pool = pool};
    ASSERT_OK(gpubuf_hooks_allocate(&request, &block));
    return block;
}

/* Allocates, writes and frees, and gives the address. */
static void *scribble(size_t bytes, gpubuf_stream stream, uint32_t flags)
{
    void *const block = allocate(bytes, stream, flags);
    stream_fill(stream, block, FILLER, min_size(bytes / WORD, WORDS));
    ASSERT_OK(gpubuf_hooks_free(block));
    return block;
}

static void synchronize_device(void)
{
    REQUIRE_DRIVER(cuCtxSynchronize, (void));
}

static void require_all_given_back(void)
{
    ASSERT_OK(gpubuf_hooks_empty_cache());
    cr_assert_eq(counter(runtime, "device_reserved"), 0);
}

TEST(hooks_general, the_runtime_is_the_shared_one)
{
    gpubuf_runtime *shared = NULL;
    start("none");
    ASSERT_OK(gpubuf_open_shared(&shared));
    cr_assert_eq(shared, runtime);
    ASSERT_OK(gpubuf_close(shared));
    scribble(KIB, NULL, 0);
}

TEST(hooks_general, a_missing_gpu_is_an_error_despite_the_fallback)
{
    standin_or_skip();
    (void)use_devices(0, false);
    ASSERT_ERROR(gpubuf_hooks_runtime(&runtime), GPUBUF_ERROR_NO_DEVICE, "need a CUDA GPU");
}

TEST(hooks_general, many_blocks_keep_their_tags)
{
    static void *blocks[3000];
    start("none");
    gpubuf_stream side = new_stream(framework);
    for (size_t round = 0; round < 2; round++) {
        for (size_t i = 0; i < COUNT_OF(blocks); i++) {
            const gpubuf_hooks_request request = {
                .bytes = 1 + i % 700, .stream = i % 100 ? NULL : side, .tag = &blocks[i + round]};
            ASSERT_OK(gpubuf_hooks_allocate(&request, &blocks[i]));
        }
        for (size_t i = 0; i < COUNT_OF(blocks); i++) {
            void *tags[2] = {0};
            ASSERT_OK(gpubuf_hooks_find(blocks[i], &tags[0]));
            ASSERT_OK(gpubuf_hooks_deallocate(blocks[i], &tags[1]));
            cr_assert(tags[0] == &blocks[i + round] && tags[1] == tags[0]);
            ASSERT_STATUS(gpubuf_hooks_find(blocks[i], &tags[0]), GPUBUF_ERROR_INVALID);
        }
    }
    require_all_given_back();
}

TEST(hooks_general, blocks_are_aligned_whatever_else_shares_the_pool)
{
    start("8MiB"); /* under which every context has the same heap */
    const gpubuf_stream streams[] = {NULL, new_stream(framework)};
    for (size_t i = 0; i < 8; i++) {
        ASSERT_OK(gpubuf_hooks_free(allocate(1, streams[i % 2], 0)));
        synchronize_device();
        (void)new_block(framework, (1 + i / 2) * GPUBUF_ALIGNMENT);
        cr_assert_eq((uintptr_t)allocate(KIB, streams[i % 2], 0) % GPUBUF_HOOKS_ALIGNMENT, 0);
    }
}

TEST(hooks_general, a_stream_that_lasts_needs_no_driver_call_once_warm)
{
    const standin_controls *driver = standin_or_skip();
    start("none");
    gpubuf_stream flagged = new_stream(framework);
    gpubuf_stream kept = new_stream(framework);
    ASSERT_OK(gpubuf_hooks_keep_stream(0, kept));
    scribble(MIB, flagged, GPUBUF_HOOKS_STREAM_LASTS);
    scribble(MIB, kept, 0);
    driver->reset_counters();
    for (size_t bytes = 1; bytes <= MIB; bytes *= 2) {
        gpubuf_torch_free(gpubuf_torch_malloc(bytes, 0, flagged), bytes, 0, flagged);
        gpubuf_torch_free(gpubuf_torch_malloc(bytes, 0, kept), bytes, 0, kept);
    }
    cr_assert_eq(driver->calls(NULL), 0);
    ASSERT_STATUS(gpubuf_hooks_keep_stream(0, PER_THREAD_STREAM), GPUBUF_ERROR_INVALID);
    require_all_given_back();
}

TEST(hooks_general, a_loop_on_a_stream_that_may_die_records_no_event)
{
    const standin_controls *driver = standin_or_skip();
    start("none");
    gpubuf_stream side = new_stream(framework);
    for (size_t i = 0; i < 100; i++) {
        if (i == 10) {
            driver->reset_counters();
        }
        scribble((1 + i % 10) * KIB, side, 0);
    }
    cr_assert_eq(driver->calls("cuEventRecord"), 0);
    for (size_t i = 0; i < 1000; i++) {
        scribble(i * KIB + 1, side, 0);
        cr_assert_leq(counter(runtime, "device_in_use"), 6 * MIB);
    }
    cr_assert_lt(driver->calls("cuEventRecord"), 250);
}

TEST(hooks_general, blocks_that_share_an_event_are_reused_behind_all_their_work)
{
    start("8MiB");
    gpubuf_stream side = new_stream(framework);
    void *blocks[3];
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        blocks[i] = allocate(2 * MIB, side, 0);
    }
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        delay_stream(side);
        stream_fill(side, blocks[i], FILLER, WORDS);
        ASSERT_OK(gpubuf_hooks_free(blocks[i]));
    }
    (void)allocate(KIB, side, 0);
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        blocks[i] = allocate(2 * MIB, NULL, 0);
        stream_fill(NULL, blocks[i], 1, 2 * MIB / WORD);
    }
    synchronize_device();
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        require_block_holds(framework, blocks[i], 1, 2 * MIB / WORD);
    }
}

TEST(hooks_general, what_a_stream_keeps_is_freed_for_it_with_no_wait)
{
    start("4MiB");
    gpubuf_stream side = new_stream(framework);
    scribble(4 * MIB, side, 0);
    stall_stream(side);
    scribble(3 * MIB, side, 0);
    scribble(2 * MIB, side, 0);
    cr_assert_gt(pending_work(), 0);
    resume_stream(side);
}

TEST(hooks_general, many_freed_blocks_share_events_even_after_a_shortage)
{
    const standin_controls *driver = standin_or_skip();
    start("4MiB");
    gpubuf_stream side = new_stream(framework);
    scribble(4 * MIB, side, 0);
    scribble(3 * MIB, side, 0); /* for which the stream gets a second context */
    void *blocks[200];
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        blocks[i] = allocate(KIB, side, 0);
    }
    driver->reset_counters();
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        ASSERT_OK(gpubuf_hooks_free(blocks[i]));
    }
    (void)allocate(2 * KIB, side, 0);
    cr_assert_eq(counter(runtime, "blocks_live"), 1);
    cr_assert_leq(driver->calls("cuEventRecord"), 4);
}

TEST(hooks_general, an_unpromised_user_may_die_before_the_free)
{
    start("8MiB");
    gpubuf_stream owners[] = {NULL, new_stream(framework)};
    for (size_t i = 0; i < COUNT_OF(owners); i++) {
        gpubuf_stream doomed = new_stream(framework);
        void *block = allocate(6 * MIB, owners[i], 0);
        synchronize_device();
        ASSERT_OK(gpubuf_hooks_record_stream(block, 0, doomed, 0));
        delay_stream(doomed);
        stream_fill(doomed, block, FILLER, WORDS);
        destroy_stream(doomed);
        ASSERT_OK(gpubuf_hooks_free(block));
        cr_assert_eq(scribble(6 * MIB, owners[i], 0), block);
    }
    require_all_given_back();
}

TEST(hooks_general, a_user_that_is_recorded_again_lets_its_blocks_go_with_no_wait)
{
    start("none");
    gpubuf_stream user = new_stream(framework);
    stall_stream(user);
    for (size_t i = 0; i < 20; i++) {
        void *block = allocate(MIB, NULL, 0);
        ASSERT_OK(gpubuf_hooks_record_stream(block, 0, user, 0));
        cr_assert_eq(counter(runtime, "device_in_use"), MIB);
        stream_fill(user, block, FILLER, WORDS);
        ASSERT_OK(gpubuf_hooks_free(block));
    }
    resume_stream(user);
    require_all_given_back();
}

TEST(hooks_general, a_user_on_another_device_is_waited_for)
{
    skip_unless(use_devices(2, true), "needs two GPUs");
    start("8MiB");
    gpubuf_context *far = new_context(runtime, 1);
    const struct {
        int device;
        uint32_t flags;
    } ways[] = {{1, 0},
                {1, GPUBUF_HOOKS_STREAMS_OUTLIVE_BLOCK},
                {GPUBUF_DEFAULT_DEVICE, GPUBUF_HOOKS_STREAMS_OUTLIVE_BLOCK},
                {GPUBUF_DEFAULT_DEVICE, 0},
                {1, GPUBUF_HOOKS_STREAM_LASTS}};
    void *there = new_block(far, BYTES);
    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        gpubuf_stream user = new_stream(far);
        ASSERT_OK(gpubuf_context_make_current(framework));
        void *block = allocate(6 * MIB, NULL, 0);
        synchronize_device();
        ASSERT_OK(gpubuf_hooks_record_stream(block, ways[i].device, user, ways[i].flags));
        delay_stream(user);
        REQUIRE_DRIVER(cuMemcpyAsync, (void *, void *, size_t, gpubuf_stream), block, there, BYTES,
                       user);
        ASSERT_OK(gpubuf_hooks_free(block));
        cr_assert_eq(scribble(6 * MIB, NULL, 0), block);
        synchronize_device();
    }
}

static void capture_with_a_fork(uint32_t flags)
{
    start("none");
    gpubuf_stream origin = new_stream(framework);
    gpubuf_stream fork = new_stream(framework);
    ASSERT_OK(gpubuf_hooks_pool_create(0, &pool));
    graph_begin(origin);
    stream_follow(fork, origin);
    void *first = scribble(MIB, origin, flags);
    cr_assert_neq(scribble(MIB, fork, flags), first);
    void *shared = allocate(MIB, origin, flags);
    cr_assert_eq(shared, first);
    stream_follow(fork, origin);
    ASSERT_OK(gpubuf_hooks_record_stream(shared, 0, fork, flags));
    stream_fill(fork, shared, FILLER, WORDS);
    ASSERT_OK(gpubuf_hooks_free(shared));
    void *output = allocate(MIB, origin, flags);
    stream_fill(origin, output, 5, WORDS);
    stream_follow(origin, fork);
    executable_graph graph = graph_end(origin);
    ASSERT_OK(gpubuf_hooks_pool_end_capture(pool));

    ASSERT_OK(gpubuf_hooks_empty_cache());
    cr_assert_eq(counter(runtime, "private_pool_used"), MIB);
    graph_launch(graph, fork);
    ASSERT_OK(gpubuf_hooks_pool_release(pool));
    ASSERT_OK(gpubuf_hooks_empty_cache());
    cr_assert_eq(counter(runtime, "device_reserved"), 2 * MIB);
    require_block_holds(framework, output, 5, WORDS);
    ASSERT_OK(gpubuf_hooks_free(output));
    require_all_given_back();
}

TEST(hooks_general, streams_that_last_allocate_in_a_capture)
{
    capture_with_a_fork(GPUBUF_HOOKS_STREAM_LASTS);
}

TEST(hooks_general, streams_that_may_die_allocate_in_a_capture)
{
    capture_with_a_fork(0);
}

TEST(hooks_general, captures_reuse_the_warm_up_and_avoid_a_restored_block)
{
    start("none");
    gpubuf_stream stream = new_stream(framework);
    ASSERT_OK(gpubuf_hooks_keep_stream(0, stream));
    ASSERT_OK(gpubuf_hooks_pool_create(0, &pool));
    void *warm = scribble(2 * MIB, stream, 0);
    const gpubuf_hooks_request request = {.bytes = 2 * MIB, .stream = stream, .pool = pool};
    for (int is_restored = 0; is_restored < 2; is_restored++) {
        synchronize_device();
        if (is_restored) {
            ASSERT_OK(gpubuf_hooks_allocate_at(&request, warm));
            ASSERT_STATUS(gpubuf_hooks_allocate_at(&request, warm), GPUBUF_ERROR_BUSY);
        }
        graph_begin(stream);
        cr_assert_eq(scribble(2 * MIB, stream, 0) == warm, !is_restored);
        ASSERT_OK(gpubuf_hooks_free(is_restored ? warm : NULL));
        graph_destroy(graph_end(stream));
        ASSERT_OK(gpubuf_hooks_pool_end_capture(pool));
    }
    cr_assert_eq(counter(runtime, "private_pool_free"), 4 * MIB);
    ASSERT_OK(gpubuf_hooks_pool_release(pool));
    ASSERT_ERROR(gpubuf_hooks_allocate(&request, &warm), GPUBUF_ERROR_INVALID, "released");
    require_all_given_back();
}

/* Programs use a graph's results where they launch it, and record no stream for them. */
TEST(hooks_general, a_result_that_outlives_its_pool_is_reused_behind_every_stream)
{
    start("8MiB");
    gpubuf_stream origin = new_stream(framework);
    gpubuf_stream launcher = new_stream(framework);
    ASSERT_OK(gpubuf_hooks_pool_create(0, &pool));
    graph_begin(origin);
    void *result = allocate(6 * MIB, origin, GPUBUF_HOOKS_STREAM_LASTS);
    stream_fill(origin, result, 5, WORDS);
    executable_graph graph = graph_end(origin);
    ASSERT_OK(gpubuf_hooks_pool_end_capture(pool));
    graph_launch(graph, launcher);
    ASSERT_OK(gpubuf_hooks_pool_release(pool));
    pool = NULL;
    ASSERT_OK(gpubuf_hooks_empty_cache());

    delay_stream(launcher);
    stream_fill(launcher, result, FILLER, WORDS);
    ASSERT_OK(gpubuf_hooks_free(result));
    void *next = allocate(6 * MIB, origin, 0);
    stream_fill(origin, next, 1, 6 * MIB / WORD);
    synchronize_device();
    require_block_holds(framework, next, 1, 6 * MIB / WORD);
}

static executable_graph capture_as_cupy_does(gpubuf_stream stream, size_t bytes)
{
    graph_begin(stream);
    void *block = gpubuf_cupy_malloc(stream, bytes, 0);
    cr_assert_not_null(block, "%s", gpubuf_last_error());
    stream_fill(stream, block, FILLER, WORDS);
    gpubuf_cupy_free(stream, block, 0);
    return graph_end(stream);
}

TEST(hooks_general, an_unannounced_capture_has_memory_for_as_long_as_its_graph)
{
    start("none");
    gpubuf_stream streams[] = {new_stream(framework), new_stream(framework), PER_THREAD_STREAM};
    ASSERT_OK(gpubuf_hooks_keep_stream(0, streams[1]));
    for (size_t i = 0; i < COUNT_OF(streams); i++) {
        scribble(KIB, streams[i], 0);
        executable_graph graph = capture_as_cupy_does(streams[i], KIB);
        ASSERT_OK(gpubuf_hooks_empty_cache());
        cr_assert_eq(counter(runtime, "device_reserved"), 2 * MIB);
        graph_launch(graph, streams[i]);
        graph_destroy(graph);
        if (standin()) { /* A real driver calls the destructor on another thread, some time later.
                          */
            require_all_given_back();
        } else {
            break;
        }
    }
}

TEST(hooks_general, graphs_that_come_and_go_do_not_fill_the_device)
{
    standin_or_skip();
    start("none");
    gpubuf_stream stream = new_stream(framework);
    for (int i = 0; i < 30; i++) {
        graph_destroy(capture_as_cupy_does(stream, 32 * MIB));
    }
    cr_assert_leq(counter(runtime, "device_reserved_peak"), 256 * MIB);
}

TEST(hooks_general, no_failure_of_a_driver_call_loses_a_capture_or_memory)
{
    const standin_controls *driver = standin_or_skip();
    start("none");
    gpubuf_stream stream = new_stream(framework);
    bool failed = true;
    for (uint64_t nth = 1; failed; nth++) {
        graph_begin(stream);
        driver->fail_call(nth);
        void *block = gpubuf_cupy_malloc(stream, KIB, 0);
        failed = driver->failed_call();
        driver->stop_failing();
        cr_assert(block || failed);
        gpubuf_cupy_free(stream, block, 0);
        graph_destroy(graph_end(stream));
        require_all_given_back();
    }
}
