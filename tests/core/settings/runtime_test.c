/* A runtime's life, its default device, its counters, and the meter. */
#include "common/compiler.h"
#include "tests/support/support.h"

#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

static gpubuf_runtime *open_on(stack_id id, const char *const *settings)
{
    const test_stack stack = stack_of(id, FLOW_async);
    skip_unless(stack_can_run(&stack), "needs a GPU or the stand-in driver");
    return open_stack(&stack, settings);
}

static const gpubuf_runtime_info *info_of(gpubuf_runtime *runtime)
{
    const gpubuf_runtime_info *info = NULL;
    REQUIRE_OK(gpubuf_describe(runtime, &info));
    return info;
}

static gpubuf_status take(gpubuf_runtime *runtime, int place, size_t bytes, gpubuf_block *out)
{
    gpubuf_fence_set pending = {0};
    const gpubuf_request request = {.bytes = bytes, .place = place};
    return GPUBUF_STRATEGY_CALL(info_of(runtime)->services->strategy, alloc, &request, out,
                                &pending);
}

static void give(gpubuf_runtime *runtime, const gpubuf_block *block)
{
    GPUBUF_STRATEGY_CALL(info_of(runtime)->services->strategy, free, block, 0, NULL, 0);
}

TEST_AT_HOME(meter, each_limit_binds_its_own_side_to_the_byte)
{
    gpubuf_runtime *runtime = open_on(STACK_pinned, SETTINGS("device_limit=3M", "host_limit=1M"));
    gpubuf_block device;
    gpubuf_block host;
    gpubuf_block more;
    ASSERT_OK(take(runtime, 0, 3 * MIB, &device));
    ASSERT_OK(take(runtime, GPUBUF_HOST, MIB, &host));
    ASSERT_ERROR(take(runtime, 0, 1, &more), GPUBUF_ERROR_OUT_OF_MEMORY, "device_limit = 3MiB");
    ASSERT_ERROR(take(runtime, 0, SIZE_MAX, &more), GPUBUF_ERROR_OUT_OF_MEMORY, "device_limit");
    ASSERT_ERROR(take(runtime, GPUBUF_HOST, 1, &more), GPUBUF_ERROR_OUT_OF_MEMORY,
                 "host_limit = 1MiB");
    ASSERT_OK(take(runtime, 0, 0, &more));
    give(runtime, &more);
    give(runtime, &device);
    cr_assert_eq(counter(runtime, "device_reserved"), 0);
    cr_assert_eq(counter(runtime, "device_reserved_peak"), 3 * MIB);
    cr_assert_eq(counter(runtime, "host_reserved"), MIB);
    give(runtime, &host);
    close_without_leaks(runtime);
}

TEST_AT_HOME(meter, ordinary_host_memory_is_counted_and_not_limited)
{
    gpubuf_runtime *runtime = open_on(STACK_host, SETTINGS("host_limit=1K"));
    gpubuf_block block;
    ASSERT_OK(take(runtime, GPUBUF_HOST, MIB, &block));
    give(runtime, &block);
    ASSERT_STATUS(take(runtime, GPUBUF_HOST, SIZE_MAX / 2, &block), GPUBUF_ERROR_OUT_OF_MEMORY);
    cr_assert_eq(counter(runtime, "host_reserved_peak"), MIB);
    cr_assert_eq(counter(runtime, "device_limit"), UINT64_MAX);
    close_without_leaks(runtime);
}

TEST_AT_HOME(meter, lies_beneath_the_pool)
{
    gpubuf_runtime *runtime = open_on(STACK_pool_host, NULL);
    gpubuf_block block;
    ASSERT_OK(take(runtime, 0, 1, &block));
    give(runtime, &block);
    cr_assert_gt(counter(runtime, "device_reserved"), 1);
    ASSERT_OK(gpubuf_trim(runtime));
    cr_assert_eq(counter(runtime, "device_reserved"), 0);
    close_without_leaks(runtime);
}

TEST_AT_HOME(meter, a_percentage_starts_no_device)
{
    const standin_controls *driver = standin_or_skip();
    use_devices(4, true);
    gpubuf_runtime *runtime = open_on(STACK_pinned, SETTINGS("device_limit=25%", "device=2"));
    cr_assert_eq(counter(runtime, "device_reserved"), 0);
    cr_assert_eq(device_counter(runtime, "device_limit", 2), driver->settings().device_bytes / 4);
    cr_assert_eq(counter(runtime, "device_limit"), driver->settings().device_bytes);
    cr_assert_eq(driver->devices_with_contexts(), 0);
    close_without_leaks(runtime);
}

static void *contend(void *runtime)
{
    for (int i = 0; i < 2000; i++) {
        gpubuf_block block;
        if (take(runtime, 0, KIB, &block) == GPUBUF_OK) {
            sched_yield();
            give(runtime, &block);
        }
    }
    return NULL;
}

TEST_AT_HOME(meter, threads_cannot_pass_the_limit_together)
{
    gpubuf_runtime *runtime = open_on(STACK_host, SETTINGS("device_limit=2K"));
    pthread_t threads[6];
    for (size_t i = 0; i < 6; i++) {
        cr_assert_eq(pthread_create(&threads[i], NULL, contend, runtime), 0);
    }
    for (size_t i = 0; i < 6; i++) {
        pthread_join(threads[i], NULL);
    }
    cr_assert_leq(counter(runtime, "device_reserved_peak"), 2 * KIB);
    gpubuf_block all;
    ASSERT_OK(take(runtime, 0, 2 * KIB, &all));
    give(runtime, &all);
    close_without_leaks(runtime);
}

TEST_AT_HOME(meter, waits_for_fences_on_behalf_of_a_simple_strategy)
{
    gpubuf_runtime *runtime =
        open_on(STACK_pinned, SETTINGS("strategy=faulty", "faulty.upstream=pinned"));
    const gpubuf_services *services = info_of(runtime)->services;
    gpubuf_timeline *timeline = NULL;
    gpubuf_block block;
    ASSERT_OK(services->timeline_create(services, 0, &timeline));
    ASSERT_OK(take(runtime, 0, KIB, &block));
    const gpubuf_fence fence = services->timeline_advance(timeline);
    cr_assert_not(services->fence_is_done(fence));
    GPUBUF_STRATEGY_CALL(services->strategy, free, &block, 0, &fence, 1);
    cr_assert(services->fence_is_done(fence));
    services->timeline_retire(timeline);
    close_without_leaks(runtime);
}

TEST_AT_HOME(meter, tells_observers_and_the_log_keeps_a_message_on_one_line)
{
    gpubuf_runtime *runtime = open_on(STACK_host, SETTINGS("flow=faulty-flow", "log_level=debug"));
    gpubuf_block block;
    ASSERT_OK(take(runtime, 0, KIB, &block));
    give(runtime, &block);
    ASSERT_HAS(captured_log(), "4 1024 reserved\\x0aat 0\n4 0 reserved\\x0aat 0\n");
    close_without_leaks(runtime);
}

static int default_device(void)
{
    gpubuf_runtime *runtime = open_on(STACK_pinned, SETTINGS("device=local_rank"));
    const int device = info_of(runtime)->default_device;
    close_without_leaks(runtime);
    return device;
}

TEST_AT_HOME(runtime, the_device_follows_the_launcher)
{
    static const char *const weakest_first[] = {"SLURM_LOCALID",
                                                "FLUX_TASK_LOCAL_ID",
                                                "PMI_LOCAL_RANK",
                                                "PALS_LOCAL_RANKID",
                                                "MV2_COMM_WORLD_LOCAL_RANK",
                                                "MPI_LOCALRANKID",
                                                "OMPI_COMM_WORLD_LOCAL_RANK",
                                                "LOCAL_RANK"};
    static const char *const ranks[] = {"1", "2", "3", "1", "0", "2", "7", "9"};
    static const int devices[] = {1, 2, 3, 1, 0, 2, 3, 1};
    standin_or_skip();
    use_devices(4, true);
    for (size_t i = 0; i < COUNT_OF(weakest_first); i++) {
        unsetenv(weakest_first[i]);
    }
    cr_assert_eq(default_device(), 0);
    ASSERT_HAS(captured_log(), "no launcher has set a local rank");
    for (size_t i = 0; i < COUNT_OF(weakest_first); i++) {
        setenv(weakest_first[i], ranks[i], 1);
        cr_assert_eq(default_device(), devices[i]);
    }
    gpubuf_runtime *runtime = NULL;
    setenv("LOCAL_RANK", "first", 1);
    ASSERT_ERROR(gpubuf_open(NULL, SETTINGS("device=local_rank"), &runtime), GPUBUF_ERROR_CONFIG,
                 "$LOCAL_RANK is 'first'");
    ASSERT_ERROR(gpubuf_open(NULL, SETTINGS("device=4"), &runtime), GPUBUF_ERROR_CONFIG,
                 "no device 4");
}

static void count_reserved(void *user, const char *name, uint64_t value)
{
    *(uint64_t *)user += strcmp(name, "device_reserved") == 0 ? 1 + value : 0;
}

TEST_AT_HOME(runtime, counters_are_summed_or_asked_by_device)
{
    skip_unless(use_devices(2, true), "needs two devices");
    gpubuf_runtime *runtime = open_on(STACK_pinned, NULL);
    gpubuf_block blocks[2];
    uint64_t value = 0;
    ASSERT_OK(take(runtime, 0, KIB, &blocks[0]));
    ASSERT_OK(take(runtime, 1, MIB, &blocks[1]));
    cr_assert_eq(counter(runtime, "device_reserved.1"), MIB);
    cr_assert_eq(counter(runtime, "device_reserved"), MIB + KIB);
    cr_assert_eq(counter(runtime, "device_limit"), UINT64_MAX);
    ASSERT_OK(gpubuf_stat_each(runtime, count_reserved, &value));
    cr_assert_eq(value, 1 + MIB + KIB);
    ASSERT_ERROR(gpubuf_stat(runtime, "device_reserved.99", &value), GPUBUF_ERROR_INVALID,
                 "past the last");
    ASSERT_ERROR(gpubuf_stat(runtime, "device_reservd", &value), GPUBUF_ERROR_INVALID,
                 "did you mean 'device_reserved'?");
    give(runtime, &blocks[0]);
    give(runtime, &blocks[1]);
    close_without_leaks(runtime);
}

TEST_AT_HOME(runtime, a_live_handle_keeps_it_working_and_it_closes_once)
{
    gpubuf_runtime *runtime = open_on(STACK_host, NULL);
    gpubuf_buffer *buffer = NULL;
    ASSERT_OK(gpubuf_buffer_create(runtime, 1, 1, &buffer));
    ASSERT_OK(gpubuf_close(runtime));
    ASSERT_ERROR(gpubuf_close(runtime), GPUBUF_ERROR_INVALID, "already closed");
    ASSERT_OK(gpubuf_set_data(buffer, "x", 0, 1, 1));
    ASSERT_OK(gpubuf_buffer_release(buffer));
    cr_assert_eq(gpubuf_close(NULL), GPUBUF_OK);
    ASSERT_ERROR(gpubuf_open(NULL, NULL, NULL), GPUBUF_ERROR_INVALID, "NULL");
}

/* What a child gets from the runtime. It must be able to open its own either way. */
static int status_in_child(gpubuf_runtime *runtime)
{
    const pid_t child = fork();
    if (child == 0) {
        gpubuf_runtime *own = NULL;
        REQUIRE_OK(gpubuf_open(NULL, SETTINGS("strategy=host"), &own));
        REQUIRE_OK(gpubuf_context_release(new_context(own, GPUBUF_HOST)));
        _exit((int)gpubuf_trim(runtime));
    }
    int status = 0;
    REQUIRE(waitpid(child, &status, 0) == child && WIFEXITED(status), "the child crashed");
    return WEXITSTATUS(status);
}

TEST_AT_HOME(runtime, a_child_adopts_only_one_that_is_unused_and_has_no_device)
{
    gpubuf_runtime *runtime = open_on(STACK_pool_host, NULL);
    cr_assert_eq(status_in_child(runtime), GPUBUF_OK);
    ASSERT_OK(gpubuf_context_release(new_context(runtime, GPUBUF_HOST)));
    cr_assert_eq(status_in_child(runtime), GPUBUF_ERROR_FORKED);
    close_without_leaks(runtime);
    runtime = open_on(STACK_pinned, NULL);
    cr_assert_eq(status_in_child(runtime), GPUBUF_ERROR_FORKED);
    close_without_leaks(runtime);
}

TEST_AT_HOME(runtime, a_long_error_keeps_its_cause)
{
    char path[4000] = "";
    memset(path, '/', sizeof path - 1);
    ASSERT_ERROR(describe_settings(path, NULL), GPUBUF_ERROR_CONFIG, "it is a directory");
    cr_assert_str_eq(gpubuf_status_name(GPUBUF_ERROR_CHECK), "GPUBUF_ERROR_CHECK");
    cr_assert_not_null(gpubuf_status_name((gpubuf_status)-1));
}
