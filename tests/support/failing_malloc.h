/* Stands between the C library and gpubuf's core and plugins: fails one of their allocations, and
   counts what they hold. The allocations of the driver, the C library and the test pass through. */
#ifndef TESTS_SUPPORT_FAILING_MALLOC_H
#define TESTS_SUPPORT_FAILING_MALLOC_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    size_t blocks, bytes;
    size_t mapped_bytes;
} malloc_holdings;

/* The nth allocation from now fails once; 1 is the next, and 0 disarms. */
void malloc_fail_nth(uint64_t nth);
/* The nth and every later one fail, until malloc_fail_all(false). */
void malloc_fail_from(uint64_t nth);
/* While on, every allocation fails. */
void malloc_fail_all(bool on);
/* Every allocation of that thread fails, until malloc_fail_all(false). */
void malloc_fail_thread(pthread_t thread);
/* The name of the function that was failed since arming, or NULL. */
const char *malloc_failed_call(void);
/* Of what was allocated since the first call of any of those that arm, even to disarm. */
malloc_holdings malloc_held(void);

#endif
