/* Turning a file's bytes into UTF-8 text whose lines end in a line feed. */
#include "config/decode.h"

#include "base/checks.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

enum {
    HIGH_SURROGATE = 0xD800,
    LOW_SURROGATE = 0xDC00,
    SURROGATE_BITS = 10,
    FIRST_PAIRED = 0x10000
};

static size_t put_utf8(uint32_t code, unsigned char *out)
{
    static const unsigned char lead[] = {0, 0xC0, 0xE0, 0xF0};
    const size_t extra = (size_t)(code >= 0x80) + (code >= 0x800) + (code >= FIRST_PAIRED);
    for (size_t i = extra; i > 0; i--) {
        out[i] = (unsigned char)(0x80 | (code & 0x3F));
        code >>= 6;
    }
    out[0] = (unsigned char)(lead[extra] | code);
    return extra + 1;
}

static bool is_surrogate(uint32_t unit, uint32_t first)
{
    return unit >> SURROGATE_BITS == first >> SURROGATE_BITS;
}

/* `bytes` start with a byte order mark. False if they are cut short or a pair is broken. */
static bool from_utf16(const unsigned char *bytes, size_t size, unsigned char *out, size_t *length)
{
    const size_t high_byte = bytes[0] == 0xFF;
    uint32_t high = 0;
    for (size_t at = 2; at + 1 < size; at += 2) {
        uint32_t code = (uint32_t)bytes[at + high_byte] << 8 | bytes[at + 1 - high_byte];
        if (is_surrogate(code, LOW_SURROGATE) != (high != 0)) {
            return false;
        }
        if (is_surrogate(code, HIGH_SURROGATE)) {
            high = code;
            continue;
        }
        if (high) {
            code =
                FIRST_PAIRED + ((high - HIGH_SURROGATE) << SURROGATE_BITS) + code - LOW_SURROGATE;
            high = 0;
        }
        *length += put_utf8(code, out + *length);
    }
    return !high && size % 2 == 0;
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
        const size_t count = sizeof habits / sizeof habits[0];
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
    char *text = calloc(2 * size + 1, 1);
    if (!text) {
        return fail_heap("the configuration");
    }
    const char *problem = NULL;
    size_t length = 0;
    if (size >= 2 && (memcmp(bytes, "\xFF\xFE", 2) == 0 || memcmp(bytes, "\xFE\xFF", 2) == 0)) {
        problem = from_utf16(bytes, size, (unsigned char *)text, &length) ? NULL : "broken UTF-16";
    } else {
        memcpy(text, bytes, size);
        length = size;
    }
    if (strlen(text) < length) {
        problem = "a NUL byte: this is not text, or is UTF-16 without a byte order mark";
    }
    normalise(text);
    if (problem) {
        const size_t line = count_lines(text);
        free(text);
        return fail(GPUBUF_ERROR_CONFIG, "%s:%zu: %s; save the file as UTF-8", file, line, problem);
    }
    *out = text;
    return GPUBUF_OK;
}
