/* Writes the effective settings as an INI file. */
#ifndef TOOLS_GPUBUF_INI_H
#define TOOLS_GPUBUF_INI_H

#include "tools/gpubuf/cli.h"

/* Prints every key, and returns the exit status. */
int ini_print(const cli_arguments *arguments, bool with_help);

/*
 * The keys that are set, as cli_open would see them; free it. NULL after printing an error. With
 * `keeps_idle_sections`, they are followed by the file's keys for plugins that are not in effect.
 */
char *ini_as_text(const cli_arguments *arguments, const char *const *extra,
                  bool keeps_idle_sections);

#endif
