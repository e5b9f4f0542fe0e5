/* gpubuf config: the effective settings, as an INI file. */
#include "tools/gpubuf/commands.h"
#include "tools/gpubuf/ini.h"

static int run(const cli_arguments *arguments)
{
    return ini_print(arguments, cli_value(arguments, "explain") != NULL);
}

const cli_command config_command = {
    .name = "config",
    .summary = "Print the effective settings as an INI file",
    .details = "Later wins: defaults, the file, GPUBUF_<SECTION>_<KEY> variables, --set.\n"
               "It needs no GPU. A bad file exits with 1, naming the line and the cause.\n",
    .takes_config = true,
    .flags = {{"explain", NULL, "add each key's help, and where its value came from"}},
    .run = run,
};
