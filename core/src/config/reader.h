/* Reading an INI file as people write it. */
#ifndef CORE_SRC_CONFIG_READER_H
#define CORE_SRC_CONFIG_READER_H

#include "core/src/config/config.h"

/* Appends the lines in the contents of `config->file`. */
gpubuf_status reader_parse(struct config *config, const unsigned char *bytes, size_t size);

#endif
