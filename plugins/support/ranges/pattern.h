/*
 * A repeating set of bytes: those whose column, their offset modulo a period, lies in some runs.
 *
 *   period 8, edges 1 3 6 8    .##...##.##...##.##...##
 */
#ifndef PLUGINS_SUPPORT_RANGES_PATTERN_H
#define PLUGINS_SUPPORT_RANGES_PATTERN_H

#include <stdbool.h>
#include <stddef.h>

typedef struct pattern {
    size_t period;
    size_t count;  /* of edges; even */
    size_t *edges; /* rising: each run's first column, then the one past its last */
} pattern;

enum {
    /* The most that one pattern_set() adds: it wraps round, and splits a run at each end. */
    MOST_NEW_EDGES = 4
};

/* Puts in or out the `width` columns from that of `offset` on. `edges` must have room. */
void pattern_set(pattern *columns, size_t offset, size_t width, bool inside);

bool pattern_equals(const pattern *a, const pattern *b);

/* The first byte from `offset` on that is, or is not, inside; SIZE_MAX if there is none. */
size_t pattern_next(const pattern *columns, size_t offset, bool inside);

#endif
