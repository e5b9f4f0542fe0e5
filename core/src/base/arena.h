/* Allocations that are all freed together. */
#ifndef CORE_BASE_ARENA_H
#define CORE_BASE_ARENA_H

#include <stddef.h>

/* Zero is empty. Each call that returns NULL has set the last error. */
struct arena {
    struct arena_piece *last;
};

/* Zeroed memory. */
void *arena_alloc(struct arena *arena, size_t bytes);

__attribute__((format(printf, 2, 3))) char *arena_print(struct arena *arena, const char *format,
                                                        ...);

char *arena_copy(struct arena *arena, const char *text);

void arena_free(struct arena *arena);

#endif
