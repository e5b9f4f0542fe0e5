/* The effective values of one section: defaults, then the file, variables and overrides. */
#ifndef CORE_SRC_CONFIG_SECTION_H
#define CORE_SRC_CONFIG_SECTION_H

#include "core/src/base/text.h"
#include "core/src/config/config.h"

#include <gpubuf/plugin.h>

#define VARIABLE_PREFIX "GPUBUF_"

struct setting {
    gpubuf_option option;
    gpubuf_value value;
};

struct section {
    const char *name;
    struct setting *settings;
    size_t count;
};

/* Gives `out` the keys of `upstream`, if that is not NULL, and of `options`, and their values. */
gpubuf_status section_resolve(struct config *config, const char *name,
                              const gpubuf_option *upstream, const gpubuf_option *options,
                              struct section *out);

/* Suggests the section's environment variables, each without its GPUBUF_ prefix. */
void section_suggest_variables(const struct section *section, struct suggestion *suggestion);

/* NULL if it has no such key. */
const gpubuf_value *section_value(const struct section *section, const char *key);

#endif
