/* Reading an INI file as people write it. */
#ifndef CORE_CONFIG_READER_H
#define CORE_CONFIG_READER_H

#include "config/entries.h"

/* Appends the entries in the contents of `entries->file`. */
gpubuf_status reader_parse(struct entries *entries, const unsigned char *bytes, size_t size);

#endif
