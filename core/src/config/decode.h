/* Turning a file's bytes into UTF-8 text whose lines end in a line feed. */
#ifndef CORE_SRC_CONFIG_DECODE_H
#define CORE_SRC_CONFIG_DECODE_H

#include <gpubuf/types.h>

/* The caller frees `*out`. `file` is for errors. */
gpubuf_status decode_text(const char *file, const unsigned char *bytes, size_t size, char **out);

#endif
