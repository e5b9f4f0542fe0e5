/* The gpubuf command: picks a subcommand. */
#include "tools/gpubuf/commands.h"
#include "tools/gpubuf/progress.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* In the order of the help. */
static const cli_command *const commands[] = {
    &info_command, &config_command, &check_command, &replay_command,
    &tune_command, &bench_command,  NULL,
};

static int print_help(void)
{
    printf("Usage: gpubuf COMMAND [OPTION]...\n"
           "Inspect, test and tune the memory layer that gpubuf.ini describes.\n\n");
    for (const cli_command *const *command = commands; *command; command++) {
        printf("  %-8s %s\n", (*command)->name, (*command)->summary);
    }
    printf("\n'gpubuf COMMAND --help' tells more, and 'gpubuf --version' names the release.\n"
           "'python -m gpubuf convert' makes a trace of a PyTorch memory snapshot or profile.\n");
    return EXIT_SUCCESS;
}

static int dispatch(int count, char *const *words)
{
    if (count <= 0) {
        return cli_misuse(NULL, "a command is needed");
    }
    if (strcmp(words[0], "--help") == 0 || strcmp(words[0], "-h") == 0) {
        return print_help();
    }
    if (strcmp(words[0], "--version") == 0) {
        printf("gpubuf %s\n", gpubuf_version());
        return EXIT_SUCCESS;
    }
    for (const cli_command *const *command = commands; *command; command++) {
        if (strcmp(words[0], (*command)->name) == 0) {
            return cli_run(*command, count, words);
        }
    }
    if (strcmp(words[0], "convert") == 0) {
        return cli_misuse(NULL, "convert is part of the Python module: python -m gpubuf convert");
    }
    return cli_misuse(NULL, "there is no command '%s'", words[0]);
}

int main(int argc, char **argv)
{
    const int status = dispatch(argc - 1, argv + 1);
    progress_clear();
    if (fflush(stdout) != 0 || ferror(stdout)) {
        return cli_fail("cannot write the output: %s", strerror(errno));
    }
    return status;
}
