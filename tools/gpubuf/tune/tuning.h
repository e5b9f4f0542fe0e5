/*
 * `gpubuf tune` plays a trace under each *candidate*, a change to the pool's defaults. search.c
 * measures them and picks the best, and report.c words the comparison.
 */
#ifndef TOOLS_GPUBUF_TUNE_TUNING_H
#define TOOLS_GPUBUF_TUNE_TUNING_H

#include "tools/gpubuf/json.h"
#include "tools/gpubuf/trace/measure.h"

#include <limits.h>

enum {
    CANDIDATE_COUNT = 7,
    CANDIDATE_MAX_SETTINGS = MEASURE_MAX_SETTINGS,
    SETTING_BYTES = PATH_MAX + 32,
};

typedef struct candidate {
    const char *name;
    const char *change; /* to a pool with its defaults; NULL for no pool */
} candidate;

typedef struct outcome {
    const candidate *tried;
    measurement measured;
    double
        least_limit; /* that completes, as a multiple of peak live; INFINITY if none tried does */
} outcome;

typedef struct tuning {
    const cli_arguments *arguments;
    trace_input input;
    char strategy[SETTING_BYTES]; /* these two name what is beneath the pool */
    char upstream[SETTING_BYTES];
    outcome outcomes[CANDIDATE_COUNT];
    const outcome *best; /* NULL if none completes */
} tuning;

/* Fills in `strategy` and `upstream`. It fails if the user's settings are bad. */
gpubuf_status tuning_find_upstream(tuning *self);

/* Fills in `outcomes` and `best`, showing its progress. */
void tuning_search(tuning *self);

/* The overrides that make a candidate. Returns how many it wrote, before the NULL. */
size_t tuning_settings(const tuning *self, const candidate *tried,
                       const char *settings[CANDIDATE_MAX_SETTINGS]);

/* The comparison as comments, and then `ini`: all of it is a gpubuf.ini. NULL if malloc fails. */
char *tuning_as_text(const tuning *self, const char *ini);
json_t *tuning_as_json(const tuning *self, const char *ini);

#endif
