/* A folder for the files that plugins write, so that a look at them replaces no user's file. */
#ifndef TOOLS_GPUBUF_SCRATCH_H
#define TOOLS_GPUBUF_SCRATCH_H

#include "tools/gpubuf/cli.h"

#include <limits.h>

typedef struct scratch_folder {
    char path[PATH_MAX];
    bool exists; /* if it could not be made, every file is /dev/null */
} scratch_folder;

void scratch_make(scratch_folder *folder);

/* cli_open, with every file that the plugins would write put in the folder. */
gpubuf_status scratch_open(const scratch_folder *folder, const cli_arguments *arguments,
                           const char *const *extra, gpubuf_runtime **out);

/* Removes it, with its files. */
void scratch_remove(const scratch_folder *folder);

#endif
