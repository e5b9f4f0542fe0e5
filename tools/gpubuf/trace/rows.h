/* The rows of a CSV file, split into cells by libcsv. */
#ifndef TOOLS_GPUBUF_TRACE_ROWS_H
#define TOOLS_GPUBUF_TRACE_ROWS_H

#include "tools/gpubuf/trace/lines.h"

#include <csv.h>

enum {
    ROWS_MAX_CELLS = 1024 /* later cells are ignored */
};

typedef struct row_reader {
    line_reader *lines;
    trace_error *error;
    struct csv_parser parser;
    uint32_t number;  /* of the current row, from 1 */
    text_line line;   /* its last line */
    bool is_complete; /* libcsv has seen its end */
    size_t cell_count;
    char *cells[ROWS_MAX_CELLS]; /* unquoted and trimmed; they lie in `cell_text` */
    size_t cell_bytes;
    char cell_text[TRACE_MAX_ROW_BYTES + 2]; /* and a line end in an open quote, and a NUL */
} row_reader;

/* Takes over the descriptor. NULL on failure. Every failure, later too, is worded in `error`. */
row_reader *rows_open(int descriptor, trace_error *error);
void rows_close(row_reader *self);

/*
 * Reads a row, whose quoted cells may hold line ends. False at the end, and on failure. If the file
 * ends within the row's first line and inside quotes, the row is given, but is not complete.
 */
bool rows_next(row_reader *self, char separator);

/*
 * For use while the separator is unknown: the first reads one line as a row, and the second splits
 * it, as often as need be. A quote that is left open ends with the line.
 */
bool rows_next_line(row_reader *self);
bool rows_split_line(row_reader *self, char separator);

/* A cell of the current row; "" past its end. */
static inline const char *rows_cell(const row_reader *self, size_t position)
{
    return position < self->cell_count ? self->cells[position] : "";
}

#endif
