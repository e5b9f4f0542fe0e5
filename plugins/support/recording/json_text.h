/* Users' text as a JSON string. Labels and paths may hold any bytes, and jansson takes only UTF-8.
 */
#ifndef PLUGINS_SUPPORT_RECORDING_JSON_TEXT_H
#define PLUGINS_SUPPORT_RECORDING_JSON_TEXT_H

#include "common/utf8.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

/*
 * The characters of `text` that start within `max_bytes`, with U+FFFD for each byte that is not
 * UTF-8. NULL if malloc fails.
 */
static inline json_t *json_of_text_prefix(const char *text, size_t max_bytes)
{
    const size_t replacement_bytes = strlen(TEXT_REPLACEMENT);
    const size_t bytes = strnlen(text, max_bytes);
    char *const valid = malloc(replacement_bytes * (bytes + 1));
    if (!valid) {
        return NULL;
    }
    char *end = valid;
    for (const char *at = text; at < text + bytes;) {
        const size_t length = text_character_length(at);
        end = length ? mempcpy(end, at, length) : mempcpy(end, TEXT_REPLACEMENT, replacement_bytes);
        at += length ? length : 1;
    }
    json_t *const string = json_stringn(valid, (size_t)(end - valid));
    free(valid);
    return string;
}

#endif
