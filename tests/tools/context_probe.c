/* Preloaded into the command, to tell at its exit which of the stand-in's devices had a context. */
#include "tests/standin/standin.h"

#include <stdio.h>

__attribute__((destructor)) static void report_contexts(void)
{
    const standin_controls *const driver = standin_find();
    if (driver) {
        fprintf(stderr, "contexts: %#x\n", driver->devices_with_contexts());
    }
}
