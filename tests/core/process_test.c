/* Exits, forks, missing drivers and other processes: each is played by `probe`, a whole program. */
#include "tests/core/probe.h"
#include "tests/support/fixture.h"
#include "tests/support/support.h"

#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

/* `input`, unless NULL, is what the probe finds on its standard input. */
static int run_probe(const char *play, const char *argument, FILE *input)
{
    char program[4096];
    (void)snprintf(program, sizeof program, "%s", in_build("tests/core/probe"));
    char words[2][64];
    (void)snprintf(words[0], sizeof words[0], "%s", play);
    (void)snprintf(words[1], sizeof words[1], "%s", argument);
    char *const arguments[] = {program, words[0], words[1], NULL};
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    if (input) {
        posix_spawn_file_actions_adddup2(&files, fileno(input), STDIN_FILENO);
    }
    pid_t child = 0;
    int status = -1;
    cr_assert_eq(posix_spawn(&child, program, &files, NULL, arguments, environ), 0, "cannot run %s",
                 program);
    posix_spawn_file_actions_destroy(&files);
    cr_assert_eq(waitpid(child, &status, 0), child);
    return status;
}

TEST_ON(ALL_STACKS, process, exiting_with_live_buffers_and_exit_handlers_is_clean)
{
    cr_assert_eq(run_probe("exit", stack->name, NULL), 0);
}

TEST_ON(GPU_STACKS, process, a_forked_child_gets_a_named_error_and_the_parent_goes_on)
{
    cr_assert_eq(run_probe("fork-after-use", stack->name, NULL), 0);
}

TEST_ON(ALL_STACKS, process, a_fork_before_first_use_works)
{
    cr_assert_eq(run_probe("fork-before-use", stack->name, NULL), 0);
}

/* Runs the probe with `library` found first as the driver. */
static int run_with_driver(const char *library, const char *expected_text)
{
#ifndef HAVE_CUDA
    skip_unless(false, "needs the CUDA plugins");
#endif
    char folder[] = "/tmp/gpubuf-driver-XXXXXX";
    char link[sizeof folder + 16];
    cr_assert_not_null(mkdtemp(folder));
    (void)snprintf(link, sizeof link, "%s/libcuda.so.1", folder);
    cr_assert_eq(symlink(library, link), 0);
    const char *others = getenv("LD_LIBRARY_PATH");
    char *search_path = NULL;
    cr_assert_gt(asprintf(&search_path, "%s:%s", folder, others ? others : folder), 0);
    setenv("LD_LIBRARY_PATH", search_path, 1);
    free(search_path);
    const int status = run_probe("no-driver", expected_text, NULL);
    unlink(link);
    rmdir(folder);
    return status;
}

TEST(process, without_a_driver_host_works_and_the_error_names_what_is_missing)
{
    /* A file that is no library ends the loader's search, even where a driver is installed. */
    cr_assert_eq(run_with_driver(in_source("LICENSE"), "libcuda.so.1"), 0);
}

TEST(process, the_stub_library_counts_as_no_driver)
{
    const char *toolkit = getenv("CUDA_HOME");
    char stub[4096];
    (void)snprintf(stub, sizeof stub, "%s/lib64/stubs/libcuda.so",
                   toolkit ? toolkit : "/usr/local/cuda");
    skip_unless(access(stub, R_OK) == 0, "needs the toolkit's stub library, under CUDA_HOME");
    cr_assert_eq(run_with_driver(stub, "stub"), 0);
}

static void get_ipc_handle(uintptr_t address, ipc_handle *out)
{
    cr_assert_eq(DRIVER_CALL(cuIpcGetMemHandle, (ipc_handle *, unsigned long long), out, address),
                 0);
}

TEST(process, a_slab_has_an_ipc_handle)
{
    const test_stack stack = stack_of(STACK_slabs, FLOW_async);
    skip_unless(stack_can_run(&stack), "needs a GPU or the stand-in driver");
    const fixture here = open_fixture_with_streams(&stack, NULL);
    void *block = new_block(here.on[0], KIB);
    ipc_handle handle;
    ASSERT_OK(gpubuf_context_make_current(here.on[0]));
    get_ipc_handle((uintptr_t)block, &handle);
    ASSERT_OK(gpubuf_free(here.on[0], block));
    close_fixture(&here);
}

TEST(process, another_process_reads_a_pooled_block_by_ipc_handle_and_offset)
{
    const test_stack stack = stack_of(STACK_slabs, FLOW_async);
    skip_unless(stack_can_run(&stack), "needs a GPU or the stand-in driver");
    const fixture here = open_fixture_with_streams(&stack, NULL);
    void *first = new_block(here.on[0], KIB);
    void *block = new_block(here.on[0], WORDS * WORD);
    kernel_fill(here.on[0], block, 23, WORDS);
    ASSERT_OK(gpubuf_context_synchronize(here.on[0]));

    unsigned long long slab = 0;
    size_t slab_bytes = 0;
    ASSERT_OK(gpubuf_context_make_current(here.on[0]));
    cr_assert_eq(DRIVER_CALL(cuMemGetAddressRange,
                             (unsigned long long *, size_t *, unsigned long long), &slab,
                             &slab_bytes, (uintptr_t)block),
                 0);
    shared_block shared = {.offset = (uintptr_t)block - slab, .words = WORDS, .value = 23};
    get_ipc_handle(slab, &shared.handle);
    FILE *message = tmpfile();
    cr_assert(message && fwrite(&shared, sizeof shared, 1, message) == 1 &&
              fseek(message, 0, SEEK_SET) == 0);
    cr_assert_eq(run_probe("ipc", stack.name, message), 0);

    (void)fclose(message);
    ASSERT_OK(gpubuf_free(here.on[0], block));
    ASSERT_OK(gpubuf_free(here.on[0], first));
    close_fixture(&here);
}
