/* Feeds lines to libcsv, and keeps the cells that it gives back. */
#include "tools/gpubuf/trace/rows.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

enum {
    /* A note in a cell has a few lines. Far more mean a stray quote, which would swallow rows. */
    MAX_LINES_IN_ROW = 100
};

row_reader *rows_open(int descriptor, trace_error *error)
{
    line_reader *const lines = lines_open(descriptor, error);
    if (!lines) {
        return NULL;
    }
    row_reader *const self = calloc(1, sizeof *self);
    if (!self) {
        lines_close(lines);
        trace_fail(error, 0, "out of memory");
        return NULL;
    }
    self->lines = lines;
    self->error = error;
    (void)csv_init(&self->parser, CSV_STRICT | CSV_REPALL_NL);
    return self;
}

void rows_close(row_reader *self)
{
    csv_free(&self->parser);
    lines_close(self->lines);
    free(self);
}

/* Spreadsheets put no-break spaces in numbers: in Latin-1 or UTF-8, and narrow ones. */
static size_t no_break_space_length(const char *text)
{
    if (*text == '\xA0') {
        return 1;
    }
    if (*text == '\xC2' && text[1] == '\xA0') {
        return 2;
    }
    return *text == '\xE2' && text[1] == '\x80' && text[2] == '\xAF' ? 3 : 0;
}

static void make_spaces_plain(text_line *line)
{
    char *to = strpbrk(line->text, "\xA0\xC2\xE2");
    if (!to) {
        return;
    }
    for (const char *from = to; *from; to++) {
        const size_t space = no_break_space_length(from);
        *to = (char)(space ? ' ' : *from);
        from += space ? space : 1;
    }
    *to = '\0';
    line->length = (size_t)(to - line->text);
}

static void extend_cell(row_reader *self, const char *text, size_t length)
{
    assert(self->cell_count > 0 && self->cell_bytes + length <= sizeof self->cell_text);
    char *const end = mempcpy(self->cell_text + self->cell_bytes - 1, text, length);
    *end = '\0';
    self->cell_bytes += length;
}

static void on_cell(void *text, size_t length, void *user)
{
    row_reader *const self = user;
    if (self->cell_count < ROWS_MAX_CELLS) {
        self->cells[self->cell_count++] = self->cell_text + self->cell_bytes++;
        extend_cell(self, text, length);
    }
}

/* Tabs and line ends become spaces, and spaces around a cell go, even inside its quotes. */
static void trim_cells(row_reader *self)
{
    for (size_t i = 0; i < self->cell_count; i++) {
        char *start = self->cells[i];
        char *end = start;
        for (char *at = start; *at; at++) {
            if (*at == ' ' || *at == '\t' || *at == '\n') {
                *at = ' ';
                start += start == at;
            } else {
                end = at + 1;
            }
        }
        *end = '\0';
        self->cells[i] = start < end ? start : end;
    }
}

static void on_row_end(int ending, void *user)
{
    (void)ending;
    ((row_reader *)user)->is_complete = true;
}

static bool parse(row_reader *self, const char *text, size_t length, size_t *used)
{
    *used = csv_parse(&self->parser, text, length, on_cell, on_row_end, self);
    return *used == length || csv_error(&self->parser) == CSV_EPARSE ||
           trace_fail(self->error, self->number, "out of memory");
}

/*
 * libcsv stops at a misplaced quote, as in `a 5" disk` or `"hello" she said`. The rest of that cell
 * is then taken as it stands. Its lenient mode would instead run on into the rows that follow.
 */
static bool parse_line(row_reader *self, char separator)
{
    const char *at = self->line.text;
    const char *const end = at + self->line.length;
    size_t used = 0;
    while (parse(self, at, (size_t)(end - at), &used)) {
        at += used;
        if (at == end) {
            return parse(self, "\n", 1, &used);
        }
        while (at[-1] == ' ' || (at[-1] == '\t' && separator != '\t')) {
            at--; /* libcsv will trim these off the first part */
        }
        const char *const cell_end = strchrnul(at, separator);
        if (!parse(self, &separator, 1, &used)) {
            return false;
        }
        extend_cell(self, at, (size_t)(cell_end - at));
        if (cell_end == end) {
            (void)csv_fini(&self->parser, NULL, on_row_end, self);
            return true;
        }
        at = cell_end + 1;
    }
    return false;
}

static void begin_row(row_reader *self, char separator)
{
    csv_set_delim(&self->parser, (unsigned char)separator);
    self->is_complete = false;
    self->cell_count = 0;
    self->cell_bytes = 0;
}

static bool read_line(row_reader *self)
{
    if (!lines_next(self->lines, self->number, &self->line)) {
        return false;
    }
    make_spaces_plain(&self->line);
    return true;
}

bool rows_next_line(row_reader *self)
{
    self->number++;
    return read_line(self) &&
           (self->number <= TRACE_MAX_ROWS ||
            trace_fail(self->error, 0, "a trace may have at most %d rows", TRACE_MAX_ROWS));
}

bool rows_split_line(row_reader *self, char separator)
{
    begin_row(self, separator);
    const bool parsed = parse_line(self, separator);
    (void)csv_fini(&self->parser, on_cell, NULL, self);
    trim_cells(self);
    return parsed;
}

bool rows_next(row_reader *self, char separator)
{
    if (!rows_next_line(self)) {
        return false;
    }
    begin_row(self, separator);
    size_t row_bytes = self->line.length;
    for (int lines = 1; parse_line(self, separator); lines++) {
        if (!self->is_complete && lines == 1 && !self->line.has_ending) {
            (void)csv_fini(&self->parser, on_cell, NULL, self);
            trim_cells(self);
            return true;
        }
        if (self->is_complete) {
            trim_cells(self);
            return true;
        }
        if (lines == MAX_LINES_IN_ROW || !read_line(self)) {
            return !trace_has_failed(self->error) &&
                   trace_fail(self->error, self->number, "a quote is never closed");
        }
        row_bytes += 1 + self->line.length;
        if (row_bytes > TRACE_MAX_ROW_BYTES) {
            return trace_fail(self->error, self->number, "a row may have at most %d bytes",
                              TRACE_MAX_ROW_BYTES);
        }
    }
    return false;
}
