/* Libraries in one process: the runtime that they share, and room for those that use CUDA alone. */
#include "tests/support/fixture.h"
#include "tests/support/support.h"

#include <sys/wait.h>
#include <unistd.h>

static gpubuf_runtime *open_shared(void)
{
    gpubuf_runtime *runtime = NULL;
    REQUIRE_OK(gpubuf_open_shared(&runtime));
    return runtime;
}

TEST_AT_HOME(shared_runtime, is_counted_and_ends_with_its_last_user)
{
    setenv("GPUBUF_STRATEGY", "host", 1);
    setenv("GPUBUF_DEVICE_LIMIT", "3MiB", 1);
    gpubuf_runtime *first = open_shared();
    setenv("GPUBUF_DEVICE_LIMIT", "5MiB", 1);
    cr_assert_eq(open_shared(), first);
    ASSERT_OK(gpubuf_close(first));
    gpubuf_buffer *buffer = new_words(first, WORDS);
    ASSERT_OK(gpubuf_close(first));
    ASSERT_ERROR(gpubuf_close(first), GPUBUF_ERROR_INVALID, "already closed");

    cr_assert_eq(open_shared(), first, "a live buffer keeps it the shared one");
    ASSERT_OK(gpubuf_buffer_release(buffer));
    cr_assert_eq(counter(first, "device_limit"), 3 * MIB);
    ASSERT_OK(gpubuf_close(first));

    gpubuf_runtime *second = open_shared();
    cr_assert_eq(counter(second, "device_limit"), 5 * MIB);
    ASSERT_OK(gpubuf_close(second));
}

TEST_AT_HOME(shared_runtime, that_fails_to_open_is_tried_again)
{
    gpubuf_runtime *runtime = NULL;
    ASSERT_STATUS(gpubuf_open_shared(NULL), GPUBUF_ERROR_INVALID);
    setenv("GPUBUF_STRATEGY", "hots", 1);
    ASSERT_ERROR(gpubuf_open_shared(&runtime), GPUBUF_ERROR_PLUGIN, "hots");
    cr_assert_null(runtime);
    setenv("GPUBUF_STRATEGY", "host", 1);
    ASSERT_OK(gpubuf_close(open_shared()));
}

TEST_FLOWS_ON(ALL_STACKS, shared_runtime, may_be_the_applications_and_a_librarys_close_leaves_it)
{
    const fixture here = open_fixture(stack, NULL);
    gpubuf_buffer *buffer = new_filled(here.device, 1);
    ASSERT_OK(gpubuf_share(here.runtime));
    ASSERT_OK(gpubuf_share(here.runtime));
    gpubuf_runtime *other = open_stack(stack, NULL);
    ASSERT_ERROR(gpubuf_share(other), GPUBUF_ERROR_BUSY, "already shares");
    ASSERT_OK(gpubuf_close(other));

    gpubuf_runtime *library = open_shared();
    gpubuf_context *context = new_context(library, 0);
    action_fill(context, buffer, 2);
    ASSERT_OK(gpubuf_context_release(context));
    ASSERT_OK(gpubuf_close(library)); /* the check flow would call the buffer a leak */
    check_and_release(buffer, 2);
    close_fixture(&here);
}

static void *open_use_and_close(void *unused)
{
    (void)unused;
    for (int round = 0; round < 50; round++) {
        gpubuf_runtime *runtime = open_shared();
        gpubuf_buffer *buffer = new_words(runtime, WORDS);
        REQUIRE_OK(gpubuf_close(runtime));
        REQUIRE(open_shared() == runtime, "two runtimes are shared at once");
        REQUIRE_OK(gpubuf_close(runtime));
        REQUIRE_OK(gpubuf_buffer_release(buffer));
    }
    return NULL;
}

TEST_AT_HOME(shared_runtime, may_be_opened_while_another_thread_ends_it)
{
    setenv("GPUBUF_STRATEGY", "host", 1);
    run_threads(4, open_use_and_close, NULL);
}

static void *open_and_close_without_leaks(void *unused)
{
    (void)unused;
    for (int round = 0; round < 20000; round++) {
        gpubuf_runtime *runtime = open_shared();
        REQUIRE_OK(gpubuf_buffer_release(new_words(runtime, WORDS)));
        REQUIRE_OK(gpubuf_close(runtime));
    }
    return NULL;
}

TEST_AT_HOME(shared_runtime, takes_no_later_openers_buffer_for_a_leak)
{
    setenv("GPUBUF_STRATEGY", "host", 1);
    setenv("GPUBUF_FLOW", "check", 1);
    gpubuf_runtime *runtime = open_shared();
    gpubuf_buffer *keeper = new_words(runtime, 0); /* no flow knows of an empty one */
    ASSERT_OK(gpubuf_close(runtime));
    run_threads(2, open_and_close_without_leaks, NULL);
    ASSERT_OK(gpubuf_buffer_release(keeper));
}

TEST_AT_HOME(shared_runtime, of_a_forked_child_is_its_own)
{
    setenv("GPUBUF_STRATEGY", "host", 1);
    gpubuf_runtime *parents = open_shared();
    gpubuf_buffer *buffer = new_words(parents, WORDS);
    const pid_t child = fork();
    if (child == 0) {
        gpubuf_runtime *own = open_shared();
        _exit(own == parents || counter(own, "buffers_live") != 0 || open_shared() != own);
    }
    int status = 1;
    cr_assert_eq(waitpid(child, &status, 0), child);
    cr_assert_eq(status, 0);
    ASSERT_OK(gpubuf_buffer_release(buffer));
    ASSERT_OK(gpubuf_close(parents));
}

enum {
    RESIDENTS = 6,
    RESIDENT_BYTES = 8 << 20,
    DEVICE_BYTES = 64 << 20,
};

#define CUDA_MIRRORED_STACKS(each, ...) each(pinned, __VA_ARGS__) GPU_POOL_STACKS(each, __VA_ARGS__)

/* A device of DEVICE_BYTES, three quarters full of buffers that only it has. */
static fixture open_crowded(const test_stack *stack, const char *setting, gpubuf_buffer **residents)
{
    standin_or_skip()->take_memory(0, standin()->settings().device_bytes - DEVICE_BYTES);
    const fixture here = open_fixture(stack, SETTINGS("async.headroom=none", setting));
    for (uint32_t i = 0; i < RESIDENTS; i++) {
        residents[i] = new_words(here.runtime, RESIDENT_BYTES / WORD);
        action_fill(here.device, residents[i], i);
    }
    return here;
}

static void close_crowded(const fixture *here, gpubuf_buffer **residents)
{
    for (uint32_t i = 0; i < RESIDENTS; i++) {
        uint32_t last = RESIDENTS;
        ASSERT_OK(gpubuf_get_data(residents[i], &last, RESIDENT_BYTES / WORD - 1, 1, 1));
        cr_assert_eq(last, i);
        ASSERT_OK(gpubuf_buffer_release(residents[i]));
    }
    standin()->take_memory(0, 0);
    close_fixture(here);
}

static bool driver_can_allocate(const fixture *here, size_t bytes)
{
    unsigned long long address = 0;
    ASSERT_OK(gpubuf_context_make_current(here->device));
    return DRIVER_CALL(cuMemAlloc, (unsigned long long *, size_t), &address, bytes) == 0 &&
           DRIVER_CALL(cuMemFree, (unsigned long long), address) == 0;
}

TEST_ON(CUDA_MIRRORED_STACKS, make_room, spills_no_more_than_it_must_whatever_the_limit)
{
    gpubuf_buffer *residents[RESIDENTS];
    const fixture here = open_crowded(stack, "device_limit=50MiB", residents);
    const uint64_t spills = counter(here.runtime, "spills");
    ASSERT_OK(gpubuf_make_room(here.device, 0));
    ASSERT_OK(gpubuf_make_room(here.device, 14 * MIB));
    REQUIRE_COUNTER(&here, "spills", spills);
    cr_assert(!driver_can_allocate(&here, 32 * MIB));
    ASSERT_OK(gpubuf_make_room(here.device, 32 * MIB));
    cr_assert(driver_can_allocate(&here, 32 * MIB));
    if (strcmp(stack->name, "slabs") != 0) { /* a slab goes only with the last of its buffers */
        REQUIRE_COUNTER(&here, "spills", 2);
    }
    ASSERT_OK(gpubuf_make_room(here.device, DEVICE_BYTES));
    cr_assert(driver_can_allocate(&here, DEVICE_BYTES));
    close_crowded(&here, residents);
}

TEST_ON(DEFAULT_STACK, make_room, takes_idle_memory_first_and_spills_nothing_in_vain)
{
    gpubuf_buffer *residents[RESIDENTS];
    const fixture here = open_crowded(stack, NULL, residents);
    ASSERT_OK(gpubuf_free(here.device, new_block(here.device, 16 * MIB)));
    ASSERT_OK(gpubuf_make_room(here.device, 16 * MIB));
    cr_assert(driver_can_allocate(&here, 16 * MIB));
    void *block = new_block(here.device, 16 * MIB);
    ASSERT_ERROR(gpubuf_make_room(here.device, 50 * MIB), GPUBUF_ERROR_OUT_OF_MEMORY, "50 MiB");
    ASSERT_STATUS(gpubuf_make_room(here.device, SIZE_MAX), GPUBUF_ERROR_OUT_OF_MEMORY);
    REQUIRE_COUNTER(&here, "spills", 0);
    ASSERT_OK(gpubuf_free(here.device, block));
    close_crowded(&here, residents);
}

TEST_ON(DEFAULT_STACK, make_room, leaves_what_is_held_or_fixed)
{
    gpubuf_buffer *residents[RESIDENTS];
    const fixture here = open_crowded(stack, NULL, residents);
    gpubuf_action *action = open_action(here.device, gpubuf_reads(residents[0]));
    ASSERT_OK(gpubuf_buffer_fix(residents[1], here.device, GPUBUF_FIX_ONLY, NULL));
    ASSERT_ERROR(gpubuf_make_room(here.device, 50 * MIB), GPUBUF_ERROR_OUT_OF_MEMORY, "fixed");
    ASSERT_OK(gpubuf_make_room(here.device, 48 * MIB));
    REQUIRE_COUNTER(&here, "device_resident", 2 * (size_t)RESIDENT_BYTES);
    ASSERT_OK(gpubuf_register_action(action));
    close_crowded(&here, residents);
}

TEST_ON(POOL_STACKS, make_room, on_the_host_gives_back_idle_memory)
{
    const fixture here = open_fixture(stack, NULL);
    ASSERT_OK(gpubuf_free(here.host, new_block(here.host, MIB)));
    ASSERT_OK(gpubuf_make_room(here.host, MIB));
    REQUIRE_COUNTER(&here, "host_reserved", 0);
    ASSERT_OK(gpubuf_make_room(here.device, MIB));
    ASSERT_STATUS(gpubuf_make_room(NULL, MIB), GPUBUF_ERROR_INVALID);
    close_fixture(&here);
}
