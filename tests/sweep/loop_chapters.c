/* The chapters of the tour that loop, so that the faults meet the flow's learning and guessing.
   To keep the sweep short, they fall only in the few steps around the first guesses. */
#include "tests/support/actor.h"
#include "tests/sweep/tour.h"

#include <string.h>

enum {
    LAYERS = 6,
    LAYER_WORDS = 14 * KIB / WORD, /* so that four fit */
    PASS_STEPS = LAYERS + 1,
    MOST_STEPS = 8 * PASS_STEPS,
    FAULTY_STEPS = 3,
};

typedef struct {
    uint32_t (*wrapped)[LAYER_WORDS]; /* or NULL */
    size_t first_guess;               /* its step, as the run without a fault has found */
} loop;

static void take_step(tour *self, gpubuf_buffer *const *layers, size_t index)
{
    tracked *const x = &self->buffers[0];
    if (index == 0) {
        uint32_t words[WORDS];
        make_up_words(self, words, WORDS);
        STEP(self, gpubuf_set_data(x->buffer, words, 0, 1, WORDS));
        memcpy(x->words, words, sizeof words);
    }
    copy_operand(self, self->first, gpubuf_updates(layers[index + 1]), gpubuf_reads(layers[index]));
    if (index == LAYERS) {
        memcpy(self->buffers[2].words, x->words, sizeof x->words);
    }
}

/* Each layer is copied to the next, so x's words reach z only if no step loses them. */
static void run_loop(tour *self, loop *run)
{
    gpubuf_buffer *layers[LAYERS + 2] = {self->buffers[0].buffer};
    layers[LAYERS + 1] = self->buffers[2].buffer;
    fault_stop(self->fault.kind);
    for (size_t i = 1; i <= LAYERS; i++) {
        REQUIRE_OK(run->wrapped
                       ? gpubuf_buffer_wrap_host(self->runtime, run->wrapped[i - 1], LAYER_WORDS,
                                                 WORD, &layers[i])
                       : gpubuf_buffer_create(self->runtime, LAYER_WORDS, WORD, &layers[i]));
    }
    for (size_t step = 0; step % PASS_STEPS || !self->fault_ended; step++) {
        REQUIRE(step < MOST_STEPS, "nothing was fetched ahead");
        if (step + 1 == run->first_guess) {
            fault_arm(self->fault);
        }
        take_step(self, layers, step % PASS_STEPS);
        if (run->wrapped && (!run->first_guess || step + PASS_STEPS >= run->first_guess)) {
            other_threads_settle(); /* so that the worker's calls fall in the same step each time */
        }
        if (!run->first_guess && counter(self->runtime, "bytes_fetched_ahead")) {
            run->first_guess = step;
        }
        if (run->first_guess && step + 2 == run->first_guess + FAULTY_STEPS) {
            end_fault(self);
        }
    }
    for (size_t i = 1; i <= LAYERS; i++) {
        uint32_t words[WORDS];
        REQUIRE_OK(gpubuf_get_data(layers[i], words, 0, 1, WORDS));
        REQUIRE(memcmp(words, self->buffers[0].words, sizeof words) == 0, "layer %zu is wrong", i);
        REQUIRE_OK(gpubuf_buffer_release(layers[i]));
    }
}

void tour_loop(tour *self)
{
    static loop run;
    run_loop(self, &run);
}

void tour_pageable_loop(tour *self)
{
    static uint32_t memory[LAYERS][LAYER_WORDS];
    static loop run = {.wrapped = memory};
    memset(memory, 0, sizeof memory);
    run_loop(self, &run);
}
