/* GPU=rehearsal: the stand-in poses as a real driver. Its controls are hidden from the tests, its
   work runs on a background thread, and a C function takes the place of the test kernel. That
   shows what a GPU would skip, and runs the tests' code for a GPU, all but the PTX. */
#ifndef TESTS_SUPPORT_REHEARSAL_H
#define TESTS_SUPPORT_REHEARSAL_H

#include "tests/support/driver.h"

/* Whether this is a rehearsal. If so, the caller must keep `controls` from the tests. */
bool rehearsal_begin(const standin_controls *controls);

/* In a rehearsal, the functions that load and launch kernels. Otherwise NULL. */
driver_entry *rehearsal_function(const char *name);

#endif
