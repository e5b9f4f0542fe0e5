/* Stands between the C library and gpubuf's core and plugins: fails one of their allocations, and
   counts what they hold. The allocations of the driver, the C library and the test pass through. */
#ifndef TESTS_SUPPORT_FAILING_HEAP_H
#define TESTS_SUPPORT_FAILING_HEAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    size_t blocks;
    size_t mapped_bytes;
} heap_holdings;

/* The nth allocation from now fails once; 1 is the next, and 0 disarms. */
void heap_fail(uint64_t nth);
/* While on, every allocation fails. */
void heap_exhaust(bool on);
/* The name of the function that was failed since arming, or NULL. */
const char *heap_failed(void);
heap_holdings heap_held(void);

#endif
