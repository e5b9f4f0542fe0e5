/* UTF-16, in which Windows tools save text, for the readers of settings and of traces. */
#ifndef COMMON_UTF16_H
#define COMMON_UTF16_H

#include <errno.h>
#include <iconv.h>
#include <stddef.h>
#include <string.h>

enum {
    UTF16_UNIT_BYTES = 2,         /* the byte order mark is one unit */
    UTF8_BYTES_PER_UTF16_UNIT = 3 /* at most */
};

/* iconv's name for the encoding, if the file starts with UTF-16's byte order mark; else NULL. */
static inline const char *utf16_encoding_of(const void *bytes, size_t size)
{
    if (size >= UTF16_UNIT_BYTES && memcmp(bytes, "\xFF\xFE", UTF16_UNIT_BYTES) == 0) {
        return "UTF-16LE";
    }
    if (size >= UTF16_UNIT_BYTES && memcmp(bytes, "\xFE\xFF", UTF16_UNIT_BYTES) == 0) {
        return "UTF-16BE";
    }
    return NULL;
}

/*
 * Converts as far as it can, advancing both pointers and lowering both counts, as iconv does.
 * Returns 0, or why it stopped: EILSEQ at a broken surrogate pair, EINVAL at a character that is
 * cut short, E2BIG if `*room` ran out, or ENOTSUP if the C library cannot convert.
 */
static inline int utf16_to_utf8(const char *encoding, char **from, size_t *left, char **to,
                                size_t *room)
{
    iconv_t converter = iconv_open("UTF-8", encoding);
    if (converter == (iconv_t)-1) {
        return ENOTSUP;
    }
    const int cause = iconv(converter, from, left, to, room) == (size_t)-1 ? errno : 0;
    iconv_close(converter);
    return cause;
}

#endif
