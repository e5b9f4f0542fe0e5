/* The schedule that people write by hand for layers: a fixed set stays, and the rest is streamed.
 */
#include "tools/gpubuf/bench/loops/program.h"

#include <stdlib.h>
#include <string.h>

/* One slot is in use while another fills. With most of the pieces streamed, a third helps. */
static size_t slots_for(const loop_program *program, const loop_step *first_kernel)
{
    const size_t draining = first_kernel->operands[0].mode & GPUBUF_WRITE ? 1 : 0;
    return (program->percent < 50 ? 3 : 2) + draining;
}

/* Marks pieces evenly, until those that are left fit in `room`. */
static void choose_streamed(const loop_program *program, size_t first, size_t count, size_t room,
                            bool *is_streamed)
{
    size_t streamed = 0;
    for (size_t staying = SIZE_MAX; staying > room; streamed++) {
        memset(is_streamed + first, 0, count * sizeof *is_streamed);
        for (size_t i = 0; i < streamed; i++) {
            is_streamed[first + i * count / streamed] = true;
        }
        staying = 0;
        for (size_t i = first; i < first + count; i++) {
            staying += is_streamed[i] ? 0 : piece_bytes(&program->pieces[i]);
        }
    }
}

static bool streams(const loop_step *step, const bool *is_streamed)
{
    return step->kind == STEP_KERNEL && is_streamed[step->operands[0].piece];
}

/* The step of the `ahead`th streamed piece after `from`, or NULL. */
static const loop_step *streamed_after(const loop_step *from, const loop_step *end, size_t ahead,
                                       const bool *is_streamed)
{
    while (++from < end) {
        if (streams(from, is_streamed) && --ahead == 0) {
            return from;
        }
    }
    return NULL;
}

void program_stream_by_hand(loop_program *program, size_t first_step, size_t first, size_t count,
                            size_t other_bytes)
{
    const size_t step_count = program->step_count - first_step;
    loop_step *const plain = bench_calloc(step_count, sizeof *plain);
    memcpy(plain, program->steps + first_step, step_count * sizeof *plain);
    program->step_count = first_step;

    size_t largest = 0;
    for (size_t i = first; i < first + count; i++) {
        largest = max_size(largest, piece_bytes(&program->pieces[i]));
    }
    const size_t slots = slots_for(program, plain);
    const size_t taken = other_bytes + slots * largest;
    bool *const is_streamed = bench_calloc(program->piece_count, sizeof *is_streamed);
    choose_streamed(program, first, count, program->limit - min_size(taken, program->limit),
                    is_streamed);

    for (const loop_step *step = plain; step < plain + step_count; step++) {
        program_add_step(program, *step);
        if (streams(step, is_streamed)) {
            const loop_step *const next =
                streamed_after(step, plain + step_count, slots, is_streamed);
            program_add_simple_step(program, HINT_FREE_DEVICE, step->operands[0].piece);
            if (next) {
                program_add_simple_step(program, HINT_FETCH, next->operands[0].piece);
            }
        }
    }
    free(is_streamed);
    free(plain);
}
