/* The subcommands. Each is defined in the file or folder of its name, and listed in main.c. */
#ifndef TOOLS_COMMANDS_H
#define TOOLS_COMMANDS_H

#include "tools/gpubuf/cli.h"

extern const cli_command replay_command;
extern const cli_command tune_command;
extern const cli_command check_command;
extern const cli_command config_command;
extern const cli_command info_command;
extern const cli_command bench_command;

#endif
