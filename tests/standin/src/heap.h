/* The stand-in's private heap. It avoids malloc, so that tests which count or fail the product's
   allocations never meet the driver's. Callers hold the driver lock. */
#ifndef STANDIN_HEAP_H
#define STANDIN_HEAP_H

#include <stddef.h>

/* Aligned to its size rounded up to a power of two, or to a page. Aborts when out of memory. */
void *heap_alloc(size_t bytes);
void *heap_alloc_zeroed(size_t bytes);
void heap_free(void *block, size_t bytes);
/* Grows a block; the new part is zero. */
void *heap_grow(void *block, size_t old_bytes, size_t new_bytes);

/* Untouched pages with the given mmap protection, or NULL. */
void *heap_map(size_t bytes, int protection);
void heap_unmap(void *pages);

/* Frees every block and mapping. */
void heap_reset(void);

_Noreturn void fatal(const char *what, const char *detail);

#endif
