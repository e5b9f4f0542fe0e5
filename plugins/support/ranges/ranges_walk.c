/* Reading a set of ranges: which pieces of a region are in it, and which are not. */
#include "plugins/support/ranges/pattern.h"
#include "plugins/support/ranges/ranges.h"

struct walk {
    ranges_visitor *visit;
    void *user;
};

/* `width` bytes in every `period`, the first at `origin`. */
struct comb {
    size_t origin, width, period;
};

static bool show_run(const struct walk *walk, size_t start, size_t end)
{
    const gpubuf_region run = region_between(start, end);
    return start >= end || walk->visit(walk->user, &run);
}

/* Shows the comb's bytes from `start` to `end`: part of a row, whole rows, and part of a row. */
static bool show_comb(const struct walk *walk, struct comb comb, size_t start, size_t end)
{
    size_t row = comb.origin;
    if (start > row) {
        row = start - (start - row) % comb.period;
    }
    if (row < start) {
        if (!show_run(walk, start, min_size(row + comb.width, end))) {
            return false;
        }
        row += comb.period;
    }
    if (row + comb.width <= end) {
        const size_t rows = (end - row - comb.width) / comb.period + 1;
        const gpubuf_region whole = region_of_rows(row, comb.width, rows, comb.period);
        if (!walk->visit(walk->user, &whole)) {
            return false;
        }
        row += rows * comb.period;
    }
    return show_run(walk, row, end);
}

/* Shows the bytes of both combs, for a `run` that does not wrap round its period. */
static bool show_both(const struct walk *walk, struct comb region, struct comb run, size_t start,
                      size_t end)
{
    if (region.width == region.period) {
        return show_comb(walk, run, start, end);
    }
    if (region.period == run.period) {
        const size_t left = region.origin % run.period;
        const size_t right = left + region.width;
        const size_t run_end = run.origin + run.width;
        const size_t low = max_size(left, run.origin);
        const size_t high = min_size(right, run_end);
        const size_t wrapped = right > run.period ? min_size(right - run.period, run_end) : 0;
        return (low >= high ||
                show_comb(walk, (struct comb){low, high - low, run.period}, start, end)) &&
               (run.origin >= wrapped ||
                show_comb(walk, (struct comb){run.origin, wrapped - run.origin, run.period}, start,
                          end));
    }
    const struct comb coarse = region.period > run.period ? region : run;
    const struct comb fine = region.period > run.period ? run : region;
    size_t row =
        start > coarse.origin ? start - (start - coarse.origin) % coarse.period : coarse.origin;
    for (; row < end; row += coarse.period) {
        const size_t from = max_size(row, start);
        const size_t to = min_size(row + coarse.width, end);
        if (from < to && !show_comb(walk, fine, from, to)) {
            return false;
        }
    }
    return true;
}

static bool show_pattern(const struct walk *walk, struct comb region, const struct pattern *pattern,
                         bool member, size_t start, size_t end)
{
    for (size_t edge = member; edge <= pattern->count; edge += 2) {
        const size_t low = edge == 0 ? 0 : pattern->edges[edge - 1];
        const size_t high = edge == pattern->count ? pattern->period : pattern->edges[edge];
        const struct comb run = {low, high - low, pattern->period};
        if (low < high && !show_both(walk, region, run, start, end)) {
            return false;
        }
    }
    return true;
}

bool ranges_walk(const ranges *set, const gpubuf_region *region, bool member, ranges_visitor *visit,
                 void *user)
{
    const struct walk walk = {visit, user};
    const struct comb comb = {region->offset, region->bytes, region->stride};
    const size_t end = region_end(region);
    for (size_t start = region->offset; start < end;) {
        const struct stretch *const stretch = ranges_stretch_after(set, start);
        const bool in_gap = !stretch || stretch->start > start;
        const size_t boundary = !stretch ? end : in_gap ? stretch->start : stretch->end;
        const size_t stop = min_size(boundary, end);
        if (!in_gap && stretch->pattern) {
            if (!show_pattern(&walk, comb, stretch->pattern, member, start, stop)) {
                return false;
            }
        } else if (in_gap != member && !show_comb(&walk, comb, start, stop)) {
            return false;
        }
        start = stop;
    }
    return true;
}

static bool stop_at_once(void *user, const gpubuf_region *piece)
{
    (void)user;
    (void)piece;
    return false;
}

bool ranges_any(const ranges *set, const gpubuf_region *region, bool member)
{
    return !ranges_walk(set, region, member, stop_at_once, NULL);
}
