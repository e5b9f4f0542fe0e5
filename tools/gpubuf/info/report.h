/* What `gpubuf info` knows, as one JSON object. The man page lists its members. */
#ifndef TOOLS_GPUBUF_INFO_REPORT_H
#define TOOLS_GPUBUF_INFO_REPORT_H

#include "tools/gpubuf/cli.h"
#include "tools/gpubuf/json.h"

/* With a NULL runtime, it reports gpubuf_last_error() as the cause. NULL if malloc fails. */
json_t *info_gather(const cli_arguments *arguments, gpubuf_runtime *runtime);

/* Prints it for people. */
void info_print_text(const json_t *report);

#endif
