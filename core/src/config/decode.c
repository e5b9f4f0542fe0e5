/* Turning a file's bytes into UTF-8 text whose lines end in a line feed. */
#include "core/src/config/decode.h"

#include "common/utf16.h"
#include "core/src/base/checks.h"
#include "core/src/base/text.h"

#include <stdlib.h>
#include <string.h>

/* Returns NULL, or what is wrong with the bytes. `out` then has the text up to that point. */
static const char *convert(const unsigned char *bytes, size_t size, char *out, size_t room)
{
    const char *const encoding = utf16_encoding_of(bytes, size);
    char *end = out;
    int cause = 0;
    if (encoding) {
        char *from = (char *)(uintptr_t)bytes; /* iconv does not write to it */
        cause = utf16_to_utf8(encoding, &from, &size, &end, &room);
    } else {
        end = mempcpy(out, bytes, size);
    }
    if (out + strlen(out) < end) {
        return "a NUL byte: this is not text, or is UTF-16 without a byte order mark";
    }
    if (cause == ENOTSUP) {
        return "UTF-16, which this C library cannot convert";
    }
    return cause ? "broken UTF-16" : NULL;
}

/* Ends every line with a line feed, and drops what editors add unseen. */
static void normalise(char *text)
{
    static const struct {
        const char *found;
        const char *meant;
    } habits[] = {
        {"\r\n", "\n"},
        {"\r", "\n"},
        {"\f", " "},
        {"\xEF\xBB\xBF", ""}, /* a byte order mark, also where two files were joined */
    };
    char *out = text;
    while (*text) {
        const size_t count = COUNT_OF(habits);
        size_t i = 0;
        while (i < count && !starts_with(text, habits[i].found)) {
            i++;
        }
        if (i == count) {
            *out++ = *text++;
        } else {
            text += strlen(habits[i].found);
            out = mempcpy(out, habits[i].meant, strlen(habits[i].meant));
        }
    }
    *out = '\0';
}

static size_t count_lines(const char *text)
{
    size_t lines = 1;
    for (; *text; text++) {
        lines += *text == '\n';
    }
    return lines;
}

gpubuf_status decode_text(const char *file, const unsigned char *bytes, size_t size, char **out)
{
    const size_t room = (size / UTF16_UNIT_BYTES + 1) * UTF8_BYTES_PER_UTF16_UNIT;
    char *text = calloc(room + 1, 1);
    if (!text) {
        return fail_malloc("the configuration");
    }
    const char *problem = convert(bytes, size, text, room);
    normalise(text);
    if (problem) {
        const size_t line = count_lines(text);
        free(text);
        return fail(GPUBUF_ERROR_CONFIG, "%s:%zu: %s; save the file as UTF-8", file, line, problem);
    }
    *out = text;
    return GPUBUF_OK;
}
