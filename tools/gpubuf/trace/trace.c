/* Reads a trace: decides what each row below the header means, and hands it to the builder. */
#include "tools/gpubuf/trace/trace.h"

#include "tools/gpubuf/trace/builder.h"
#include "tools/gpubuf/trace/cells.h"
#include "tools/gpubuf/trace/header.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

typedef struct trace_reader {
    row_reader *rows;
    trace_header header;
    size_t fewest_cells; /* that the header, or any row so far, has by cells_begun() */
    trace_builder builder;
} trace_reader;

#define FAIL(self, ...) trace_fail((self)->rows->error, (self)->rows->number, __VA_ARGS__)

static const char *cell(const trace_reader *self, trace_column column)
{
    return rows_cell(self->rows, self->header.positions[column]);
}

/* Spreadsheets separate by semicolons where the comma is the decimal mark. */
static char decimal_mark(const trace_reader *self)
{
    return self->header.separator == ';' ? ',' : '.';
}

/* `problem` is what a parser of cells.h returned. */
static bool check_cell(const trace_reader *self, trace_column column, const char *problem)
{
    if (problem && !*cell(self, column)) {
        return FAIL(self, "the %s is missing", column_names[column]);
    }
    return !problem ||
           FAIL(self, "the %s '%.40s' %s", column_names[column], cell(self, column), problem);
}

static bool read_stream(const trace_reader *self, trace_row *row)
{
    const char *text = cell(self, COLUMN_STREAM);
    return !*text || check_cell(self, COLUMN_STREAM, cell_handle(text, &row->stream));
}

/* Other tools' logs may have a column of that name with "cuda:0" or a model in it. */
static int read_device(trace_reader *self)
{
    const char *text = cell(self, COLUMN_DEVICE);
    uint64_t device = 0;
    if (!*text) {
        return ROW_NO_DEVICE;
    }
    if (!cell_size(text, decimal_mark(self), &device) && device < TRACE_MAX_DEVICES) {
        return (int)device;
    }
    if (!self->builder.result.first_odd_device_row) {
        self->builder.result.first_odd_device_row = self->rows->number;
    }
    return ROW_NO_DEVICE;
}

static bool read_free(trace_reader *self, trace_row *row)
{
    handle_node *const block = builder_find_block(&self->builder, row);
    if (!block) {
        self->builder.result.unknown_frees += row->pointer != 0;
        return true;
    }
    return read_stream(self, row) && builder_free(&self->builder, row, block);
}

static bool read_allocation(trace_reader *self, trace_row *row)
{
    if (!check_cell(self, COLUMN_SIZE,
                    cell_size(cell(self, COLUMN_SIZE), decimal_mark(self), &row->bytes))) {
        return false;
    }
    if (!row->pointer && !row->bytes) {
        return true; /* RMM's answer to a request for nothing */
    }
    return read_stream(self, row) && builder_allocate(&self->builder, row);
}

static bool is_blank_from(const row_reader *rows, size_t first)
{
    while (first < rows->cell_count && !*rows->cells[first]) {
        first++;
    }
    return first >= rows->cell_count;
}

/* A spreadsheet's errors, such as #REF!, are not comments. */
static bool is_comment(const char *first_cell)
{
    return first_cell[0] == '#' && (first_cell[1] == ' ' || !first_cell[1]);
}

/* The row's cells, less the last if the row needs it and it has no digit or letter yet. */
static size_t cells_begun(const trace_reader *self)
{
    assert(self->rows->cell_count > 0);
    const size_t last = self->rows->cell_count - 1;
    const char *text = self->rows->cells[last];
    if (*text && strcasecmp(text, "0x") != 0) {
        return last + 1;
    }
    const bool needs_size = strcasecmp(cell(self, COLUMN_ACTION), "allocate") == 0;
    for (trace_column column = 0; column < COLUMN_COUNT; column++) {
        if (self->header.positions[column] == last && (column != COLUMN_SIZE || needs_size)) {
            return last;
        }
    }
    return last + 1;
}

/*
 * Whether the writer was stopped inside this row. Editors also save files with no final line end,
 * so the row must besides be shorter than the header and every row above it.
 */
static bool is_cut(trace_reader *self)
{
    const size_t cells = cells_begun(self);
    const bool is_shortest = cells < self->fewest_cells;
    self->fewest_cells = is_shortest ? cells : self->fewest_cells;
    return !self->rows->line.has_ending && (is_shortest || !self->rows->is_complete);
}

static bool read_row(trace_reader *self)
{
    const bool repeats_header =
        strcasecmp(cell(self, COLUMN_ACTION), column_names[COLUMN_ACTION]) == 0;
    if (repeats_header || is_blank_from(self->rows, 0) || is_comment(rows_cell(self->rows, 0))) {
        return true;
    }
    if (is_cut(self)) {
        self->builder.result.cut_row = self->rows->number;
        return true;
    }
    if (!is_blank_from(self->rows, self->header.cell_count)) {
        return FAIL(self, "there are more cells than the header's %zu", self->header.cell_count);
    }
    trace_action action = ACTION_FAILURE;
    if (!check_cell(self, COLUMN_ACTION, cell_action(cell(self, COLUMN_ACTION), &action))) {
        return false;
    }
    if (action == ACTION_FAILURE) {
        self->builder.result.failed_allocations++;
        return true;
    }
    trace_row row = {.number = self->rows->number, .device = read_device(self)};
    if (!check_cell(self, COLUMN_POINTER, cell_handle(cell(self, COLUMN_POINTER), &row.pointer))) {
        return false;
    }
    return action == ACTION_FREE ? read_free(self, &row) : read_allocation(self, &row);
}

bool trace_read_descriptor(int descriptor, trace *out, trace_error *error)
{
    error->text[0] = '\0';
    trace_reader self = {.rows = rows_open(descriptor, error), .builder = {.error = error}};
    if (!self.rows) {
        return false;
    }
    bool going = header_read(self.rows, &self.header);
    self.fewest_cells = self.header.cell_count;
    while (going) {
        going = rows_next(self.rows, self.header.separator) && read_row(&self);
    }
    rows_close(self.rows);
    trace result = builder_finish(&self.builder);
    if (trace_has_failed(error)) {
        trace_free(&result);
        return false;
    }
    *out = result;
    return true;
}

bool trace_read(const char *path, trace *out, trace_error *error)
{
    const int descriptor =
        strcmp(path, "-") == 0 ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    return descriptor >= 0 ? trace_read_descriptor(descriptor, out, error)
                           : trace_fail(error, 0, "%s", strerror(errno));
}

void trace_free(trace *self)
{
    free(self->events);
    *self = (trace){0};
}
