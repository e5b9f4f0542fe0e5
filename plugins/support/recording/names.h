/* The names that let several processes and runtimes record under one setting, each in its own file.
 */
#ifndef PLUGINS_SUPPORT_RECORDING_NAMES_H
#define PLUGINS_SUPPORT_RECORDING_NAMES_H

#include <limits.h>
#include <stdbool.h>

typedef enum record_naming {
    NAMING_ADDS_RANK,  /* run.csv is run.rank3.csv under a launcher */
    NAMING_EXPANDS_PID /* each %p is the process id */
} record_naming;

typedef struct record_name {
    char text[PATH_MAX + 1]; /* one that is cut is still too long for open() */
} record_name;

/* Whether the names of `path` hold the process id from the first attempt on. */
bool name_has_pid(record_naming naming, const char *path);

/* The name to try first, for attempt 0, or after that many were taken: run.PID-1.csv, and so on. */
record_name name_for_attempt(record_naming naming, const char *path, unsigned attempt);

/* Whether this process was forked and has not run exec since, so it has its parent's settings. */
bool is_forked_child(void);

#endif
