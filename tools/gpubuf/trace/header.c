/* Finds a trace's header: the first row that, split at some separator, names the columns. */
#include "tools/gpubuf/trace/header.h"

#include "tools/gpubuf/trace/foreign.h"

#include <strings.h>

const char *const column_names[COLUMN_COUNT] = {"Action", "Pointer", "Size", "Stream", "Device"};

/* A row, seen as a header. */
typedef struct header_match {
    trace_header header;
    int missing_count;    /* of the required columns */
    const char *missing;  /* the name of one of those */
    const char *repeated; /* NULL, or a name that two cells have */
} header_match;

static header_match match_row(const row_reader *rows, char separator)
{
    header_match match = {.header = {.separator = separator, .cell_count = rows->cell_count}};
    for (trace_column column = 0; column < COLUMN_COUNT; column++) {
        size_t position = NO_COLUMN;
        for (size_t i = 0; i < rows->cell_count; i++) {
            if (strcasecmp(rows->cells[i], column_names[column]) == 0) {
                /* Release 0.1.0 reads a file that has Device twice. */
                if (position != NO_COLUMN && column != COLUMN_DEVICE) {
                    match.repeated = column_names[column];
                }
                position = i;
            }
        }
        if (position == NO_COLUMN && column < REQUIRED_COLUMNS) {
            match.missing_count++;
            match.missing = column_names[column];
        }
        match.header.positions[column] = position;
    }
    return match;
}

/* `missing` is NULL, or the one column that kept some row from being the header. */
static bool fail_without_header(const row_reader *rows, const char *missing)
{
    const text_line start = lines_file_start(rows->lines);
    const char *const foreign = missing ? NULL : foreign_kind(start.text, start.length);
    if (foreign) {
        return trace_fail(rows->error, 0, "this is %s", foreign);
    }
    if (trace_has_failed(rows->error)) {
        return false;
    }
    if (missing) {
        return trace_fail(rows->error, 0, "the header has no column named %s", missing);
    }
    if (rows->number == 1) {
        return trace_fail(rows->error, 0, "the trace is empty");
    }
    return trace_fail(rows->error, 0,
                      "none of the first %d rows is a header like Action,Pointer,Size,Stream",
                      TRACE_MAX_TITLE_ROWS);
}

bool header_read(row_reader *rows, trace_header *out)
{
    const char *missing = NULL;
    while (rows->number <= TRACE_MAX_TITLE_ROWS && rows_next_line(rows)) {
        for (const char *separator = ",;\t|"; *separator; separator++) {
            if (!rows_split_line(rows, *separator)) {
                return false;
            }
            const header_match match = match_row(rows, *separator);
            if (match.missing_count == 0) {
                *out = match.header;
                return !match.repeated || trace_fail(rows->error, rows->number,
                                                     "two columns are named %s", match.repeated);
            }
            missing = match.missing_count == 1 ? match.missing : missing;
        }
    }
    return fail_without_header(rows, missing);
}
