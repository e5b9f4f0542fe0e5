/*
 * Cuts a region into pieces, at two offsets or by a pattern.
 *
 * A piece has one stride, so a region and a pattern with different ones may meet in many. There are
 * three ways to list them, and split_by_pattern() takes the one with the fewest steps:
 *
 *   by classes   Rows that are a multiple of both strides apart meet the pattern alike, so each
 *                such class is one piece for each run. Equal strides have one class.
 *   by runs      Each run of the pattern takes the rows that lie in it. For a coarse pattern.
 *   by rows      Each row takes the runs that lie in it. For a coarse region, or else as the last
 *                resort; rows that follow one another whole are joined again.
 */
#ifndef PLUGINS_SUPPORT_RANGES_SPLIT_H
#define PLUGINS_SUPPORT_RANGES_SPLIT_H

#include "plugins/support/ranges/pattern.h"
#include "plugins/support/ranges/ranges.h"

/* Where pieces go. Every function that takes one returns false as soon as `visit` does. */
typedef struct piece_sink {
    ranges_visitor *visit;
    void *user;
} piece_sink;

/* Stops at the first piece, so that a walk tells whether there is none. */
extern const piece_sink refuse_any_piece;

/* Shows the region's bytes from `start` to `end`: part of a row, whole rows, and part of a row. */
bool split_between(const gpubuf_region *region, size_t start, size_t end, const piece_sink *sink);

/* Shows the region's bytes that are, or are not, inside the pattern. */
bool split_by_pattern(const gpubuf_region *region, const pattern *columns, bool inside,
                      const piece_sink *sink);

#endif
