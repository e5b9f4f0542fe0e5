/* The stall and the slow kernel do what the other tests rely on, on whichever driver this is. */
#include "tests/support/fixture.h"
#include "tests/support/gpu_kernel.h"
#include "tests/support/support.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

/* Mapped memory, where the CPU sees what a kernel has done without asking the driver. */
#define MAPPED_STACK(each, ...) each(zero_copy, __VA_ARGS__)

static volatile uint32_t *new_zeros(const fixture *here)
{
    void *block = new_block(here->host, BYTES);
    kernel_fill(here->host, block, 0, WORDS);
    return block;
}

static void finish(const fixture *here, volatile uint32_t *words, uint32_t expected)
{
    void *block = (void *)(uintptr_t)words;
    ASSERT_OK(gpubuf_context_synchronize(here->device));
    require_nothing_pending();
    require_block_holds(here->host, block, expected, WORDS);
    ASSERT_OK(gpubuf_free(here->host, block));
    close_fixture(here);
}

TEST_ON(MAPPED_STACK, support, a_stall_holds_its_own_stream_and_no_other)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    volatile uint32_t *words = new_zeros(&here);
    stall(here.on[0]);
    kernel_fill(here.on[0], (void *)(uintptr_t)words, 1, WORDS / 2);
    kernel_fill(here.on[1], (void *)(uintptr_t)(words + WORDS / 2), 1, WORDS / 2);
    ASSERT_OK(gpubuf_context_synchronize(here.on[1]));
    let_the_gpu_catch_up();
    cr_assert(words[0] == 0 && words[WORDS - 1] == 1);
    cr_assert_gt(pending_work(), 0);
    resume(here.on[0]);
    finish(&here, words, 1);
}

TEST_ON(MAPPED_STACK, support, a_host_that_does_not_wait_sees_old_bytes)
{
    enum {
        LAUNCHES = 100
    };
    const fixture here = open_fixture(stack, NULL);
    volatile uint32_t *words = new_zeros(&here);
    size_t old = 0;
    for (uint32_t value = 1; value <= LAUNCHES; value++) {
        kernel_fill(here.device, (void *)(uintptr_t)words, value, WORDS);
        old += words[0] != value;
        ASSERT_OK(gpubuf_context_synchronize(here.device));
    }
    cr_assert_gt(old, LAUNCHES / 2, "only %zu launches were late", old);
    finish(&here, words, LAUNCHES);
}

TEST_ON(MAPPED_STACK, support, rows_of_odd_bytes_are_copied_and_the_gaps_left)
{
    const fixture here = open_fixture(stack, NULL);
    char *text = new_block(here.host, 64);
    memcpy(text, "abc-def-ghi.................", 29);
    kernel_move(
        here.device,
        (gpubuf_move){
            .to = text + 13, .to_pitch = 5, .from = text, .from_pitch = 4, .bytes = 3, .rows = 3});
    ASSERT_OK(gpubuf_context_synchronize(here.device));
    cr_assert_str_eq(text, "abc-def-ghi..abc..def..ghi..");
    ASSERT_OK(gpubuf_free(here.host, text));
    close_fixture(&here);
}

TEST_ON(MAPPED_STACK, support, a_trap_is_a_device_fault)
{
    const fixture here = open_fixture(stack, NULL);
    kernel_trap(here.device);
    ASSERT_STATUS(gpubuf_context_synchronize(here.device), GPUBUF_ERROR_DEVICE_FAULT);
    release_fixture_contexts(&here);
    (void)gpubuf_close(here.runtime);
}

TEST_AT_HOME(support, the_toolkit_assembles_the_kernel)
{
    char words[][16] = {"ptxas", "-arch=sm_80", "-Werror", "kernel.ptx"};
    char *const arguments[] = {words[0], words[1], words[2], words[3], NULL};
    write_text("kernel.ptx", gpu_kernel_ptx);
    pid_t child = 0;
    int status = -1;
    skip_unless(posix_spawnp(&child, words[0], NULL, NULL, arguments, environ) == 0, "needs ptxas");
    cr_assert(waitpid(child, &status, 0) == child && status == 0);
}
