/* Memory outside the library that every context can reach. Kernels write buffers from it and copy
   what they read to it, so that each read is checked later without the host waiting now. */
#ifndef TESTS_MODEL_TAPE_H
#define TESTS_MODEL_TAPE_H

#include "tests/model/shadow.h"

enum {
    TAPE_BYTES = 1 << 20,
    TAPE_READINGS = 4096,
};

typedef struct {
    size_t start, bytes;
    size_t step;
} tape_reading;

typedef struct {
    gpubuf_runtime *runtime;
    uint8_t *bytes;
    size_t used;
    size_t step; /* of the program, for reports */
    size_t reading_count;
    tape_reading readings[TAPE_READINGS];
    uint8_t expected[TAPE_BYTES];
    uint8_t known[TAPE_BYTES];
} tape;

/* A region of a buffer, and where a context finds it. */
typedef struct {
    shadow *shadow;
    gpubuf_region region;
    uint8_t *pointer;
    size_t pitch; /* bytes */
} placed_region;

tape *tape_open(gpubuf_runtime *runtime);
/* Waits for every device, checks what is left and frees the tape. */
void tape_close(tape *self);
/* Starts a step. When room is short, it first waits for every device and checks all readings. */
void tape_begin_step(tape *self, size_t step);

/* Random bytes that last until all queued work has run. */
const uint8_t *tape_noise(tape *self, uint64_t *random, size_t bytes);

/* Each queues a kernel on the context, and does the same to the shadow. */
void tape_read(tape *self, gpubuf_context *context, placed_region from);
void tape_write(tape *self, gpubuf_context *context, placed_region to, uint64_t *random);

#endif
