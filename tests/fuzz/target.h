/* What a fuzz target defines. */
#ifndef TESTS_FUZZ_TARGET_H
#define TESTS_FUZZ_TARGET_H

#include <stddef.h>
#include <stdint.h>

/* The folder of its seeds, and of the inputs that once broke it. */
extern const char fuzz_corpus[];

/* Aborts if the input shows a fault. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#endif
