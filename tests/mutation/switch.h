/* Compiled into every file of the libraries under mutation: picks the site to remove at run time.

   MUTANT is the number of that site. With MUTANT_SURVEY, the number of each site that the program
   reaches is appended to the file of that name. */
#ifndef TESTS_MUTATION_SWITCH_H
#define TESTS_MUTATION_SWITCH_H

#include <fcntl.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    MUTANT_MOST_SITES = 1024,
    MUTANT_UNDECIDED = 0,
    MUTANT_KEPT,
    MUTANT_REMOVED
};

static inline char mutant_decide(int site)
{
    const char *const survey = getenv("MUTANT_SURVEY");
    if (survey) {
        const int file = open(survey, O_WRONLY | O_APPEND | O_CLOEXEC);
        (void)dprintf(file, "[SITE] %d\n", site);
        (void)close(file);
    }
    const char *const chosen = getenv("MUTANT");
    return chosen && strtol(chosen, NULL, 10) == site ? MUTANT_REMOVED : MUTANT_KEPT;
}

static inline bool mutant_removes(int site)
{
    static atomic_char decisions[MUTANT_MOST_SITES];
    if (decisions[site] == MUTANT_UNDECIDED) {
        decisions[site] = mutant_decide(site);
    }
    return decisions[site] == MUTANT_REMOVED;
}

#endif
