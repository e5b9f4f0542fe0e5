/* Reading one option's text as its type, and spelling it in the canonical way. */
#ifndef CORE_SRC_CONFIG_VALUE_H
#define CORE_SRC_CONFIG_VALUE_H

#include "core/src/base/alloc_group.h"

#include <gpubuf/plugin.h>

/* Sets all of `out` but `origin`. The error names the cause, and not the key. */
gpubuf_status value_parse(struct alloc_group *group, const gpubuf_option *option, const char *text,
                          gpubuf_value *out);

/* Refuses a limit such as 0.8 or 90, which is surely not meant as that many bytes. */
gpubuf_status value_check_limit_has_unit(const char *text);

#endif
