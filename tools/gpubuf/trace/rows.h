/* The rows of a CSV file, plain or gzip, as programs and spreadsheets write it. */
#ifndef TOOLS_TRACE_ROWS_H
#define TOOLS_TRACE_ROWS_H

#include "tools/gpubuf/trace/trace.h"

#include <zlib.h>

enum {
    ROWS_MAX_CELLS = 1024
};

#define ROWS_TOO_MUCH_TEXT "a trace may have at most 4 GiB of text"

typedef struct rows {
    gzFile file;
    trace_error *error; /* not empty once anything has failed */
    enum {
        ENCODING_BYTES,
        ENCODING_UTF16_LITTLE,
        ENCODING_UTF16_BIG
    } encoding;
    bool after_return; /* the last line ended with CR, so an LF is part of that ending */
    uint64_t bytes_read;
    uint32_t number; /* of the current row */
    size_t length;
    char text[TRACE_MAX_ROW_BYTES + 1];
    size_t cell_count;
    const char *cells[ROWS_MAX_CELLS]; /* unquoted and trimmed */
    char cell_text[TRACE_MAX_ROW_BYTES + 1];
} rows;

/* Takes over the descriptor. NULL on failure. */
rows *rows_open(int descriptor, trace_error *error);
void rows_close(rows *self);

/* Reads the next line. False at the end, and on failure. */
bool rows_next(rows *self);

/* Splits the current line into cells. False if it ends inside quotes. */
bool rows_split(rows *self, char separator);

/* rows_next and rows_split, for a row whose quoted cells may hold line ends. */
bool rows_next_split(rows *self, char separator);

/* A cell of the current row; "" past its end. */
const char *rows_cell(const rows *self, size_t column);

/* Words a failure and returns false. `row` is left out if it is 0. */
bool trace_fail(trace_error *error, uint32_t row, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#endif
