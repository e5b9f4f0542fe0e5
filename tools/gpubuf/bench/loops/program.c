/* Putting a program together. */
#include "tools/gpubuf/bench/loops/program.h"

#include <stdlib.h>

size_t program_add_buffer(loop_program *program, size_t bytes, bool is_loaded)
{
    program->buffers = bench_grow(program->buffers, program->buffer_count + 1, sizeof(loop_buffer));
    program->buffers[program->buffer_count] = (loop_buffer){bytes, is_loaded};
    return program->buffer_count++;
}

size_t program_add_piece(loop_program *program, loop_piece piece)
{
    program->pieces = bench_grow(program->pieces, program->piece_count + 1, sizeof piece);
    program->pieces[program->piece_count] = piece;
    return program->piece_count++;
}

void program_add_step(loop_program *program, loop_step step)
{
    program->steps = bench_grow(program->steps, program->step_count + 1, sizeof step);
    program->steps[program->step_count++] = step;
}

void program_add_simple_step(loop_program *program, loop_step_kind kind, size_t piece)
{
    program_add_step(program, (loop_step){.kind = kind, .operands = {{piece, GPUBUF_READ}}});
}

void program_end_pass(loop_program *program, bool is_timed)
{
    for (size_t i = program->step_count; i-- && program->steps[i].kind != STEP_END_OF_PASS;) {
        program->steps[i].is_timed = is_timed;
    }
    program_add_step(program, (loop_step){.kind = STEP_END_OF_PASS, .is_timed = is_timed});
}

size_t program_timed_passes(const loop_program *program)
{
    size_t passes = 0;
    for (size_t i = 0; i < program->step_count; i++) {
        passes += program->steps[i].kind == STEP_END_OF_PASS && program->steps[i].is_timed;
    }
    return passes;
}

void program_free(const loop_program *program)
{
    free(program->buffers);
    free(program->pieces);
    free(program->steps);
}
