/* libgpubuf-hooks, called as PyTorch and CuPy call it. The stand-in aborts on a race, and on any
   use of a destroyed stream. */
#include "tests/interop/catch.h"
#include "tests/support/support.h"

#include <gpubuf/hooks.h>

#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define PER_THREAD ((gpubuf_stream)2)
#define BLOCK (6 * MIB) /* Two do not fit under the limit, so the second reuses the first. */

enum {
    WORDS = 1024
};

static gpubuf_runtime *runtime;
static gpubuf_context *framework; /* Stands for the framework's own use of the device. */

static const standin_controls *start(void)
{
    const standin_controls *driver = standin_or_skip();
    setenv("GPUBUF_DEVICE_LIMIT", "8MiB", 1);
    ASSERT_OK(gpubuf_hooks_runtime(&runtime));
    framework = new_context(runtime, 0);
    ASSERT_OK(gpubuf_context_make_current(framework));
    return driver;
}

static void fill(void *block, uint32_t value, gpubuf_stream stream)
{
    const int result = DRIVER_CALL(cuMemsetD32Async, (void *, unsigned, size_t, gpubuf_stream),
                                   block, value, WORDS, stream);
    REQUIRE(result == 0, "the memset gave %d", result);
}

static void *filled_block(uint32_t value, gpubuf_stream stream)
{
    void *block = gpubuf_torch_malloc(BLOCK, 0, stream);
    fill(block, value, stream);
    return block;
}

/* Takes the same memory on `stream`, and requires that no earlier write lands after its own. */
static void reuse_safely(const void *earlier, gpubuf_stream stream)
{
    void *block = filled_block(0xC, stream);
    cr_assert_eq(block, earlier);
    cr_assert_eq(DRIVER_CALL(cuCtxSynchronize, (void)), 0);
    require_block_holds(framework, block, 0xC, WORDS);
    gpubuf_torch_free(block, BLOCK, 0, stream);
}

TEST(hooks, the_default_stream_needs_no_driver_call_once_warm)
{
    const standin_controls *driver = start();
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
    const standin_controls *driver = start();
    gpubuf_stream side = new_stream(framework);
    gpubuf_torch_free(filled_block(1, side), BLOCK, 0, side);
    driver->reset_counters();
    for (int i = 0; i < 100; i++) {
        gpubuf_torch_free(filled_block(i, side), BLOCK, 0, side);
    }
    cr_assert_eq(driver->host_waits(), 0);
}

TEST(hooks, another_stream_reuses_memory_behind_its_work)
{
    start();
    gpubuf_stream streams[] = {NULL, new_stream(framework), new_stream(framework), PER_THREAD};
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
    gpubuf_stream streams[] = {NULL, new_stream(framework), new_stream(framework), PER_THREAD};
    for (size_t owner = 0; owner < 4; owner++) {
        for (size_t user = 0; user < 4; user++) {
            void *block = gpubuf_torch_malloc(BLOCK, 0, streams[owner]);
            cr_assert_eq(DRIVER_CALL(cuStreamSynchronize, (gpubuf_stream), streams[owner]), 0);
            gpubuf_torch_record_stream(block, streams[user]);
            fill(block, 0xA, streams[user]); /* After the call, as PyTorch allows. */
            gpubuf_torch_free(block, BLOCK, 0, streams[owner]);
            reuse_safely(block, streams[owner]);
        }
    }
}

TEST(hooks, a_recorded_stream_costs_the_host_no_wait)
{
    const standin_controls *driver = start();
    gpubuf_stream side = new_stream(framework);
    void *block = gpubuf_torch_malloc(BLOCK, 0, NULL);
    driver->reset_counters();
    gpubuf_torch_record_stream(block, side);
    fill(block, 0xA, side);
    gpubuf_torch_free(block, BLOCK, 0, NULL);
    destroy_stream(side);
    cr_assert_eq(filled_block(0xC, NULL), block);
    cr_assert_eq(driver->host_waits(), 0);
    cr_assert_eq(DRIVER_CALL(cuCtxSynchronize, (void)), 0);
    require_block_holds(framework, block, 0xC, WORDS);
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

TEST(hooks, a_reused_handle_is_another_stream)
{
    start();
    gpubuf_stream doomed = new_stream(framework);
    void *block = filled_block(0xA, doomed);
    gpubuf_torch_free(block, BLOCK, 0, doomed);
    destroy_stream(doomed);
    gpubuf_stream heir = new_stream(framework);
    cr_assert_eq(heir, doomed);
    reuse_safely(block, heir);
}

TEST(hooks, a_recorded_stream_may_die_once_the_block_is_freed)
{
    start();
    gpubuf_stream owner = new_stream(framework);
    for (int also_per_thread = 0; also_per_thread < 2; also_per_thread++) {
        gpubuf_stream doomed = new_stream(framework);
        void *block = gpubuf_torch_malloc(BLOCK, 0, owner);
        gpubuf_torch_record_stream(block, doomed);
        gpubuf_torch_record_stream(block, also_per_thread ? PER_THREAD : doomed);
        fill(block, 0xA, doomed);
        gpubuf_torch_free(block, BLOCK, 0, owner);
        destroy_stream(doomed);
        if (also_per_thread) {
            gpubuf_torch_empty_cache();
            cr_assert_eq(counter(runtime, "device_reserved"), 0);
        } else {
            reuse_safely(block, owner);
        }
    }
}

/* Allocates, lets the test's thread take a turn, and then writes. */
static void *use_own_stream(void *turns)
{
    REQUIRE_OK(gpubuf_context_make_current(framework));
    void *block = gpubuf_torch_malloc(BLOCK, 0, PER_THREAD);
    pthread_barrier_wait(turns);
    pthread_barrier_wait(turns);
    fill(block, 0xA, PER_THREAD);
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
        gpubuf_torch_free(gpubuf_torch_malloc(KIB, 0, PER_THREAD), KIB, 0, PER_THREAD);
        pthread_barrier_wait(&turns);
        pthread_join(other, &block);
        if (recorded) {
            gpubuf_torch_record_stream(block, side);
        }
        gpubuf_torch_free(block, BLOCK, 0, PER_THREAD);
        reuse_safely(block, PER_THREAD);
        gpubuf_torch_empty_cache();
    }
    pthread_barrier_destroy(&turns);
}

TEST(hooks, cupy_orders_on_the_stream_in_its_parameter)
{
    start();
    gpubuf_stream side = new_stream(framework);
    void *block = gpubuf_cupy_malloc(side, BLOCK, 0);
    fill(block, 0xA, side);
    gpubuf_cupy_free(side, block, 0);
    reuse_safely(block, NULL);
}

TEST(hooks, empty_cache_gives_back_parked_memory_too)
{
    const standin_controls *driver = start();
    gpubuf_stream doomed = new_stream(framework);
    gpubuf_torch_free(filled_block(0xA, doomed), BLOCK, 0, doomed);
    destroy_stream(doomed);
    cr_assert_geq(driver->resources().device_bytes, BLOCK);
    gpubuf_torch_empty_cache();
    cr_assert_eq(driver->resources().device_bytes, 0);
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

TEST(hooks, no_failure_of_a_driver_call_loses_memory)
{
    const standin_controls *driver = start();
    bool failed = true;
    for (uint64_t nth = 1; failed; nth++) {
        gpubuf_stream streams[] = {new_stream(framework), NULL, new_stream(framework)};
        driver->fail_call(nth);
        for (size_t i = 0; i < 3; i++) {
            void *block = NULL;
            if (gpubuf_hooks_malloc(BLOCK, 0, streams[i], &block) != GPUBUF_OK) {
                cr_assert(driver->failed_call() && !block);
            }
            gpubuf_torch_record_stream(block, streams[(i + 1) % 3]);
            ASSERT_OK(gpubuf_hooks_free(block));
        }
        failed = driver->failed_call();
        driver->fail_call(0);
        cr_assert(failed || nth > 10);
        destroy_stream(streams[0]);
        destroy_stream(streams[2]);
        gpubuf_torch_empty_cache();
        cr_assert_eq(driver->resources().device_bytes, 0, "after failing call %d", (int)nth);
    }
}

TEST(hooks, a_capturing_stream_is_refused_and_its_capture_survives)
{
    start();
    gpubuf_stream side = new_stream(framework);
    void *before = gpubuf_torch_malloc(KIB, 0, side);
    void *graph = NULL;
    cr_assert_eq(DRIVER_CALL(cuStreamBeginCapture, (gpubuf_stream, int), side, 0), 0);
    cr_assert(strstr(thrown_by_torch_malloc(KIB, 0, side), "capturing"));
    gpubuf_torch_free(before, KIB, 0, side);
    cr_assert_eq(DRIVER_CALL(cuStreamEndCapture, (gpubuf_stream, void **), side, &graph), 0);
}

TEST(hooks, each_device_has_its_own_memory)
{
    standin_or_skip();
    cr_assert(use_devices(2, true));
    start();
    void *first = gpubuf_torch_malloc(BLOCK, 0, NULL);
    void *second = gpubuf_torch_malloc(BLOCK, 1, NULL);
    cr_assert_neq(first, second);
    cr_assert_geq(device_counter(runtime, "device_reserved_peak", 1), BLOCK);
    cr_assert_str_not_empty(thrown_by_torch_malloc(KIB, 2, NULL));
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
