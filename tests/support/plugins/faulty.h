/* What the two faulty plugins share. Each is sound unless $TEST_FAULT names a fault. */
#ifndef TESTS_SUPPORT_PLUGINS_FAULTY_H
#define TESTS_SUPPORT_PLUGINS_FAULTY_H

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

static inline bool has_fault(const char *name)
{
    const char *fault = getenv("TEST_FAULT");
    return fault && strcmp(fault, name) == 0;
}

#endif
