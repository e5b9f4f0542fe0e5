/* Commits the fault named by $PLANTED_FAULT, to show that a sanitized run of Criterion fails. */
#include "tests/support/support.h"

#include <limits.h>
#include <stdlib.h>

/* Volatile, so that the compiler neither removes the faults nor warns of them. */
static char *volatile block;
static volatile int number = INT_MAX;

static bool planted(const char *fault)
{
    const char *chosen = getenv("PLANTED_FAULT");
    return chosen && strcmp(chosen, fault) == 0;
}

TEST(harness, passes_unless_a_fault_is_planted)
{
    const size_t size = 24;
    block = malloc(size);
    cr_assert_not_null(block);
    if (planted("overflow")) {
        block[size] = 1;
    }
    if (planted("undefined")) {
        number = number + 1;
    }
    if (!planted("leak")) {
        free(block);
    }
    block = NULL;
}
