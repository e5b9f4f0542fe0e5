/* The test's own process: its threads, its environment and its folders. */
#ifndef TESTS_SUPPORT_PROCESS_H
#define TESTS_SUPPORT_PROCESS_H

#include <pthread.h>
#include <stddef.h>
#include <stdint.h>

typedef void *thread_body(void *argument);

/* These abort on failure. */
pthread_t start_thread(thread_body *body, void *argument);
void join_thread(pthread_t thread);
/* Runs `count` threads at once, each with the same argument, and joins them. */
void run_threads(size_t count, thread_body *body, void *argument);

/* A whole decimal number; anything else aborts. */
uint64_t parse_number(const char *text);
uint64_t number_from_environment(const char *name, uint64_t otherwise);

/* As printf would write it. The text lasts as long as the process. */
__attribute__((format(printf, 1, 2))) const char *text_of(const char *format, ...);

/* Absolute paths, by $abs_top_srcdir and $abs_top_builddir, which the harness exports. No folder is
   compiled in, so that test programs can be moved to another machine. */
const char *in_source(const char *relative);
const char *in_build(const char *relative);
/* A file such as "strategy-faulty.so", built from tests/support/plugins. */
const char *test_plugin(const char *file);

#endif
