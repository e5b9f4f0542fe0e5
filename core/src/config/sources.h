/* Finding the configuration file, and reading it and the overrides. */
#ifndef CORE_SRC_CONFIG_SOURCES_H
#define CORE_SRC_CONFIG_SOURCES_H

#include "core/src/config/config.h"

/* The core's own section. */
#define CORE_SECTION "gpubuf"

/* Takes gpubuf_open's arguments. */
gpubuf_status sources_read(struct config *config, const char *path, const char *const *overrides);

/* An environment variable; NULL if it is unset or empty, or the program is privileged. */
const char *environment(const char *name);

#endif
