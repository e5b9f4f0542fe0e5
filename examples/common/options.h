/* The command line: an example's own options, and those that all of them have. */
#ifndef EXAMPLES_COMMON_OPTIONS_H
#define EXAMPLES_COMMON_OPTIONS_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    MAX_SETTINGS = 64 /* More than gpubuf has keys. */
};

/* One --name. Exactly one of `flag`, `text` and `number` is set; a NULL name ends the list. */
typedef struct {
    const char *name;
    const char *help;
    bool *flag;
    const char **text;
    size_t *number;
    size_t most; /* Numbers run from 1 to this. */
} example_option;

/* Reads the command line, with --help, --config and --set besides `options`. Returns the one
   other argument, or NULL; it is allowed only if `file` gives its name for the help. */
const char *parse_options(int argc, char **argv, const char *about, const char *file,
                          const example_option *options);

/* What --config and --set gave, for session_open(). */
typedef struct {
    const char *config_path;
    const char *settings[MAX_SETTINGS];
    size_t setting_count;
} runtime_options;

extern runtime_options chosen_runtime;

#ifdef __cplusplus
}
#endif

#endif
