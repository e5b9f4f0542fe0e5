/* What a subcommand declares, and what it is given: flags, operands, exit codes and errors. */
#ifndef TOOLS_GPUBUF_CLI_H
#define TOOLS_GPUBUF_CLI_H

#include <gpubuf/inspect.h>

#include <stdio.h>

enum {
    EXIT_USAGE = 2, /* beside EXIT_SUCCESS and EXIT_FAILURE */
    CLI_MAX_FLAGS = 8,
    CLI_MAX_OVERRIDES = 256,
    CLI_MAX_OPERANDS = 1024,
};

/* A flag of one command. A NULL name ends the list. */
typedef struct cli_flag {
    const char *name;  /* without its dashes */
    const char *value; /* what the help calls its value, or NULL if it takes none */
    const char *help;
} cli_flag;

typedef struct cli_arguments cli_arguments;

typedef struct cli_command {
    const char *name;
    const char *operand;  /* what the help calls its one operand, or NULL if it takes none */
    bool operand_repeats; /* it takes any number of them instead, even none */
    const char *summary;  /* one line, for `gpubuf --help` */
    const char *details;  /* NULL, or paragraphs for its own help, ending with a newline */
    bool takes_config;    /* --config and --set */
    bool takes_json;      /* --json */
    cli_flag flags[CLI_MAX_FLAGS];
    int (*run)(const cli_arguments *arguments); /* returns the exit status */
} cli_command;

struct cli_arguments {
    const cli_command *command;
    const char *operand;
    const char *operands[CLI_MAX_OPERANDS]; /* all of them; `operand` is the first */
    size_t operand_count;
    const char *config;                           /* NULL: search */
    const char *overrides[CLI_MAX_OVERRIDES + 1]; /* each --set, then NULL */
    bool json;
    const char *values[CLI_MAX_FLAGS]; /* read them with cli_value */
};

/* Parses `words`, of which the first is the command's name, and runs it or prints its help. */
int cli_run(const cli_command *command, int count, char *const *words);

/* The value of one of the command's own flags: "" if it takes none, NULL if it was not given. */
const char *cli_value(const cli_arguments *arguments, const char *name);

/* Prints "gpubuf: ..." on standard error, and returns EXIT_FAILURE. */
int cli_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Likewise, pointing to the help of `command` (NULL: the general one), and returns EXIT_USAGE. */
int cli_misuse(const cli_command *command, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Prints "gpubuf: warning: ..." on standard error. */
void cli_warn(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* A gpubuf_logger for commands that open many runtimes, which would each repeat their warnings. */
void cli_log_errors_only(void *user, gpubuf_log_level level, const char *message);

/* These two apply --config, each --set, and then `extra`, which wins: NULL, or a list like --set.
 */
gpubuf_status cli_open(const cli_arguments *arguments, const char *const *extra,
                       gpubuf_runtime **out);
gpubuf_status cli_setting_each(const cli_arguments *arguments, const char *const *extra,
                               gpubuf_setting_visitor *visit, void *user);

#endif
