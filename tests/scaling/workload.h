/* Workloads whose cost must follow their work. Each sets a scene of some size, and hands the part
   that counts to measure(). check.py runs them at 1, 10 and 100 times their usual size, and holds
   the limits. */
#ifndef TESTS_SCALING_WORKLOAD_H
#define TESTS_SCALING_WORKLOAD_H

#include "tests/support/fixture.h"

enum {
    ROUNDS = 200,     /* of a measured loop: enough to average over rare slow steps */
    RANGE_WORDS = 16, /* in a small operand */
};

typedef struct {
    fixture here;
    size_t size;
    uint64_t random;
    gpubuf_buffer *buffer; /* the one that most workloads are about; released for them */
    void *data;            /* the workload's own */
} scene;

typedef void workload(scene *self);

/* Runs `part`, and prints its counts. Costs are for each of its `units` of work. */
void measure(scene *self, workload *part, size_t units);

/* Starts counting gpubuf's host allocations, and samples them for the peak that is printed. */
void watch_bookkeeping(void);
void sample_bookkeeping(void);

/* A zeroed array, to be freed. */
void *new_array(size_t count, size_t size);

/* Small ranges, with a gap after each. */
static inline gpubuf_operand nth_range(gpubuf_buffer *buffer, gpubuf_mode mode, size_t index)
{
    return gpubuf_range(buffer, mode, 2 * index * RANGE_WORDS, RANGE_WORDS);
}

/* history.c: what came before does not slow a call. */
workload stale_ranges, live_blocks, long_run, repeated_address;
/* shapes.c: large buffers, strides and many operands. */
workload small_read, past_the_limit, mixed_strides, grid_faces, column_after_rows;
workload operands_of_one_buffer, operands_of_many_buffers;
/* boxes.c: many planes, and many resizes. */
workload moving_box, resident_box, growing_buffer;
/* bystanders.c: what an action does not conflict with hardly slows it. */
workload other_contexts, open_actions, idle_windows, held_windows, fixed_buffers, fixed_views;
workload acquired_views;
workload spills_beside_fixed_buffers;

#endif
