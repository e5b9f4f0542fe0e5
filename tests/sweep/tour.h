/*
 * The fault sweep's program. A *tour* opens a runtime, makes three buffers whose contents it
 * tracks, plays one *chapter* of calls, and closes. sweep_test.c repeats it with a fault at each
 * call in turn.
 *
 * A call that meets the fault either absorbs it, or fails with a clear error and changes nothing. A
 * failed call is made again: once while a persistent fault still holds, and then after the fault
 * has ended, when the call must succeed.
 */
#ifndef TESTS_SWEEP_TOUR_H
#define TESTS_SWEEP_TOUR_H

#include "common/compiler.h"
#include "tests/support/driver.h"
#include "tests/support/faults.h"
#include "tests/support/require.h"
#include "tests/support/stacks.h"

enum {
    WORDS = 256,
    TRACKED = 3,
};

/* A buffer of WORDS words, and what it must hold. */
typedef struct {
    gpubuf_buffer *buffer; /* NULL until all of it has been written */
    uint32_t words[WORDS];
} tracked;

typedef struct {
    test_stack stack;
    const char *const *settings;
    fault fault;
    int failures;     /* that calls have reported */
    bool fault_ended; /* so no call may fail any more */
    gpubuf_runtime *runtime;
    gpubuf_context *host, *first, *second; /* `second` is on the last device */
    tracked buffers[TRACKED];
    int open_actions; /* while there are any, contents cannot be read */
    uint32_t next_value;
    unsigned char saved_output[4 * sizeof(gpubuf_operand)];
} tour;

typedef void tour_chapter(tour *self);

#define STEP(self, call)                                                                           \
    do {                                                                                           \
    } while (must_repeat((self), #call, (call)))
/* A step whose failure must leave the `count` objects at `outputs` as they were. */
#define STEP_INTO(self, outputs, count, call)                                                      \
    STEP((self), (save_output((self), (outputs), (count) * sizeof *(outputs)),                     \
                  output_checked((self), (outputs), (count) * sizeof *(outputs), (call))))
/* A step that writes `target` on a device. The debugging flows wait after the write, which stands
   even if that wait fails. */
#define WRITE_STEP(self, target, call)                                                             \
    do {                                                                                           \
    } while (must_repeat_write((self), (target), #call, (call)))
/* A step that may not fail for want of host memory. */
#define RELEASE(self, call) STEP((self), needs_no_malloc((self), #call, (call)))
/* Ends an action, which ends whatever the status. */
#define END(self, call) ended((self), #call, (call))

void end_fault(tour *self);
bool must_repeat(tour *self, const char *call, gpubuf_status status);
void save_output(tour *self, const void *output, size_t bytes);
gpubuf_status output_checked(const tour *self, const void *output, size_t bytes,
                             gpubuf_status status);
gpubuf_status needs_no_malloc(const tour *self, const char *call, gpubuf_status status);
bool must_repeat_write(tour *self, const tracked *target, const char *call, gpubuf_status status);
void ended(tour *self, const char *call, gpubuf_status status);

/* Opens the runtime, makes the contexts and gives the buffers contents on both sides. */
void begin_tour(tour *self);
/* Checks the contents, releases everything and closes the runtime. */
void end_tour(tour *self);

void check_contents(tour *self);
/* Fills words with values that were never used before. */
void make_up_words(tour *self, uint32_t *words, size_t count);
gpubuf_action *open_action(tour *self, gpubuf_context *context, gpubuf_operand *operands,
                           size_t count);
/* The kernel of an action that writes operands[0] from operands[1], which has the same shape. */
void launch_copy(tour *self, gpubuf_context *context, const gpubuf_operand *operands);
/* A whole action of that kind. */
void copy_operand(tour *self, gpubuf_context *context, gpubuf_operand to, gpubuf_operand from);

/* buffer_chapters.c */
tour_chapter tour_actions, tour_copies, tour_sides, tour_wrapping, tour_addresses, tour_windows;
tour_chapter tour_acquiring;
/* loop_chapters.c; under a device limit of LOOP_LIMIT */
#define LOOP_LIMIT "gpubuf.device_limit=64KiB"
tour_chapter tour_loop, tour_pageable_loop;
/* context_chapters.c */
tour_chapter tour_contexts, tour_scratch, tour_streams, tour_allocator, tour_runtime;
tour_chapter tour_private_pools;
/* shape_chapters.c */
tour_chapter tour_resizing, tour_resizing_tightly, tour_boxes, tour_box_windows;

#endif
