/* The test's own process: its threads, its heap and its environment. */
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

/* Bytes that malloc has given out and not got back, under a sanitizer too. */
size_t heap_bytes(void);

/* A whole decimal number; anything else aborts. */
uint64_t parse_number(const char *text);
uint64_t number_from_environment(const char *name, uint64_t otherwise);

#endif
