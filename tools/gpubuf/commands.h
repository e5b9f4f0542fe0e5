/*
 * The gpubuf command, which uses only the library's public API. Each subcommand is defined in the
 * file or folder of its name, and listed in main.c.
 *
 *     main.c ─> cli.c (options, help, errors) ─> info/  config.c  check/  replay.c  tune/  bench/
 *
 * trace/ reads, plays and plots allocation logs for the last three. The other files here each
 * write one kind of output.
 */
#ifndef TOOLS_GPUBUF_COMMANDS_H
#define TOOLS_GPUBUF_COMMANDS_H

#include "tools/gpubuf/cli.h"

extern const cli_command replay_command;
extern const cli_command tune_command;
extern const cli_command check_command;
extern const cli_command config_command;
extern const cli_command info_command;
extern const cli_command bench_command;

#endif
