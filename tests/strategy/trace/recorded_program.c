/* A program for harmless_test.py to record. Its arguments are its steps, which main() lists. */
#include "tests/support/fixture.h"
#include "tests/support/process.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
    CHILD_SECONDS = 30 /* after which a child that hangs is ended */
};

/* Each round is one allocation, one free and one action. */
static void work(gpubuf_runtime *runtime, uint64_t rounds)
{
    gpubuf_context *context = new_context(runtime, 0);
    while (rounds--) {
        void *block = NULL;
        REQUIRE_OK(gpubuf_malloc(context, 1000, &block));
        REQUIRE_OK(gpubuf_free(context, block));
        REQUIRE_OK(gpubuf_register_action(prepare(context, NULL, 0)));
    }
    REQUIRE_OK(gpubuf_context_release(context));
}

static void *work_though_cancelled(void *runtime)
{
    pthread_cancel(pthread_self()); /* It ends at its next cancellation point, if it meets one. */
    work(runtime, 1);
    return NULL;
}

static void *read_the_clock_for_ever(void *unused)
{
    for (;;) {
        gmtime_r(&(time_t){time(NULL)}, &(struct tm){0});
    }
    return unused;
}

/* True in the child. The parent waits for it to end. */
static bool fork_and_wait(void)
{
    const pid_t child = fork();
    int status = 0;
    alarm(child == 0 ? CHILD_SECONDS : 0);
    REQUIRE(child == 0 || (waitpid(child, &status, 0) == child && status == 0), "the child failed");
    return child == 0;
}

static sigset_t only_sigpipe(void)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGPIPE);
    return set;
}

static void limit_files(rlim_t bytes)
{
    REQUIRE(setrlimit(RLIMIT_FSIZE, &(struct rlimit){bytes, bytes}) == 0, "setrlimit");
}

int main(int argc, char **argv)
{
    gpubuf_runtime *runtime = NULL;
    const sigset_t sigpipe = only_sigpipe();
    bool skips = false; /* the parent skips the child's steps, from "fork" to "exit" */
    for (char **step = argv + 1; step < argv + argc; step++) {
        if (skips) {
            skips = strcmp(*step, "exit") != 0;
        } else if (strcmp(*step, "open") == 0) {
            REQUIRE_OK(gpubuf_open(NULL, SETTINGS("pool.upstream=host"), &runtime));
        } else if (strcmp(*step, "close") == 0) {
            REQUIRE_OK(gpubuf_close(runtime));
        } else if (strcmp(*step, "work") == 0) {
            work(runtime, parse_number(*++step));
        } else if (strcmp(*step, "cancelled") == 0) {
            pthread_join(start_thread(work_though_cancelled, runtime), NULL);
        } else if (strcmp(*step, "clock") == 0) {
            pthread_detach(start_thread(read_the_clock_for_ever, NULL));
        } else if (strcmp(*step, "mute") == 0) {
            close(STDOUT_FILENO);
        } else if (strcmp(*step, "print") == 0) {
            (void)puts("the program's own line");
            (void)fflush(stdout);
        } else if (strcmp(*step, "limit") == 0) {
            limit_files(parse_number(*++step));
        } else if (strcmp(*step, "fork") == 0) {
            skips = !fork_and_wait();
        } else if (strcmp(*step, "exit") == 0) {
            _exit(EXIT_SUCCESS);
        } else if (strcmp(*step, "pause") == 0) {
            (void)getchar();
        } else if (strcmp(*step, "block") == 0) {
            sigprocmask(SIG_BLOCK, &sigpipe, NULL);
        } else if (strcmp(*step, "unblock") == 0) {
            sigprocmask(SIG_UNBLOCK, &sigpipe, NULL);
        } else {
            REQUIRE(strcmp(*step, "raise") == 0, "there is no step '%s'", *step);
            (void)raise(SIGPIPE);
        }
    }
    return EXIT_SUCCESS;
}
