/* Checks that need no test framework, so they work in any thread, a forked child or a plain
   program. A failure prints its place and cause, then aborts. */
#ifndef TESTS_SUPPORT_REQUIRE_H
#define TESTS_SUPPORT_REQUIRE_H

#include <gpubuf/gpubuf.h>

#define REQUIRE(condition, ...) ((condition) ? (void)0 : fail_at(__FILE__, __LINE__, __VA_ARGS__))
#define REQUIRE_OK(call) require_status_at(__FILE__, __LINE__, #call, (call), GPUBUF_OK)
#define REQUIRE_STATUS(call, expected)                                                             \
    require_status_at(__FILE__, __LINE__, #call, (call), (expected))

__attribute__((noreturn, format(printf, 3, 4))) void fail_at(const char *file, int line,
                                                             const char *format, ...);

void require_status_at(const char *file, int line, const char *call, gpubuf_status status,
                       gpubuf_status expected);

/* Sets a line to print should the process abort, crash or get SIGALRM: how to repeat the run. */
__attribute__((format(printf, 1, 2))) void tell_on_failure(const char *format, ...);

#endif
