/* What the file and the overrides say, before any plugin has given it a meaning. */
#ifndef CORE_CONFIG_ENTRIES_H
#define CORE_CONFIG_ENTRIES_H

#include "base/arena.h"

#include <gpubuf/types.h>

enum {
    MAX_FILE_BYTES = 1 << 20,
    MAX_VALUE_BYTES = 4096,
    MAX_ENTRIES = 1024
};

struct entry {
    struct entry *next;
    const char *section;
    const char *key; /* NULL for a section's heading */
    const char *text;
    const char *origin;
    bool from_file;
    bool quoted;
};

/* Zero is empty. */
struct entries {
    struct arena arena; /* holds all that comes of a configuration */
    struct entry *first;
    size_t count;
    const char *file; /* NULL if there is none */
    bool restricted;  /* the file is a ./gpubuf.ini that the search found */
};

/* Checks an entry's form, and appends a copy of it with its names in lower case. */
gpubuf_status entries_add(struct entries *entries, const struct entry *entry);

/* An error that starts with `origin` unless the text may be a value of `key`. */
gpubuf_status entry_check_text(const char *origin, const char *key, const char *text);

#endif
