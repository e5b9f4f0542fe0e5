/*
 * The fewest bytes that a program must move. It plays Belady's rule, which spills what is needed
 * last, on a device that may keep any part of a piece and needs no room for transfers.
 */
#include "tools/gpubuf/bench/loops/program.h"

#include <stdlib.h>

#define NEVER SIZE_MAX

typedef struct piece_state {
    size_t resident, dirty; /* bytes on the device; and of those, the ones that the host lacks */
    size_t next_use;        /* the step at which a kernel next reads them */
    bool is_dead;           /* nothing reads them again, so they need not be saved */
} piece_state;

typedef struct device_model {
    const loop_program *program;
    piece_state *pieces;
    size_t resident;
    loop_traffic moved;
} device_model;

static gpubuf_mode mode_in(const loop_step *step, size_t piece)
{
    for (size_t i = 0; i < operand_count(step); i++) {
        if (step->operands[i].piece == piece) {
            return step->operands[i].mode;
        }
    }
    return 0;
}

/* The loop is taken to go on as it did in its last passes, so that its end saves nothing. */
static void look_ahead(const loop_program *program, size_t now, size_t piece, piece_state *state)
{
    size_t repeat_from = program->step_count;
    for (size_t ends = 0; repeat_from && ends <= program->timed_passes;) {
        ends += program->steps[--repeat_from].kind == STEP_END_OF_PASS;
    }
    const size_t repeated = program->step_count - repeat_from;
    bool host_reads = false;
    for (size_t at = now + 1; at < program->step_count + repeated; at++) {
        const loop_step *const step =
            &program->steps[at < program->step_count ? at : at - repeated];
        const gpubuf_mode mode = step->kind < HINT_FETCH ? mode_in(step, piece) : 0;
        if (mode && step->kind == STEP_HOST_READS) {
            host_reads = true;
        } else if (mode) {
            const bool is_read = step->kind == STEP_KERNEL && (mode & GPUBUF_READ);
            state->next_use = is_read ? at : NEVER;
            state->is_dead = !is_read && !host_reads;
            return;
        }
    }
    state->next_use = NEVER;
    state->is_dead = false;
}

static void spill_to_fit(device_model *device, bool counts)
{
    while (device->resident > device->program->limit) {
        piece_state *last = NULL;
        for (size_t i = 0; i < device->program->piece_count; i++) {
            piece_state *const each = &device->pieces[i];
            last = each->resident && (!last || each->next_use > last->next_use) ? each : last;
        }
        if (!last) {
            return;
        }
        const size_t bytes = min_size(last->resident, device->resident - device->program->limit);
        last->resident -= bytes;
        device->resident -= bytes;
        const size_t saved = last->dirty - min_size(last->dirty, last->resident);
        last->dirty -= saved;
        device->moved.down += counts && !last->is_dead ? (double)saved : 0;
    }
}

static void play_kernel(device_model *device, size_t now)
{
    const loop_step *const step = &device->program->steps[now];
    for (size_t i = 0; i < operand_count(step); i++) {
        const loop_operand *const operand = &step->operands[i];
        piece_state *const state = &device->pieces[operand->piece];
        const size_t bytes = piece_bytes(&device->program->pieces[operand->piece]);
        const size_t missing = bytes - state->resident;
        device->moved.up += step->is_timed && (operand->mode & GPUBUF_READ) ? (double)missing : 0;
        device->resident += missing;
        state->resident = bytes;
        state->dirty = operand->mode & GPUBUF_WRITE ? bytes : state->dirty;
        state->next_use = now;
    }
    spill_to_fit(device, step->is_timed);
    for (size_t i = 0; i < operand_count(step); i++) {
        const size_t piece = step->operands[i].piece;
        look_ahead(device->program, now, piece, &device->pieces[piece]);
    }
}

loop_traffic program_least_traffic(const loop_program *program)
{
    device_model device = {program,
                           .pieces = bench_calloc(program->piece_count, sizeof(piece_state))};
    for (size_t now = 0; now < program->step_count; now++) {
        const loop_step *const step = &program->steps[now];
        piece_state *const state = &device.pieces[step->operands[0].piece];
        if (step->kind == STEP_KERNEL) {
            play_kernel(&device, now);
        } else if (step->kind == STEP_HOST_READS) {
            device.moved.down += step->is_timed ? (double)state->dirty : 0;
            state->dirty = 0;
        } else if (step->kind == STEP_RELEASE) {
            device.resident -= state->resident;
            *state = (piece_state){0};
        }
    }
    free(device.pieces);
    const double passes = (double)program_timed_passes(program);
    return (loop_traffic){device.moved.up / passes, device.moved.down / passes};
}
