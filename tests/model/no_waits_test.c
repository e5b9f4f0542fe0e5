/* Shows that the model test on OpenCL can fail: without the waits between queues, it does. */
#include "tests/model/program.h"
#include "tests/support/support.h"

#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    STEPS = 250,
    /* Nearly every program goes wrong, but whether a given one does is the scheduler's choice. */
    MOST_PROGRAMS = 40,
    EXIT_NO_OPENCL = 77,
};

/* The model aborts where it differs, so each program gets a process, which starts OpenCL. */
__attribute__((noreturn)) static void run_without_waits(uint64_t seed, FILE *messages)
{
    program setup = {.stack = stack_of(STACK_pool_opencl, FLOW_async),
                     .devices = 1,
                     .seed = seed,
                     .steps = STEPS};
    setup.stack.settings[0] = text_of("gpubuf.strategy=%s", test_plugin("strategy-no-waits.so"));
    if (!stack_can_run(&setup.stack)) {
        _exit(EXIT_NO_OPENCL);
    }
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    dup2(fileno(messages), STDERR_FILENO);
    run_program(&setup, &(program_totals){0});
    _exit(EXIT_SUCCESS);
}

static bool reads_wrong_bytes(uint64_t seed)
{
    FILE *messages = tmpfile();
    cr_assert_not_null(messages);
    const pid_t child = fork();
    if (child == 0) {
        run_without_waits(seed, messages);
    }
    int status = 0;
    cr_assert(child > 0 && waitpid(child, &status, 0) == child);
    char text[512] = "";
    rewind(messages);
    text[fread(text, 1, sizeof text - 1, messages)] = '\0';
    fclose(messages);
    skip_unless(!WIFEXITED(status) || WEXITSTATUS(status) != EXIT_NO_OPENCL, "needs OpenCL");
    return strstr(text, ", not 0") &&
           (strstr(text, "model/tape.c") || strstr(text, "model/shadow.c"));
}

TEST(model, fails_on_opencl_without_the_waits)
{
    uint64_t seed = 1;
    while (seed <= MOST_PROGRAMS && !reads_wrong_bytes(seed)) {
        seed++;
    }
    cr_assert_leq(seed, MOST_PROGRAMS, "no program noticed that the waits were missing");
}
