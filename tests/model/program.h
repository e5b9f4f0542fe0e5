/* Runs one seeded random program against the library and the model; aborts where they differ. */
#ifndef TESTS_MODEL_PROGRAM_H
#define TESTS_MODEL_PROGRAM_H

#include "tests/support/faults.h"
#include "tests/support/stacks.h"

typedef enum {
    MEMORY_AMPLE,
    MEMORY_LIMITED, /* by device_limit, and sometimes host_limit */
    MEMORY_TAKEN,   /* by another program; needs the stand-in */
} memory_supply;

typedef struct {
    test_stack stack;
    int devices;
    bool peers;
    memory_supply memory;
    bool large;        /* a limit of several of the pool's chunks, and buffers to match */
    bool fine_strides; /* most operands are tiles of a thousand rows or more */
    bool loops;        /* it repeats its steps, so that the flow learns them and guesses */
    fault_kind faults;
    bool persistent; /* a fault lasts until the library's call returns, instead of striking once */
    uint64_t seed;
    size_t steps;
    bool verbose;
} program;

typedef struct {
    uint64_t steps;
    uint64_t actions;       /* that succeeded, copies in and out included */
    uint64_t refusals;      /* for want of room, or after a planted fault */
    uint64_t exact_bytes;   /* moved in steps whose counts were checked */
    uint64_t widened_steps; /* in which strides made more move than was stale */
    uint64_t driver_calls;  /* on the stand-in */
    uint64_t spills;
    uint64_t guessed_bytes, guessed_bytes_used;
    uint64_t windows; /* actions on a device with a buffer that could not fit whole */
} program_totals;

void run_program(const program *self, program_totals *totals);

#endif
