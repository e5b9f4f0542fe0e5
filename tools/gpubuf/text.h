/* Text for people: sizes, and UTF-8 that may be broken. */
#ifndef TOOLS_TEXT_H
#define TOOLS_TEXT_H

#include <stddef.h>
#include <stdint.h>

/* U+FFFD, which stands for a byte that is not UTF-8. */
#define TEXT_REPLACEMENT "\xEF\xBF\xBD"

typedef struct size_text {
    char text[16];
} size_text;

/* Such as "512 B" or "1.25 GiB". Use it in place: `printf("%s", text_of_size(n).text)`. */
size_text text_of_size(uint64_t bytes);

/* The bytes in the character that starts `text`, or 0 if it is not well-formed UTF-8. */
size_t text_character_length(const char *text);

#endif
