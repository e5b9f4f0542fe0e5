/* The stand-in's own allocator. It avoids malloc, so that tests which count or fail the product's
   allocations never meet the driver's. */
#ifndef TESTS_STANDIN_SRC_PRIVATE_MEMORY_H
#define TESTS_STANDIN_SRC_PRIVATE_MEMORY_H

#include <stddef.h>

/* Aligned to its size rounded up to a power of two, or to a page. Aborts when out of memory. */
void *private_alloc(size_t bytes);
void *private_alloc_zeroed(size_t bytes);
void private_free(void *block, size_t bytes);
/* Grows a block; the new part is zero. */
void *private_grow(void *block, size_t old_bytes, size_t new_bytes);

/* Untouched pages with the given mmap protection, or NULL. */
void *private_map(size_t bytes, int protection);
void private_unmap(void *pages);

/* Frees every block and mapping. */
void private_reset(void);

_Noreturn void fatal(const char *what, const char *detail);

#endif
