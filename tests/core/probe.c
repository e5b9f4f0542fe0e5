/* `probe PLAY ARGUMENT` plays one scenario that needs a process of its own; see process_test.c. */
#include "tests/core/probe.h"

#include "common/compiler.h"
#include "tests/support/driver.h"
#include "tests/support/kernels.h"
#include "tests/support/process.h"
#include "tests/support/require.h"
#include "tests/support/stacks.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    WORDS = 1024,
    FORKS = 20,
    HANG_SECONDS = 30,
    IPC_LAZY_ENABLE_PEER_ACCESS = 1,
};

static gpubuf_runtime *runtime;
static gpubuf_context *context;
static gpubuf_buffer *buffers[3];
static atomic_bool stop_allocating;

static void open_and_use(const char *stack_name)
{
    const test_stack stack = stack_named(stack_name);
    runtime = open_stack(&stack, NULL);
    context = new_context(runtime, 0);
    for (size_t i = 0; i < COUNT_OF(buffers); i++) {
        buffers[i] = new_words(runtime, WORDS);
        action_fill(context, buffers[i], 1);
    }
    require_buffer_holds(buffers[0], 1);
}

static void release_first(void)
{
    REQUIRE_OK(gpubuf_buffer_release(buffers[0]));
}

static void release_second(void)
{
    REQUIRE_OK(gpubuf_buffer_release(buffers[1]));
}

static void play_exit(const char *stack_name)
{
    REQUIRE(atexit(release_first) == 0, "atexit failed");
    open_and_use(stack_name);
    REQUIRE(atexit(release_second) == 0, "atexit failed");
    for (size_t i = 0; i < COUNT_OF(buffers); i++) {
        action_fill(context, buffers[i], 2);
    }
}

static void in_a_child(void (*play)(const char *), const char *stack_name)
{
    const pid_t child = fork();
    if (child == 0) {
        alarm(HANG_SECONDS);
        play(stack_name);
        _exit(0);
    }
    int status = -1;
    REQUIRE(child > 0 && waitpid(child, &status, 0) == child && status == 0,
            "the child ended with status %#x", (unsigned)status);
}

static void be_refused(const char *stack_name)
{
    (void)stack_name;
    void *block = NULL;
    uint32_t word = 0;
    gpubuf_buffer *buffer = NULL;
    REQUIRE_STATUS(gpubuf_malloc(context, KIB, &block), GPUBUF_ERROR_FORKED);
    REQUIRE(strstr(gpubuf_last_error(), "fork"), "the error is: %s", gpubuf_last_error());
    REQUIRE_STATUS(gpubuf_buffer_create(runtime, 1, 1, &buffer), GPUBUF_ERROR_FORKED);
    REQUIRE_STATUS(gpubuf_get_data(buffers[1], &word, 0, 1, 1), GPUBUF_ERROR_FORKED);
    REQUIRE_STATUS(gpubuf_synchronize_to_device(buffers[1], context), GPUBUF_ERROR_FORKED);
    REQUIRE_STATUS(gpubuf_trim(runtime), GPUBUF_ERROR_FORKED);
}

static void *keep_allocating(void *unused)
{
    gpubuf_context *own = new_context(runtime, 0);
    for (size_t round = 0; !atomic_load(&stop_allocating); round++) {
        void *block = NULL;
        REQUIRE_OK(gpubuf_malloc(own, (round % 64 + 1) * 64 * KIB, &block));
        REQUIRE_OK(gpubuf_free(own, block));
    }
    REQUIRE_OK(gpubuf_context_release(own));
    return unused;
}

static void play_fork_after_use(const char *stack_name)
{
    open_and_use(stack_name);
    const pthread_t allocator = start_thread(keep_allocating, NULL);
    for (int i = 0; i < FORKS; i++) {
        in_a_child(be_refused, stack_name);
    }
    atomic_store(&stop_allocating, true);
    join_thread(allocator);
    action_fill(context, buffers[1], 3);
    require_buffer_holds(buffers[1], 3);
}

static void play_fork_before_use(const char *stack_name)
{
    in_a_child(open_and_use, stack_name);
    open_and_use(stack_name);
}

static void play_no_driver(const char *expected_text)
{
    const test_stack usual = stack_of(STACK_pool, FLOW_async);
    gpubuf_runtime *other = NULL;
    REQUIRE_STATUS(try_open_stack(&usual, NULL, &other), GPUBUF_ERROR_NO_DEVICE);
    REQUIRE(strstr(gpubuf_last_error(), expected_text), "the error is: %s", gpubuf_last_error());
    REQUIRE_OK(gpubuf_open(NULL, NULL, &other));
    REQUIRE(!gpubuf_has_device(other), "it did not fall back");
    REQUIRE_OK(gpubuf_close(other));
    open_and_use("host");
}

static void play_ipc(const char *stack_name)
{
    shared_block shared;
    REQUIRE(fread(&shared, sizeof shared, 1, stdin) == 1, "no block on standard input");
    open_and_use(stack_name);
    REQUIRE_OK(gpubuf_context_make_current(context));
    char *slab = NULL;
    const int result = DRIVER_CALL(cuIpcOpenMemHandle, (char **, ipc_handle, unsigned), &slab,
                                   shared.handle, IPC_LAZY_ENABLE_PEER_ACCESS);
    REQUIRE(result == 0, "cuIpcOpenMemHandle gave %d", result);
    require_block_holds(context, slab + shared.offset, shared.value, shared.words);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*play)(const char *argument);
    } plays[] = {
        {"exit", play_exit},
        {"fork-after-use", play_fork_after_use},
        {"fork-before-use", play_fork_before_use},
        {"no-driver", play_no_driver},
        {"ipc", play_ipc},
    };
    alarm(HANG_SECONDS);
    for (size_t i = 0; argc == 3 && i < COUNT_OF(plays); i++) {
        if (strcmp(argv[1], plays[i].name) == 0) {
            plays[i].play(argv[2]);
            return 0;
        }
    }
    (void)fputs("usage: probe PLAY ARGUMENT\n", stderr);
    return 2;
}
