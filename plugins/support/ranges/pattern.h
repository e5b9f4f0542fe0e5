/* A repeating set of bytes: those whose offset, modulo a period, lies in some runs of columns. */
#ifndef COMMON_PATTERN_H
#define COMMON_PATTERN_H

#include <stdbool.h>
#include <stddef.h>

/* Freed with free(). */
struct pattern {
    size_t period;
    size_t count;   /* of edges; even */
    size_t edges[]; /* rising: each run's first column, then the one past its last */
};

/* No byte, or every byte. Like the next two, NULL if the heap is full. */
struct pattern *pattern_uniform(size_t period, bool member);

struct pattern *pattern_clone(const struct pattern *pattern);

/* A new pattern with the `width` columns from that of `offset` on, which may wrap, in or out. */
struct pattern *pattern_with(const struct pattern *pattern, size_t offset, size_t width,
                             bool member);

bool pattern_equals(const struct pattern *a, const struct pattern *b);

/* The first byte from `offset` on that is, or is not, a member; SIZE_MAX if there is none. */
size_t pattern_next(const struct pattern *pattern, size_t offset, bool member);

#endif
