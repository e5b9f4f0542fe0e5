/* Cutting regions into pieces. */
#include "plugins/support/ranges/split.h"

enum {
    /*
     * Going by runs joins nothing, so a pattern about as fine as the region would make a piece of
     * each row. It must be this many times coarser.
     */
    COARSER_FOR_RUNS = 4
};

/* One call of split_by_pattern. */
typedef struct splitter {
    const pattern *columns;
    bool inside;
    const piece_sink *sink;
} splitter;

/* Bytes that are all wanted, with the unwanted one at `end` after them. */
typedef struct run {
    size_t start, end;
} run;

static bool stop(void *user, const gpubuf_region *piece)
{
    (void)user;
    (void)piece;
    return false;
}

const piece_sink refuse_any_piece = {stop, NULL};

static bool show_rows(const piece_sink *sink, size_t offset, size_t bytes, size_t rows,
                      size_t stride)
{
    if (rows == 0) {
        return true;
    }
    const gpubuf_region piece = region_of_rows(offset, bytes, rows, stride);
    return sink->visit(sink->user, &piece);
}

static bool show_bytes(const piece_sink *sink, size_t start, size_t end)
{
    return start >= end || show_rows(sink, start, end - start, 1, 0);
}

bool split_between(const gpubuf_region *region, size_t start, size_t end, const piece_sink *sink)
{
    start = max_size(start, region->offset);
    end = min_size(end, region_end(region));
    if (start >= end || region->rows == 1) {
        return show_bytes(sink, start, end);
    }
    size_t row = start - (start - region->offset) % region->stride;
    if (row < start) {
        if (!show_bytes(sink, start, min_size(row + region->bytes, end))) {
            return false;
        }
        row += region->stride;
    }
    const size_t rows =
        row + region->bytes <= end ? (end - row - region->bytes) / region->stride + 1 : 0;
    return show_rows(sink, row, region->bytes, rows, region->stride) &&
           show_bytes(sink, row + rows * region->stride, end);
}

/* The first from `offset` on, cut off at `limit`. It starts at or past `limit` if there is none. */
static run next_run(const splitter *by, size_t offset, size_t limit)
{
    const size_t start = offset < limit ? pattern_next(by->columns, offset, by->inside) : limit;
    return (run){start, start < limit
                            ? min_size(pattern_next(by->columns, start, !by->inside), limit)
                            : limit};
}

/* Each run of one period makes one piece with its repetitions, and perhaps a last part. */
static bool split_row(const splitter *by, size_t start, size_t end)
{
    const size_t period = by->columns->period;
    run each = next_run(by, start, end);
    const size_t a_period_on = start + period - 1; /* in the column just before `start` */
    if (each.start == start && pattern_next(by->columns, a_period_on, by->inside) == a_period_on) {
        /* The row begins in the middle of a run, so its repetitions are longer than this one. */
        if (!show_bytes(by->sink, start, each.end)) {
            return false;
        }
        each = next_run(by, each.end, end);
    }
    for (const size_t first = each.start; each.start < end && each.start - first < period;
         each = next_run(by, each.end, end)) {
        const size_t rows = (end - each.start - 1) / period + 1;
        const gpubuf_region all = region_of_rows(each.start, each.end - each.start, rows, period);
        if (!split_between(&all, start, end, by->sink)) {
            return false;
        }
    }
    return true;
}

static bool split_by_classes(const splitter *by, const gpubuf_region *region, size_t classes)
{
    for (size_t row = 0; row < classes; row++) {
        const size_t start = region->offset + row * region->stride;
        const size_t end = start + region->bytes;
        const size_t rows = (region->rows - row - 1) / classes + 1;
        for (run each = next_run(by, start, end); each.start < end;
             each = next_run(by, each.end, end)) {
            if (!show_rows(by->sink, each.start, each.end - each.start, rows,
                           classes * region->stride)) {
                return false;
            }
        }
    }
    return true;
}

static bool split_by_runs(const splitter *by, const gpubuf_region *region)
{
    const size_t end = region_end(region);
    for (run each = next_run(by, region->offset, end); each.start < end;
         each = next_run(by, each.end, end)) {
        if (!split_between(region, each.start, each.end, by->sink)) {
            return false;
        }
    }
    return true;
}

static bool split_by_rows(const splitter *by, const gpubuf_region *region)
{
    size_t first_whole = region->offset; /* of the rows just passed that were wanted whole */
    size_t whole_rows = 0;
    for (size_t row = 0; row < region->rows; row++) {
        const size_t start = region->offset + row * region->stride;
        const size_t end = start + region->bytes;
        if (pattern_next(by->columns, start, !by->inside) >= end) {
            whole_rows++;
            continue;
        }
        if (!show_rows(by->sink, first_whole, region->bytes, whole_rows, region->stride) ||
            !split_row(by, start, end)) {
            return false;
        }
        first_whole = start + region->stride;
        whole_rows = 0;
    }
    return show_rows(by->sink, first_whole, region->bytes, whole_rows, region->stride);
}

/* About how many runs lie in so many bytes. */
static double runs_in(const pattern *columns, size_t bytes)
{
    return (double)bytes / (double)columns->period * (double)columns->count / 2 + 1;
}

bool split_by_pattern(const gpubuf_region *region, const pattern *columns, bool inside,
                      const piece_sink *sink)
{
    const splitter by = {columns, inside, sink};
    if (region->rows == 1) {
        return split_row(&by, region->offset, region_end(region));
    }
    const size_t classes = region_row_classes(region, columns->period);
    const double steps_by_classes = (double)classes * runs_in(columns, region->bytes);
    const double steps_by_runs = runs_in(columns, region_end(region) - region->offset);
    /* A long row repeats the runs of one period. */
    const double steps_by_rows =
        (double)region->rows * runs_in(columns, min_size(region->bytes, columns->period));
    if (steps_by_classes < steps_by_rows && steps_by_classes <= steps_by_runs) {
        return split_by_classes(&by, region, classes);
    }
    return steps_by_runs * COARSER_FOR_RUNS <= steps_by_rows ? split_by_runs(&by, region)
                                                             : split_by_rows(&by, region);
}
