/* The rows of a CSV file, plain or gzip, as programs and spreadsheets write it. */
#include "tools/gpubuf/trace/rows.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    NO_BREAK_SPACE = 0xA0,
    NARROW_NO_BREAK_SPACE = 0x202F,
    LAST_ASCII = 0x7F,
};

bool trace_fail(trace_error *error, uint32_t row, const char *format, ...)
{
    const int used = row ? snprintf(error->text, sizeof error->text, "row %u: ", row) : 0;
    va_list values;
    va_start(values, format);
    vsnprintf(error->text + used, sizeof error->text - (size_t)used, format, values);
    va_end(values);
    /* The message quotes the file, which must not be able to steer a terminal. */
    for (char *at = error->text; *at; at++) {
        *at = (char)(*at >= ' ' && *at <= '~' ? *at : '?');
    }
    return false;
}

/* Skips `mark` if the file goes on with it. */
static bool skip_mark(gzFile file, const char *mark)
{
    size_t matched = 0;
    int byte = EOF;
    while (mark[matched] && (byte = gzgetc(file)) == (unsigned char)mark[matched]) {
        matched++;
    }
    if (!mark[matched]) {
        return true;
    }
    if (byte != EOF) {
        gzungetc(byte, file);
    }
    while (matched) {
        gzungetc((unsigned char)mark[--matched], file);
    }
    return false;
}

rows *rows_open(int descriptor, trace_error *error)
{
    rows *const self = calloc(1, sizeof *self);
    gzFile file = self ? gzdopen(descriptor, "rb") : NULL;
    if (!file) {
        free(self);
        close(descriptor);
        trace_fail(error, 0, "out of memory");
        return NULL;
    }
    self->file = file;
    self->error = error;
    if (skip_mark(file, "\xFF\xFE")) {
        self->encoding = ENCODING_UTF16_LITTLE;
    } else if (skip_mark(file, "\xFE\xFF")) {
        self->encoding = ENCODING_UTF16_BIG;
    } else {
        skip_mark(file, "\xEF\xBB\xBF");
    }
    return self;
}

void rows_close(rows *self)
{
    gzclose(self->file);
    free(self);
}

/* All that a trace means is in ASCII, so of UTF-16 no more is kept. */
static int next_character(rows *self)
{
    const int first = gzgetc(self->file);
    if (self->encoding == ENCODING_BYTES || first == EOF) {
        return first;
    }
    const int second = gzgetc(self->file);
    if (second == EOF) {
        return '?';
    }
    const int unit =
        self->encoding == ENCODING_UTF16_LITTLE ? second << 8 | first : first << 8 | second;
    if (unit == NO_BREAK_SPACE || unit == NARROW_NO_BREAK_SPACE) {
        return ' ';
    }
    return unit <= LAST_ASCII ? unit : '?';
}

static bool ended_well(const rows *self)
{
    const int cause = errno;
    int status = Z_OK;
    gzerror(self->file, &status);
    if (status == Z_ERRNO) {
        return trace_fail(self->error, 0, "%s", strerror(cause));
    }
    return status == Z_OK || trace_fail(self->error, self->number, "the gzip data is %s",
                                        status == Z_BUF_ERROR ? "cut short" : "damaged");
}

/* Adds a line to the text. False if there is none, and on failure. */
static bool append_line(rows *self)
{
    const size_t start = self->length;
    int character = next_character(self);
    if (character == '\n' && self->after_return) {
        character = next_character(self);
    }
    for (; character != EOF && character != '\n' && character != '\r';
         character = next_character(self)) {
        if (character == '\0') {
            return trace_fail(self->error, self->number,
                              "this is not text; save the trace as CSV, in UTF-8");
        }
        if (self->length == TRACE_MAX_ROW_BYTES) {
            return trace_fail(self->error, self->number, "a row may have at most %d bytes",
                              TRACE_MAX_ROW_BYTES);
        }
        self->text[self->length++] = (char)character;
    }
    self->text[self->length] = '\0';
    self->after_return = character == '\r';
    self->bytes_read += self->length - start + 1;
    if (self->bytes_read > TRACE_MAX_TEXT_BYTES) {
        return trace_fail(self->error, self->number, ROWS_TOO_MUCH_TEXT);
    }
    return character != EOF || (ended_well(self) && self->length > start);
}

bool rows_next(rows *self)
{
    self->length = 0;
    self->number++;
    return append_line(self) &&
           (self->number <= TRACE_MAX_ROWS ||
            trace_fail(self->error, 0, "a trace may have at most %d rows", TRACE_MAX_ROWS));
}

/* The bytes in the space that starts `text`, or 0. Spreadsheets put no-break ones in numbers. */
static size_t space_length(const char *text)
{
    if (*text == ' ' || *text == '\t' || (unsigned char)*text == NO_BREAK_SPACE) {
        return 1;
    }
    if ((unsigned char)*text <= LAST_ASCII) {
        return 0;
    }
    if (strncmp(text, "\xC2\xA0", 2) == 0) {
        return 2;
    }
    return strncmp(text, "\xE2\x80\xAF", 3) == 0 ? 3 : 0;
}

/* Copies one cell to `*to`. Returns what ends it, or NULL if its quotes stay open. */
static const char *copy_cell(const char *from, char separator, char **to)
{
    char *const start = *to;
    char *end = start;
    bool quoted = false;
    while (*from && (quoted || *from != separator)) {
        const size_t space = space_length(from);
        if (space && end > start) {
            *end++ = ' ';
        } else if (*from == '"' && quoted && from[1] == '"') {
            *end++ = *from++;
        } else if (*from == '"' && (quoted || end == start)) {
            quoted = !quoted;
        } else if (!space) {
            *end++ = *from;
        }
        from += space ? space : 1;
    }
    while (end > start && end[-1] == ' ') {
        end--;
    }
    *end = '\0';
    *to = end + 1;
    return quoted ? NULL : from;
}

bool rows_split(rows *self, char separator)
{
    char *to = self->cell_text;
    self->cell_count = 0;
    for (const char *from = self->text;; from++) {
        if (self->cell_count < ROWS_MAX_CELLS) {
            self->cells[self->cell_count++] = to;
        }
        from = copy_cell(from, separator, &to);
        if (!from || !*from) {
            return from != NULL;
        }
    }
}

bool rows_next_split(rows *self, char separator)
{
    enum {
        MAX_LINES_IN_ROW = 100
    };
    if (!rows_next(self)) {
        return false;
    }
    for (int lines = 1; !rows_split(self, separator); lines++) {
        if (lines == MAX_LINES_IN_ROW || self->length == TRACE_MAX_ROW_BYTES) {
            return trace_fail(self->error, self->number, "a quote is never closed");
        }
        self->text[self->length++] = ' ';
        if (!append_line(self)) {
            return !self->error->text[0] &&
                   trace_fail(self->error, self->number, "a quote is never closed");
        }
    }
    return true;
}

const char *rows_cell(const rows *self, size_t column)
{
    return column < self->cell_count ? self->cells[column] : "";
}
