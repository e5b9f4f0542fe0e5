/* Finds a trace's header, which tells the separator and where each column is. */
#ifndef TOOLS_GPUBUF_TRACE_HEADER_H
#define TOOLS_GPUBUF_TRACE_HEADER_H

#include "tools/gpubuf/trace/rows.h"

typedef enum trace_column {
    COLUMN_ACTION,
    COLUMN_POINTER,
    COLUMN_SIZE,
    COLUMN_STREAM,
    COLUMN_DEVICE,
    COLUMN_COUNT,
    REQUIRED_COLUMNS = COLUMN_STREAM /* those before it */
} trace_column;

extern const char *const column_names[COLUMN_COUNT];

#define NO_COLUMN SIZE_MAX

typedef struct trace_header {
    char separator;
    size_t cell_count;
    size_t positions[COLUMN_COUNT]; /* of each column among the cells, or NO_COLUMN */
} trace_header;

/* Reads past any title rows, up to and including the header. */
bool header_read(row_reader *rows, trace_header *out);

#endif
