/* Allocations that are all freed together. */
#ifndef CORE_SRC_BASE_ALLOC_GROUP_H
#define CORE_SRC_BASE_ALLOC_GROUP_H

#include <stddef.h>

/* Zero is empty. Each call that returns NULL has set the last error. */
struct alloc_group {
    struct group_member *last;
};

/* Zeroed memory. */
void *group_alloc(struct alloc_group *group, size_t bytes);

__attribute__((format(printf, 2, 3))) char *group_print(struct alloc_group *group,
                                                        const char *format, ...);

char *group_copy(struct alloc_group *group, const char *text);

void group_free(struct alloc_group *group);

#endif
