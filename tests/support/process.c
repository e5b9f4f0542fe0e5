/* Starts threads, and reads the environment. */
#include "tests/support/process.h"

#include "tests/support/require.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

pthread_t start_thread(thread_body *body, void *argument)
{
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, body, argument) == 0, "cannot start a thread");
    return thread;
}

void join_thread(pthread_t thread)
{
    REQUIRE(pthread_join(thread, NULL) == 0, "cannot join a thread");
}

void run_threads(size_t count, thread_body *body, void *argument)
{
    pthread_t *threads = calloc(count, sizeof *threads);
    REQUIRE(threads, "no memory for %zu threads", count);
    for (size_t i = 0; i < count; i++) {
        threads[i] = start_thread(body, argument);
    }
    for (size_t i = 0; i < count; i++) {
        join_thread(threads[i]);
    }
    free(threads);
}

uint64_t parse_number(const char *text)
{
    char *end = NULL;
    const uint64_t number = strtoull(text, &end, 10);
    REQUIRE(*text >= '0' && *text <= '9' && !*end, "'%s' is not a whole number", text);
    return number;
}

uint64_t number_from_environment(const char *name, uint64_t otherwise)
{
    const char *text = getenv(name);
    return text ? parse_number(text) : otherwise;
}

const char *text_of(const char *format, ...)
{
    /* Kept reachable, so that a leak checker does not report them. */
    static char *volatile texts[4096];
    static atomic_size_t count;
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    const int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    const size_t slot = count++;
    REQUIRE(length >= 0 && slot < sizeof texts / sizeof texts[0], "no room for another text");
    return texts[slot] = text;
}

static const char *in_folder(const char *variable, const char *relative)
{
    const char *folder = getenv(variable);
    REQUIRE(folder, "$%s is not set; `make check` sets it", variable);
    return text_of("%s/%s", folder, relative);
}

const char *in_source(const char *relative)
{
    return in_folder("abs_top_srcdir", relative);
}

const char *in_build(const char *relative)
{
    return in_folder("abs_top_builddir", relative);
}

const char *test_plugin(const char *file)
{
    return in_build(text_of("tests/support/plugins/.libs/%s", file));
}
