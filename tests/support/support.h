/* What a Criterion test needs. Link it with $(SUPPORT_LIBS). The rest of this folder needs no
   framework, and serves plain programs too:

     stacks.h    a *stack* is a choice of strategy plugins, which a test opens a runtime on
     fixture.h   a runtime with contexts, and common steps      home.h, log.h   files and the log
     kernels.h   work that runs late, on any device             driver.h        stalls, the stand-in
     faults.h    a driver or a malloc that fails                actor.h         threads in lockstep

       TEST_ON(ALL_STACKS, buffers, a_fill_is_read_back)
       {
           gpubuf_runtime *runtime = open_stack(stack, NULL);
           ...
           close_without_leaks(runtime);
       }

   makes buffers::a_fill_is_read_back_on_host_async and so on, each given `stack`. Those that need
   a GPU are skipped where there is none. */
#ifndef TESTS_SUPPORT_SUPPORT_H
#define TESTS_SUPPORT_SUPPORT_H

#include "tests/support/driver.h"
#include "tests/support/home.h"
#include "tests/support/kernels.h"
#include "tests/support/log.h"
#include "tests/support/process.h"
#include "tests/support/random.h"
#include "tests/support/require.h"
#include "tests/support/stacks.h"

#include <criterion/criterion.h>

#include <stdlib.h>
#include <string.h>

/*
 * Criterion starts libgit2 in each test's process, and that parses every certificate of the system:
 * a fifth of the suite's time. It only wants the diffs of <criterion/new/assert.h>, which no test
 * uses, so these take the library's place.
 */
#define REPLACES_LIBRARY_FUNCTION __attribute__((weak, visibility("default")))
REPLACES_LIBRARY_FUNCTION int git_libgit2_init(void);
REPLACES_LIBRARY_FUNCTION int git_libgit2_shutdown(void);

int git_libgit2_init(void)
{
    return 1;
}

int git_libgit2_shutdown(void)
{
    return 0;
}

/* Seconds, for every test: Criterion lets an overrun pass when timeouts are mixed. */
#define TEST_TIMEOUT 120

/* A test that runs once. */
#define TEST(suite, name) Test(suite, name, .timeout = TEST_TIMEOUT)

/* A test that runs once, in an empty home folder: see home.h. */
#define TEST_AT_HOME(suite, name)                                                                  \
    Test(suite, name, .init = enter_home, .fini = leave_home, .timeout = TEST_TIMEOUT)

/* A test that runs on each stack of one set below, with the async flow; or with each flow. */
#define TEST_ON(stacks, suite, name)                                                               \
    STACK_TEST_BODY(suite, name);                                                                  \
    stacks(STACK_TEST, suite, name, async) STACK_TEST_BODY(suite, name)
#define TEST_FLOWS_ON(stacks, suite, name)                                                         \
    STACK_TEST_BODY(suite, name);                                                                  \
    stacks(STACK_TEST, suite, name, async) stacks(STACK_TEST, suite, name, sync)                   \
        stacks(STACK_TEST, suite, name, check) STACK_TEST_BODY(suite, name)

/* TEST_ON, and again under the check flow, which must find nothing; and once under sync. */
#define TEST_CHECKED_ON(stacks, suite, name)                                                       \
    STACK_TEST_BODY(suite, name);                                                                  \
    STACK_TEST(pool, suite, name, sync)                                                            \
    stacks(STACK_TEST, suite, name, check) stacks(STACK_TEST, suite, name, async)                  \
        STACK_TEST_BODY(suite, name)

/* clang-format off */
#define DEFAULT_STACK(each, ...)   each(pool, __VA_ARGS__)
#define CPU_STACKS(each, ...)      each(host, __VA_ARGS__) each(pool_host, __VA_ARGS__)
#define SHARED_STACKS(each, ...)   each(zero_copy, __VA_ARGS__) each(unified, __VA_ARGS__)
#define GPU_POOL_STACKS(each, ...) each(pool, __VA_ARGS__) each(slabs, __VA_ARGS__)
#define POOL_STACKS(each, ...)     each(pool_host, __VA_ARGS__) GPU_POOL_STACKS(each, __VA_ARGS__)
#define GPU_STACKS(each, ...)      each(pinned, __VA_ARGS__) GPU_POOL_STACKS(each, __VA_ARGS__) SHARED_STACKS(each, __VA_ARGS__)
/* The next three are not CUDA's alone: see cuda_or_skip(). */
#define OPENCL_STACKS(each, ...)   each(opencl, __VA_ARGS__) each(pool_opencl, __VA_ARGS__) each(discrete_opencl, __VA_ARGS__)
#define MIRRORED_STACKS(each, ...) each(pinned, __VA_ARGS__) GPU_POOL_STACKS(each, __VA_ARGS__) each(pool_opencl, __VA_ARGS__)
#define ALL_STACKS(each, ...)      CPU_STACKS(each, __VA_ARGS__) GPU_STACKS(each, __VA_ARGS__) each(pool_opencl, __VA_ARGS__)
/* clang-format on */

#define STACK_TEST_BODY(suite, name) static void suite##_##name(const test_stack *stack)
#define STACK_TEST(id, suite, name, flow)                                                          \
    TEST(suite, name##_on_##id##_##flow)                                                           \
    {                                                                                              \
        const test_stack chosen = stack_of(STACK_##id, FLOW_##flow);                               \
        skip_unless(stack_can_run(&chosen),                                                        \
                    chosen.opencl ? "needs OpenCL" : "needs a GPU or the stand-in driver");        \
        suite##_##name(&chosen);                                                                   \
    }

static inline void skip_unless(bool possible, const char *reason)
{
    if (!possible) {
        cr_skip_test("%s", reason);
    }
}

/* For a test that calls CUDA, borrows a special stream or makes malloc fail, on a set of stacks
   that has pool_opencl in it. */
static inline void cuda_or_skip(void)
{
    skip_unless(!testing_opencl(), "does not apply to OpenCL");
}

/* The stand-in's controls; skips the test with a real driver, or none. */
static inline const standin_controls *standin_or_skip(void)
{
    skip_unless(standin() != NULL, "needs the stand-in driver");
    return standin();
}

/* These end the test, printing gpubuf_last_error(). Use REQUIRE in other threads and children. */
#define ASSERT_OK(call) assert_status_at(__FILE__, __LINE__, #call, (call), GPUBUF_OK, "")
#define ASSERT_STATUS(call, expected)                                                              \
    assert_status_at(__FILE__, __LINE__, #call, (call), (expected), "")
/* The call fails with that status, and its message contains `text`. */
#define ASSERT_ERROR(call, expected, text)                                                         \
    assert_status_at(__FILE__, __LINE__, #call, (call), (expected), (text))

#define ASSERT_HAS(text, part) cr_assert(strstr(text, part), "no \"%s\" in \"%s\"", part, text)

static inline void assert_status_at(const char *file, int line, const char *call,
                                    gpubuf_status status, gpubuf_status expected, const char *text)
{
    const char *cause = status == GPUBUF_OK ? "" : gpubuf_last_error();
    if (status != expected || !strstr(cause, text)) {
        cr_assert_fail("%s:%d: %s gave %s \"%s\", not %s \"%s\"", file, line, call,
                       gpubuf_status_name(status), cause, gpubuf_status_name(expected), text);
    }
}

#endif
