/* Reading one option's text as its type, and spelling it in the canonical way. */
#ifndef CORE_CONFIG_VALUE_H
#define CORE_CONFIG_VALUE_H

#include "base/arena.h"

#include <gpubuf/plugin.h>

/* Sets all of `out` but `origin`. The error names the cause, and not the key. */
gpubuf_status value_parse(struct arena *arena, const gpubuf_option *option, const char *text,
                          gpubuf_value *out);

#endif
