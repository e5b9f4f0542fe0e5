/* The lines of a trace's file: plain or gzip, UTF-8 or UTF-16, with any line ending. */
#ifndef TOOLS_GPUBUF_TRACE_LINES_H
#define TOOLS_GPUBUF_TRACE_LINES_H

#include "tools/gpubuf/trace/error.h"

typedef struct line_reader line_reader;

typedef struct text_line {
    char *text; /* without its ending; the caller may change it, until the next line is read */
    size_t length;
    bool has_ending; /* only the file's last line can lack one */
} text_line;

/* Takes over the descriptor. NULL on failure. Every failure, later too, is worded in `error`. */
line_reader *lines_open(int descriptor, trace_error *error);
void lines_close(line_reader *self);

/* False at the end of the file, and on failure, which names `row`. */
bool lines_next(line_reader *self, uint32_t row, text_line *out);

/* The first few KiB of the text, which may hold NULs, even if reading them as lines failed. */
text_line lines_file_start(line_reader *self);

#endif
