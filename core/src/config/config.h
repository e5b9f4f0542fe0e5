/*
 * Reading settings. They come as *lines*, which have no meaning until the core or a plugin declares
 * its *options*. A *section* is then one declarer's options, each with its effective value.
 *
 *   gpubuf.ini --decode.c--> text --reader.c--+
 *   overrides --------------------sources.c---+--> lines --section.c--> sections
 *   defaults and GPUBUF_ variables --------------------------^   (value.c reads each text)
 *
 * This header has the lines.
 */
#ifndef CORE_SRC_CONFIG_CONFIG_H
#define CORE_SRC_CONFIG_CONFIG_H

#include "core/src/base/alloc_group.h"

#include <gpubuf/types.h>

/* Each is far beyond any real file, and keeps a wrong one from taking much time or memory. */
enum {
    MAX_FILE_BYTES = 1 << 20,
    MAX_VALUE_BYTES = 4096,
    MAX_LINES = 1024
};

/* A key with its value, or a section's heading, from the file or an override. */
struct config_line {
    struct config_line *next;
    const char *section;
    const char *key; /* NULL for a section's heading */
    const char *text;
    const char *origin;
    bool from_file;
    bool quoted;
};

/* Zero is empty. */
struct config {
    struct alloc_group group; /* holds all that comes of a configuration */
    struct config_line *first;
    size_t count;
    const char *file; /* NULL if there is none */
    bool restricted;  /* the file is a ./gpubuf.ini that the search found */
};

/* Checks a line's form, and appends a copy of it with its names in lower case. */
gpubuf_status config_add(struct config *config, const struct config_line *line);

/* An error that starts with `origin` unless the text may be a value of `key`. */
gpubuf_status check_value_text(const char *origin, const char *key, const char *text);

#endif
