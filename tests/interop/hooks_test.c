/* libgpubuf-hooks, called as PyTorch and CuPy call it. A missing wait gives wrong bytes on a GPU.
   The stand-in also aborts on a race, and on any use of a destroyed stream. */
#include "tests/interop/capture.h"
#include "tests/interop/catch.h"
#include "tests/support/actor.h"
#include "tests/support/support.h"

#include <gpubuf/hooks.h>

#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define BLOCK (6 * MIB) /* Two do not fit under the limit, so the second reuses the first. */

enum {
    WORDS = 1024
};

static gpubuf_runtime *runtime;
static gpubuf_context *framework; /* Stands for the framework's own use of the device. */

static void start_with_limit(const char *limit)
{
    skip_unless(gpu_is_available(), "needs a GPU or the stand-in driver");
    setenv("GPUBUF_DEVICE_LIMIT", limit, 1);
    ASSERT_OK(gpubuf_hooks_runtime(&runtime));
    framework = new_context(runtime, 0);
    ASSERT_OK(gpubuf_context_make_current(framework));
}

static void start(void)
{
    start_with_limit("8MiB");
}

static void start_with_ample_memory(void)
{
    start_with_limit("100%");
}

static void synchronize(gpubuf_stream stream)
{
    cr_assert_eq(DRIVER_CALL(cuStreamSynchronize, (gpubuf_stream), stream), 0);
}

static void synchronize_device(void)
{
    cr_assert_eq(DRIVER_CALL(cuCtxSynchronize, (void)), 0);
}

/* The write runs late. */
static void fill(void *block, uint32_t value, gpubuf_stream stream)
{
    stream_fill(stream, block, value, WORDS);
}

static void *filled_block(uint32_t value, gpubuf_stream stream)
{
    void *block = gpubuf_torch_malloc(BLOCK, 0, stream);
    delay_stream(stream); /* so that it would run after the next owner's, were that not ordered */
    fill(block, value, stream);
    return block;
}

static void require_all_given_back(void)
{
    gpubuf_torch_empty_cache();
    cr_assert_eq(counter(runtime, "device_reserved"), 0);
}

/* Takes the same memory on `stream`, and requires that no earlier write lands after its own. */
static void reuse_safely(const void *earlier, gpubuf_stream stream)
{
    void *block = gpubuf_torch_malloc(BLOCK, 0, stream);
    fill(block, 0xC, stream);
    cr_assert_eq(block, earlier);
    synchronize_device();
    require_block_holds(framework, block, 0xC, WORDS);
    gpubuf_torch_free(block, BLOCK, 0, stream);
}

TEST(hooks, the_default_stream_needs_no_driver_call_once_warm)
{
    const standin_controls *driver = standin_or_skip();
    start();
    gpubuf_torch_free(gpubuf_torch_malloc(MIB, 0, NULL), MIB, 0, NULL);
    driver->reset_counters();
    for (int i = 0; i < 100; i++) {
        gpubuf_torch_free(gpubuf_torch_malloc(MIB, 0, NULL), MIB, 0, NULL);
        gpubuf_cupy_free(NULL, gpubuf_cupy_malloc(NULL, MIB, 0), 0);
    }
    cr_assert_eq(driver->calls(NULL), 0);
}

TEST(hooks, a_side_stream_reuses_its_memory_without_waiting)
{
    start();
    gpubuf_stream side = new_stream(framework);
    gpubuf_torch_free(filled_block(1, side), BLOCK, 0, side);
    stall_stream(side);
    for (uint32_t i = 0; i < 100; i++) {
        void *block = gpubuf_torch_malloc(BLOCK, 0, side);
        fill(block, i, side);
        gpubuf_torch_free(block, BLOCK, 0, side);
    }
    cr_assert_gt(pending_work(), 0);
    resume_stream(side);
}

TEST(hooks, another_stream_reuses_memory_behind_its_work)
{
    start();
    gpubuf_stream streams[] = {NULL, new_stream(framework), new_stream(framework),
                               PER_THREAD_STREAM};
    for (size_t from = 0; from < 4; from++) {
        for (size_t to = 0; to < 4; to++) {
            void *block = filled_block(0xA, streams[from]);
            gpubuf_torch_free(block, BLOCK, 0, streams[from]);
            reuse_safely(block, streams[to]);
        }
    }
}

TEST(hooks, a_recorded_stream_is_waited_for)
{
    start();
    gpubuf_stream streams[] = {NULL, new_stream(framework), new_stream(framework),
                               PER_THREAD_STREAM};
    for (size_t owner = 0; owner < 4; owner++) {
        for (size_t user = 0; user < 4; user++) {
            void *block = gpubuf_torch_malloc(BLOCK, 0, streams[owner]);
            synchronize(streams[owner]);
            gpubuf_torch_record_stream(block, streams[user]);
            delay_stream(streams[user]);
            fill(block, 0xA, streams[user]); /* After the call, as PyTorch allows. */
            gpubuf_torch_free(block, BLOCK, 0, streams[owner]);
            reuse_safely(block, streams[owner]);
        }
    }
}

TEST(hooks, a_recorded_stream_costs_the_host_no_wait)
{
    start();
    gpubuf_stream side = new_stream(framework);
    void *block = gpubuf_torch_malloc(BLOCK, 0, NULL);
    gpubuf_torch_record_stream(block, side);
    stall_stream(side);
    fill(block, 0xA, side);
    gpubuf_torch_free(block, BLOCK, 0, NULL);
    cr_assert_eq(gpubuf_torch_malloc(BLOCK, 0, NULL), block);
    fill(block, 0xC, NULL);
    resume_stream(side);
    synchronize_device();
    require_block_holds(framework, block, 0xC, WORDS);
}

TEST(hooks, with_ample_memory_no_stream_waits_for_anothers_work)
{
    start_with_ample_memory();
    gpubuf_stream streams[] = {NULL, new_stream(framework), new_stream(framework)};
    for (size_t owner = 0; owner < 3; owner++) {
        gpubuf_stream stalled = streams[(owner + 1) % 3];
        void *block = gpubuf_torch_malloc(BLOCK, 0, streams[owner]);
        gpubuf_torch_record_stream(block, stalled);
        stall_stream(stalled);
        fill(block, 0xA, stalled);
        gpubuf_torch_free(block, BLOCK, 0, streams[owner]);
        for (size_t next = 0; next < 3; next++) {
            if (streams[next] != stalled) {
                gpubuf_torch_free(filled_block(0xB, streams[next]), BLOCK, 0, streams[next]);
                synchronize(streams[next]);
            }
        }
        resume_stream(stalled);
        synchronize_device();
    }
}

TEST(hooks, a_stream_may_die_before_its_block)
{
    start();
    gpubuf_stream doomed = new_stream(framework);
    void *block = filled_block(0xA, doomed);
    destroy_stream(doomed);
    gpubuf_torch_free(block, BLOCK, 0, doomed);
    reuse_safely(block, NULL);
}

static gpubuf_stream new_stream_with_handle(gpubuf_stream destroyed)
{
    gpubuf_stream stream = new_stream(framework);
    skip_unless(stream == destroyed, "the driver did not reuse the handle");
    return stream;
}

TEST(hooks, a_reused_handle_is_another_stream)
{
    start();
    gpubuf_stream doomed = new_stream(framework);
    void *block = filled_block(0xA, doomed);
    gpubuf_torch_free(block, BLOCK, 0, doomed);
    destroy_stream(doomed);
    reuse_safely(block, new_stream_with_handle(doomed));
}

TEST(hooks, a_block_may_be_freed_after_its_streams_handle_is_reused)
{
    start();
    gpubuf_stream doomed = new_stream(framework);
    void *block = filled_block(0xA, doomed);
    destroy_stream(doomed);
    gpubuf_stream successor = new_stream_with_handle(doomed);
    gpubuf_torch_record_stream(block, successor);
    gpubuf_torch_free(block, BLOCK, 0, doomed);
    reuse_safely(block, successor);
}

TEST(hooks, a_reused_handle_waits_for_nothing_while_memory_is_ample)
{
    start_with_ample_memory();
    gpubuf_stream stalled = new_stream(framework);
    gpubuf_stream doomed = new_stream(framework);
    void *block = filled_block(0xA, doomed);
    gpubuf_torch_free(block, BLOCK, 0, doomed);
    destroy_stream(doomed);
    gpubuf_stream successor = new_stream_with_handle(doomed);
    stall_stream(stalled);
    cr_assert_neq(filled_block(0xB, successor), block);
    synchronize(successor);
    resume_stream(stalled);
}

TEST(hooks, streams_that_come_and_go_do_not_fill_the_device)
{
    start_with_ample_memory();
    gpubuf_stream stream = new_stream(framework);
    for (int i = 0; i < 100; i++) {
        gpubuf_torch_free(gpubuf_torch_malloc(32 * MIB, 0, stream), 32 * MIB, 0, stream);
        destroy_stream(stream);
        stream = new_stream_with_handle(stream);
    }
    cr_assert_leq(counter(runtime, "device_reserved_peak"), 256 * MIB);
    require_all_given_back();
}

TEST(hooks, a_recorded_stream_may_die_once_the_block_is_freed)
{
    start();
    gpubuf_stream owner = new_stream(framework);
    for (int also_per_thread = 0; also_per_thread < 2; also_per_thread++) {
        gpubuf_stream doomed = new_stream(framework);
        void *block = gpubuf_torch_malloc(BLOCK, 0, owner);
        gpubuf_torch_record_stream(block, doomed);
        gpubuf_torch_record_stream(block, also_per_thread ? PER_THREAD_STREAM : doomed);
        delay_stream(doomed);
        fill(block, 0xA, doomed);
        gpubuf_torch_free(block, BLOCK, 0, owner);
        destroy_stream(doomed);
        if (also_per_thread) {
            require_all_given_back();
        } else {
            reuse_safely(block, owner);
        }
    }
}

/* Allocates, lets the test's thread take a turn, and then writes. */
static void *use_own_stream(void *turns)
{
    REQUIRE_OK(gpubuf_context_make_current(framework));
    void *block = gpubuf_torch_malloc(BLOCK, 0, PER_THREAD_STREAM);
    pthread_barrier_wait(turns);
    pthread_barrier_wait(turns);
    delay_stream(PER_THREAD_STREAM);
    fill(block, 0xA, PER_THREAD_STREAM);
    return block;
}

TEST(hooks, the_per_thread_handle_is_another_stream_in_each_thread)
{
    start();
    gpubuf_stream side = new_stream(framework);
    pthread_barrier_t turns;
    pthread_barrier_init(&turns, NULL, 2);
    for (int recorded = 0; recorded < 2; recorded++) {
        pthread_t other;
        void *block = NULL;
        cr_assert_eq(pthread_create(&other, NULL, use_own_stream, &turns), 0);
        pthread_barrier_wait(&turns);
        gpubuf_torch_free(gpubuf_torch_malloc(KIB, 0, PER_THREAD_STREAM), KIB, 0,
                          PER_THREAD_STREAM);
        pthread_barrier_wait(&turns);
        pthread_join(other, &block);
        if (recorded) {
            gpubuf_torch_record_stream(block, side);
        }
        gpubuf_torch_free(block, BLOCK, 0, PER_THREAD_STREAM);
        reuse_safely(block, PER_THREAD_STREAM);
        gpubuf_torch_empty_cache();
    }
    pthread_barrier_destroy(&turns);
}

static void *allocate_on_own_stream(void *unused)
{
    (void)unused;
    REQUIRE_OK(gpubuf_context_make_current(framework));
    return filled_block(0xA, PER_THREAD_STREAM);
}

static void *free_block(void *block)
{
    REQUIRE_OK(gpubuf_hooks_free(block));
    return NULL;
}

static void *use_own_stream_briefly(void *unused)
{
    free_block(allocate_on_own_stream(unused));
    REQUIRE(DRIVER_CALL(cuStreamSynchronize, (gpubuf_stream), PER_THREAD_STREAM) == 0, "no wait");
    return NULL;
}

static void *on_new_thread(void *(*function)(void *), void *argument)
{
    pthread_t thread;
    void *result = NULL;
    cr_assert_eq(pthread_create(&thread, NULL, function, argument), 0);
    pthread_join(thread, &result);
    return result;
}

TEST(hooks, a_thread_that_frees_its_own_blocks_leaves_none_behind)
{
    start_with_ample_memory();
    for (int i = 0; i < 20; i++) {
        on_new_thread(use_own_stream_briefly, NULL);
        cr_assert_eq(counter(runtime, "pool_device_used"), 0);
    }
    cr_assert_leq(counter(runtime, "device_reserved_peak"), 4 * BLOCK);
}

TEST(hooks, a_later_thread_is_not_taken_for_one_that_has_ended)
{
    start();
    void *block = on_new_thread(allocate_on_own_stream, NULL);
    on_new_thread(free_block, block);
    reuse_safely(block, NULL);
}

TEST(hooks, cupy_orders_on_the_stream_in_its_parameter)
{
    start();
    gpubuf_stream side = new_stream(framework);
    void *block = gpubuf_cupy_malloc(side, BLOCK, 0);
    delay_stream(side);
    fill(block, 0xA, side);
    gpubuf_cupy_free(side, block, 0);
    reuse_safely(block, NULL);
}

TEST(hooks, empty_cache_gives_back_held_back_memory_too)
{
    start();
    gpubuf_stream doomed = new_stream(framework);
    gpubuf_torch_free(filled_block(0xA, doomed), BLOCK, 0, doomed);
    destroy_stream(doomed);
    cr_assert_geq(counter(runtime, "device_reserved"), BLOCK);
    require_all_given_back();
    require_nothing_pending();
}

static void hold_back(size_t bytes)
{
    gpubuf_stream doomed = new_stream(framework);
    void *block = gpubuf_torch_malloc(bytes, 0, doomed);
    fill(block, 0xA, doomed);
    destroy_stream(doomed);
    gpubuf_torch_free(block, bytes, 0, doomed);
    cr_assert_geq(counter(runtime, "pool_device_used"), bytes);
}

TEST(hooks, trimming_any_runtime_gives_back_what_is_held_back)
{
    start();
    gpubuf_runtime *another = NULL;
    ASSERT_OK(gpubuf_open(NULL, NULL, &another));
    gpubuf_runtime *const trimmed[] = {runtime, another};
    for (size_t i = 0; i < 2; i++) {
        hold_back(BLOCK);
        ASSERT_OK(gpubuf_trim(trimmed[i]));
        cr_assert_eq(counter(runtime, "device_reserved"), 0);
    }
    ASSERT_OK(gpubuf_close(another));
}

static void use_as_block_and_as_buffer(gpubuf_runtime *of, size_t bytes)
{
    gpubuf_context *context = new_context(of, 0);
    void *block = NULL;
    hold_back(bytes);
    ASSERT_OK(gpubuf_malloc(context, bytes, &block));
    ASSERT_OK(gpubuf_free(context, block));

    hold_back(bytes);
    gpubuf_buffer *buffer = new_words(of, bytes / sizeof(uint32_t));
    action_touch(context, gpubuf_writes(buffer));
    ASSERT_OK(gpubuf_buffer_release(buffer));
    ASSERT_OK(gpubuf_context_release(context));
}

TEST(hooks, what_is_held_back_serves_the_runtimes_other_users)
{
    start();
    use_as_block_and_as_buffer(runtime, BLOCK);
}

TEST(hooks, what_is_held_back_serves_another_runtime)
{
    const standin_controls *driver = standin_or_skip();
    start_with_ample_memory();
    driver->take_memory(0, driver->settings().device_bytes - 256 * MIB);
    gpubuf_runtime *another = NULL;
    ASSERT_OK(gpubuf_open(NULL, NULL, &another));
    use_as_block_and_as_buffer(another, 200 * MIB);
    ASSERT_OK(gpubuf_close(another));
}

static void *allocate_on_the_default_stream(void *unused)
{
    (void)unused;
    return gpubuf_torch_malloc(BLOCK, 0, NULL);
}

TEST(hooks, a_thread_that_waits_for_the_device_holds_up_no_other)
{
    const standin_controls *driver = standin_or_skip(); /* to see that it has begun to wait */
    start();
    gpubuf_stream side = new_stream(framework);
    void *small = gpubuf_torch_malloc(KIB, 0, NULL);
    void *block = filled_block(0xA, side);
    gpubuf_torch_free(block, BLOCK, 0, side);
    stall_stream(side);
    driver->reset_counters();
    pthread_t waiter;
    cr_assert_eq(pthread_create(&waiter, NULL, allocate_on_the_default_stream, NULL), 0);
    while (driver->calls("cuMemFree") == 0) {
        usleep(100);
    }
    gpubuf_torch_free(small, KIB, 0, NULL);
    gpubuf_torch_free(gpubuf_torch_malloc(KIB, 0, NULL), KIB, 0, NULL);
    resume_stream(side);
    void *got = NULL;
    pthread_join(waiter, &got);
    cr_assert_not_null(got);
}

TEST(hooks, running_out_throws_for_torch_and_is_survived)
{
    start();
    const char *thrown = thrown_by_torch_malloc(9 * MIB, 0, NULL);
    cr_assert(strstr(thrown, "CUDA out of memory.") && strstr(thrown, "device_limit"), "%s",
              thrown);
    cr_assert_null(gpubuf_cupy_malloc(NULL, 9 * MIB, 0));
    cr_assert_str_empty(thrown_by_torch_malloc(BLOCK, 0, NULL));
}

/* The blocks are written to, so the stand-in aborts if one is reused too early. */
static void allocate_and_free_while_failing(const standin_controls *driver,
                                            const gpubuf_stream streams[3])
{
    for (size_t i = 0; i < 3; i++) {
        void *block = NULL;
        gpubuf_stream user = streams[(i + 1) % 3];
        if (gpubuf_hooks_malloc(BLOCK, 0, streams[i], &block) != GPUBUF_OK) {
            cr_assert(driver->failed_call() && !block);
            continue;
        }
        const standin_range range = {.address = block, .bytes = 4, .mode = STANDIN_WRITE};
        cr_assert_eq(driver->launch(streams[i], NULL, NULL, 0, &range, 1), 0);
        gpubuf_torch_record_stream(block, user);
        ASSERT_OK(gpubuf_hooks_free(block));
    }
}

static void sweep_failures(bool persistent)
{
    const standin_controls *driver = standin_or_skip();
    start();
    driver->set_hardware(&(standin_hardware){.left_over_errors = true});
    bool failed = true;
    for (uint64_t nth = 1; failed; nth++) {
        const gpubuf_stream streams[] = {new_stream(framework), NULL, new_stream(framework)};
        if (persistent) {
            driver->keep_failing(NULL, nth, 0);
        } else {
            driver->fail_call(nth);
        }
        allocate_and_free_while_failing(driver, streams);
        failed = driver->failed_call();
        driver->stop_failing();
        cr_assert(failed || nth > 10);
        /* Events that could not be recorded can be only while their streams are still there. */
        for (size_t i = 0; persistent && i < 3; i++) {
            for (int twice = 0; twice < 2; twice++) {
                gpubuf_torch_free(gpubuf_torch_malloc(KIB, 0, streams[i]), KIB, 0, streams[i]);
            }
        }
        destroy_stream(streams[0]);
        destroy_stream(streams[2]);
        gpubuf_torch_empty_cache();
        cr_assert_eq(driver->resources().device_bytes, 0, "after failing call %d, %s", (int)nth,
                     driver->failed_call());
    }
}

TEST(hooks, no_failure_of_one_driver_call_loses_memory)
{
    sweep_failures(false);
}

TEST(hooks, no_lasting_failure_of_the_driver_loses_memory)
{
    sweep_failures(true);
}

TEST(hooks, a_capturing_stream_is_refused_and_its_capture_survives)
{
    start();
    gpubuf_stream side = new_stream(framework);
    void *before = gpubuf_torch_malloc(KIB, 0, side);
    begin_raw_capture(side);
    ASSERT_HAS(thrown_by_torch_malloc(KIB, 0, side), "capturing");
    gpubuf_torch_free(before, KIB, 0, side);
    end_raw_capture(side);
    require_all_given_back();
}

TEST(hooks, a_block_may_be_freed_while_any_of_its_streams_captures)
{
    start();
    gpubuf_stream streams[] = {NULL, new_stream(framework), new_stream(framework),
                               new_blocking_stream()};
    for (size_t owner = 0; owner < 4; owner++) {
        for (size_t user = 0; user < 4; user++) {
            for (size_t capturing = 1; capturing < 4; capturing++) {
                void *block = gpubuf_torch_malloc(BLOCK, 0, streams[owner]);
                synchronize(streams[owner]);
                gpubuf_torch_record_stream(block, streams[user]);
                delay_stream(streams[user]);
                fill(block, 0xA, streams[user]);
                begin_raw_capture(streams[capturing]);
                gpubuf_torch_free(block, BLOCK, 0, streams[owner]);
                end_raw_capture(streams[capturing]);
                reuse_safely(block, streams[owner]);
            }
        }
    }
    require_all_given_back();
}

TEST(hooks, a_stream_may_be_recorded_while_it_captures)
{
    start();
    gpubuf_stream side = new_stream(framework);
    void *block = gpubuf_torch_malloc(BLOCK, 0, NULL);
    delay_stream(side);
    fill(block, 0xA, side);
    begin_raw_capture(side);
    gpubuf_torch_record_stream(block, side);
    gpubuf_torch_free(block, BLOCK, 0, NULL);
    end_raw_capture(side);
    reuse_safely(block, NULL);
}

/* Each step needs the memory that the one before left held back, and so a wait for the device. */
static void *run_short_of_memory(void *streams)
{
    REQUIRE_OK(gpubuf_context_make_current(framework));
    for (size_t i = 0; i < 4; i++) {
        gpubuf_stream stream = ((gpubuf_stream *)streams)[i % 2];
        gpubuf_torch_free(filled_block(0xA, stream), BLOCK, 0, stream);
    }
    gpubuf_torch_empty_cache();
    return NULL;
}

TEST(hooks, running_short_spoils_no_capture)
{
    start();
    gpubuf_stream streams[] = {new_stream(framework), new_stream(framework)};
    gpubuf_stream capturing[] = {new_stream(framework), new_blocking_stream()};
    run_short_of_memory(streams); /* loads the tests' kernel, which a capture would forbid */
    for (size_t i = 0; i < 2; i++) {
        pthread_t other;
        begin_raw_capture(capturing[i]);
        run_short_of_memory(streams);
        cr_assert_eq(pthread_create(&other, NULL, run_short_of_memory, streams), 0);
        pthread_join(other, NULL);
        cr_assert_eq(counter(runtime, "device_reserved"), 0);
        end_raw_capture(capturing[i]);
    }
}

/* Of a limit that is large enough for mapped memory, where a small block keeps only its granule. */
#define MORE_THAN_HALF (20 * MIB)

static void allocate_a_block(void *unused)
{
    (void)unused;
    void *block = NULL;
    REQUIRE_OK(gpubuf_hooks_malloc(MORE_THAN_HALF, 0, NULL, &block));
    REQUIRE_OK(gpubuf_hooks_free(block));
}

static void begin_to_allocate(void *other)
{
    actor_begin(other, allocate_a_block, NULL);
    actors_settle(other, 1);
}

TEST(hooks, memory_that_another_thread_is_handing_to_the_pool_is_waited_for)
{
    const standin_controls *driver = standin_or_skip();
    start_with_limit("32MiB");
    gpubuf_stream side = new_stream(framework);
    void *block = NULL;
    ASSERT_OK(gpubuf_hooks_malloc(MORE_THAN_HALF, 0, side, &block));
    ASSERT_OK(gpubuf_hooks_free(block));
    actor other;
    actor_start(&other);
    driver->before_call("cuEventRecord", begin_to_allocate, &other);
    ASSERT_OK(gpubuf_hooks_malloc(KIB, 0, side, &block));
    actor_finish(&other);
    actor_stop(&other);
    ASSERT_OK(gpubuf_hooks_free(block));
}

TEST(hooks, a_full_device_can_still_be_waited_for)
{
    const standin_controls *driver = standin_or_skip();
    start();
    gpubuf_stream side = new_stream(framework);
    void *block = filled_block(0xA, side);
    gpubuf_torch_free(block, BLOCK, 0, side);
    driver->take_memory(0, driver->settings().device_bytes);
    reuse_safely(block, NULL);
}

TEST(hooks, waiting_for_one_device_ignores_the_others)
{
    skip_unless(use_devices(2, true), "needs two GPUs");
    start();
    gpubuf_stream side = new_stream(framework);
    void *block = filled_block(0xA, side);
    gpubuf_torch_free(block, BLOCK, 0, side);
    gpubuf_context *far = new_context(runtime, 1);
    stall(far);
    cr_assert_eq(gpubuf_torch_malloc(BLOCK, 0, NULL), block);
    resume(far);
}

TEST(hooks, a_device_that_is_not_used_gets_no_context)
{
    skip_unless(use_devices(2, true), "needs two GPUs");
    setenv("GPUBUF_DEVICE_LIMIT", "80%", 1);
    const gpubuf_stream streams[] = {NULL, PER_THREAD_STREAM};
    for (size_t i = 0; i < 2; i++) {
        gpubuf_torch_free(gpubuf_torch_malloc(MIB, 1, streams[i]), MIB, 1, streams[i]);
    }
    ASSERT_OK(gpubuf_hooks_runtime(&runtime));
    require_all_given_back();
    cr_assert_gt(counter(runtime, "device_limit"), 0);
    int active = -1;
    cr_assert_eq(DRIVER_CALL(cuDevicePrimaryCtxGetState, (int, unsigned *, int *), 0,
                             &(unsigned){0}, &active),
                 0);
    cr_assert_eq(active, 0);
    cr_assert(!standin() || standin()->devices_with_contexts() == 1U << 1);
}

TEST(hooks, blocks_may_be_freed_after_the_program_resets_the_device)
{
    start();
    gpubuf_stream side = new_stream(framework);
    void *blocks[] = {gpubuf_torch_malloc(KIB, 0, NULL), gpubuf_torch_malloc(KIB, 0, side),
                      gpubuf_torch_malloc(KIB, 0, NULL)};
    gpubuf_torch_record_stream(blocks[2], side);
    cr_assert_eq(DRIVER_CALL(cuDevicePrimaryCtxReset, (int), 0), 0);
    for (size_t i = 0; i < 3; i++) {
        ASSERT_OK(gpubuf_hooks_free(blocks[i]));
    }
    gpubuf_torch_empty_cache();
    cr_assert_eq(counter(runtime, "pool_device_used"), 0);
}

TEST(hooks, each_device_has_its_own_memory)
{
    skip_unless(use_devices(2, true), "needs two GPUs");
    start();
    void *first = gpubuf_torch_malloc(BLOCK, 0, NULL);
    void *second = gpubuf_torch_malloc(BLOCK, 1, NULL);
    cr_assert_neq(first, second);
    cr_assert_geq(device_counter(runtime, "device_reserved_peak", 1), BLOCK);
    cr_assert_str_not_empty(thrown_by_torch_malloc(KIB, gpubuf_device_count(runtime), NULL));
}

TEST(hooks, odd_arguments_do_no_harm)
{
    start();
    int foreign = 0;
    void *block = gpubuf_torch_malloc(KIB, 0, NULL);
    cr_assert_null(gpubuf_torch_malloc(0, 0, NULL));
    gpubuf_torch_free(NULL, 0, 0, NULL);
    gpubuf_torch_record_stream(&foreign, NULL);
    ASSERT_OK(gpubuf_hooks_free(block));
    ASSERT_ERROR(gpubuf_hooks_free(block), GPUBUF_ERROR_INVALID, "not a live block");
    ASSERT_STATUS(gpubuf_hooks_malloc(KIB, GPUBUF_HOST, NULL, &block), GPUBUF_ERROR_INVALID);
    ASSERT_STATUS(gpubuf_hooks_malloc(KIB, 0, NULL, NULL), GPUBUF_ERROR_INVALID);
}

TEST(hooks, host_memory_is_never_passed_off_as_the_gpus)
{
    setenv("GPUBUF_STRATEGY", "host", 1);
    void *block = NULL;
    ASSERT_STATUS(gpubuf_hooks_malloc(KIB, 0, NULL, &block), GPUBUF_ERROR_NO_DEVICE);
}

TEST(hooks, opencl_memory_is_never_passed_off_as_cudas)
{
    const test_stack opencl = stack_of(STACK_opencl, FLOW_async);
    skip_unless(stack_can_run(&opencl), "needs OpenCL");
    setenv("GPUBUF_STRATEGY", "opencl", 1);
    void *block = NULL;
    ASSERT_ERROR(gpubuf_hooks_malloc(KIB, 0, NULL, &block), GPUBUF_ERROR_UNSUPPORTED, "opencl");
}

TEST(hooks, a_bad_configuration_is_thrown)
{
    setenv("GPUBUF_DEVICE_LIMIT", "lots", 1);
    cr_assert(strstr(thrown_by_torch_malloc(KIB, 0, NULL), "GPUBUF_DEVICE_LIMIT"));
}

TEST(hooks, a_forked_child_is_refused)
{
    start();
    void *block = gpubuf_torch_malloc(KIB, 0, NULL);
    const pid_t child = fork();
    if (child == 0) {
        _exit((int)gpubuf_hooks_free(block));
    }
    int status = 0;
    cr_assert_eq(waitpid(child, &status, 0), child);
    cr_assert_eq(WEXITSTATUS(status), GPUBUF_ERROR_FORKED);
    ASSERT_OK(gpubuf_hooks_free(block));
}
