/*
 * Turns a file's bytes into lines, a piece at a time.
 *
 *     zlib ──> `bytes` ──> iconv, if it is UTF-16 ──> `text`: | lines given | next line ... |
 *                                                                           start          end
 */
#include "tools/gpubuf/trace/lines.h"

#include "common/compiler.h"
#include "common/utf16.h"

#include <assert.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

enum {
    PIECE_BYTES = 64 << 10,
    FILE_START_BYTES = 16 << 10,
    PIECE_TEXT_BYTES = PIECE_BYTES / UTF16_UNIT_BYTES * UTF8_BYTES_PER_UTF16_UNIT,
};

#define TOO_MUCH_TEXT "a trace may have at most 4 GiB of text"
#define UTF8_BYTE_ORDER_MARK "\xEF\xBB\xBF"

struct line_reader {
    gzFile file;
    trace_error *error;
    const char *utf16; /* its encoding, or NULL */
    bool has_begun, has_ended;
    int system_error;  /* errno, if reading failed */
    bool after_return; /* the last line ended with CR, so an LF is part of that ending */
    uint64_t text_read;
    size_t byte_count; /* between pieces, the start of a UTF-16 character */
    char bytes[PIECE_BYTES];
    size_t file_start_bytes;
    char file_start[FILE_START_BYTES];
    char *start, *end; /* `*end` is a NUL */
    char text[TRACE_MAX_ROW_BYTES + PIECE_TEXT_BYTES + 1];
};

line_reader *lines_open(int descriptor, trace_error *error)
{
    struct stat status;
    const bool is_too_large =
        fstat(descriptor, &status) == 0 && (uint64_t)status.st_size > TRACE_MAX_TEXT_BYTES;
    line_reader *const self = is_too_large ? NULL : calloc(1, sizeof *self);
    gzFile file = self ? gzdopen(descriptor, "rb") : NULL;
    if (!file) {
        free(self);
        close(descriptor);
        trace_fail(error, 0, "%s", is_too_large ? TOO_MUCH_TEXT : "out of memory");
        return NULL;
    }
    self->file = file;
    self->error = error;
    self->start = self->end = self->text;
    return self;
}

void lines_close(line_reader *self)
{
    gzclose(self->file);
    free(self);
}

/* Returns how many bytes it takes. */
static size_t read_byte_order_mark(line_reader *self)
{
    self->utf16 = utf16_encoding_of(self->bytes, self->byte_count);
    if (self->utf16) {
        return UTF16_UNIT_BYTES;
    }
    const size_t length = strlen(UTF8_BYTE_ORDER_MARK);
    return memcmp(self->bytes, UTF8_BYTE_ORDER_MARK, length) == 0 ? length : 0;
}

/* All that a trace means is in ASCII, so a broken character need be no more than a '?'. */
static bool append_utf16(line_reader *self, char *from, size_t left)
{
    while (left) {
        size_t room = (size_t)(self->text + sizeof self->text - 1 - self->end);
        const int cause = utf16_to_utf8(self->utf16, &from, &left, &self->end, &room);
        assert(cause != E2BIG);
        if (cause == ENOTSUP) {
            return trace_fail(self->error, 0, "iconv cannot read UTF-16 here; save it as UTF-8");
        }
        if (cause == 0 || (cause == EINVAL && !self->has_ended)) {
            break;
        }
        const size_t skipped = min_size(left, UTF16_UNIT_BYTES);
        *self->end++ = '?';
        from += skipped;
        left -= skipped;
    }
    memmove(self->bytes, from, left);
    self->byte_count = left;
    return true;
}

/* Moves the unfinished line to the front, and adds the next piece of the file. */
static bool read_piece(line_reader *self)
{
    const size_t kept = (size_t)(self->end - self->start);
    assert(kept <= TRACE_MAX_ROW_BYTES && !self->has_ended);
    self->start = memmove(self->text, self->start, kept);
    self->end = self->start + kept;

    const unsigned wanted = (unsigned)(PIECE_BYTES - self->byte_count);
    const int got = gzread(self->file, self->bytes + self->byte_count, wanted);
    self->system_error = errno;
    self->has_ended = got != (int)wanted;
    self->byte_count += got > 0 ? (size_t)got : 0;
    const size_t mark = self->has_begun ? 0 : read_byte_order_mark(self);
    if (!self->utf16) {
        self->end = mempcpy(self->end, self->bytes + mark, self->byte_count - mark);
        self->byte_count = 0;
    } else if (!append_utf16(self, self->bytes + mark, self->byte_count - mark)) {
        return false;
    }
    *self->end = '\0';
    if (!self->has_begun) {
        self->file_start_bytes = min_size((size_t)(self->end - self->text), FILE_START_BYTES);
        memcpy(self->file_start, self->text, self->file_start_bytes);
    }
    self->has_begun = true;
    return true;
}

static bool ended_well(const line_reader *self, uint32_t row)
{
    int status = Z_OK;
    gzerror(self->file, &status);
    if (status == Z_ERRNO) {
        return trace_fail(self->error, 0, "%s", strerror(self->system_error));
    }
    return status == Z_OK || trace_fail(self->error, row, "the gzip data is %s",
                                        status == Z_BUF_ERROR ? "cut short" : "damaged");
}

/* Reads on until the text holds a whole line, or the rest of the file. NULL on failure. */
static char *find_line_end(line_reader *self, uint32_t row)
{
    for (;;) {
        if (self->after_return && self->start < self->end) {
            self->start += *self->start == '\n';
            self->after_return = false;
        }
        char *const stop = self->start + strcspn(self->start, "\r\n");
        if (stop - self->start > TRACE_MAX_ROW_BYTES) {
            trace_fail(self->error, row, "a row may have at most %d bytes", TRACE_MAX_ROW_BYTES);
            return NULL;
        }
        if (stop < self->end && *stop == '\0') {
            trace_fail(self->error, row, "this is not text; save the trace as CSV, in UTF-8");
            return NULL;
        }
        if (stop < self->end) {
            return stop;
        }
        if (self->has_ended) {
            return ended_well(self, row) && stop > self->start ? stop : NULL;
        }
        if (!read_piece(self)) {
            return NULL;
        }
    }
}

bool lines_next(line_reader *self, uint32_t row, text_line *out)
{
    char *const stop = find_line_end(self, row);
    if (!stop) {
        return false;
    }
    *out = (text_line){.text = self->start,
                       .length = (size_t)(stop - self->start),
                       .has_ending = stop < self->end};
    self->after_return = *stop == '\r';
    self->start = stop + out->has_ending;
    *stop = '\0';
    self->text_read += out->length + 1;
    return self->text_read <= TRACE_MAX_TEXT_BYTES || trace_fail(self->error, row, TOO_MUCH_TEXT);
}

text_line lines_file_start(line_reader *self)
{
    return (text_line){.text = self->file_start, .length = self->file_start_bytes};
}
