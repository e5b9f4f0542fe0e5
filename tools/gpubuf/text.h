/* Sizes as people read them. */
#ifndef TOOLS_GPUBUF_TEXT_H
#define TOOLS_GPUBUF_TEXT_H

#include <stdint.h>

typedef struct size_text {
    char text[16];
} size_text;

/* Such as "512 B" or "1.25 GiB". Use it in place: `printf("%s", text_of_size(n).text)`. */
size_text text_of_size(uint64_t bytes);

#endif
