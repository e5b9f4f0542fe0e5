/*
 * A loop that does not fit the GPU, as data, so that it can be both run and reasoned about.
 *
 *   shapes.c ──> program ──┬─> play.c    runs it through the public API, and checks every operand
 *      └─ hints.c ──┘      └─> bound.c   the fewest bytes that any schedule could move
 *
 * A *piece* is what an operand names: a whole buffer, or a range or tile of one. Pieces never
 * overlap. A *hint* is a step that only the schedule written by hand takes.
 */
#ifndef TOOLS_GPUBUF_BENCH_LOOPS_PROGRAM_H
#define TOOLS_GPUBUF_BENCH_LOOPS_PROGRAM_H

#include "tools/gpubuf/bench/session.h"

enum {
    LOOP_OPERANDS = 3,
    LOOP_CONTEXTS = 3
};

typedef enum loop_memory {
    LOOP_PAGE_LOCKED,
    LOOP_PAGEABLE,
    LOOP_MAPPED_FILE,
    LOOP_MEMORIES
} loop_memory;

typedef struct loop_buffer {
    size_t bytes;
    bool is_loaded; /* the host writes it before the first pass; otherwise a kernel makes it */
} loop_buffer;

/* `rows` runs of `bytes`, `stride` apart. */
typedef struct loop_piece {
    size_t buffer, offset, bytes, rows, stride;
} loop_piece;

typedef struct loop_operand {
    size_t piece;
    gpubuf_mode mode; /* zero ends the list */
} loop_operand;

typedef enum loop_step_kind {
    STEP_KERNEL,
    STEP_HOST_READS, /* the rest have one operand, or none */
    STEP_RELEASE,
    STEP_END_OF_PASS, /* the host waits for a small result, as a sampler or a solver does */
    HINT_FETCH,
    HINT_WRITE_BACK,
    HINT_FREE_DEVICE
} loop_step_kind;

typedef struct loop_step {
    loop_step_kind kind;
    loop_operand operands[LOOP_OPERANDS];
    size_t context;
    double work;   /* a kernel's share of the time that would just hide the pass's transfers */
    bool is_timed; /* its pass is */
} loop_step;

typedef struct loop_program {
    /* Set by whoever asks for a shape. */
    size_t layers, layer_bytes;
    size_t warm_passes, timed_passes;
    unsigned percent; /* of a pass's bytes that fit on the device */
    uint64_t random;

    size_t limit; /* bytes of the device */
    loop_buffer *buffers;
    loop_piece *pieces;
    loop_step *steps;
    size_t buffer_count, piece_count, step_count;
} loop_program;

typedef struct loop_shape {
    const char *name, *description;
    void (*build)(loop_program *program);
    loop_memory memory;
    double target; /* the most time over the bound; zero if there is no pattern to find */
} loop_shape;

/* A NULL name ends them. */
extern const loop_shape loop_shapes[];

static inline size_t piece_bytes(const loop_piece *piece)
{
    return piece->bytes * piece->rows;
}

static inline size_t operand_count(const loop_step *step)
{
    size_t count = 0;
    while (count < LOOP_OPERANDS && step->operands[count].mode) {
        count++;
    }
    return count;
}

/* program.c. These two give the new one's index. */
size_t program_add_buffer(loop_program *program, size_t bytes, bool is_loaded);
size_t program_add_piece(loop_program *program, loop_piece piece);
void program_add_step(loop_program *program, loop_step step);
void program_add_simple_step(loop_program *program, loop_step_kind kind, size_t piece);
/* Marks the steps since the last end as timed, or not. */
void program_end_pass(loop_program *program, bool is_timed);
size_t program_timed_passes(const loop_program *program);
void program_free(const loop_program *program);

/*
 * hints.c: adds the usual schedule by hand for kernels whose first operands come round in order. An
 * evenly spread set of the `count` pieces from `first` on takes turns in a few slots, and the rest
 * stay. It covers the steps from `first_step` on, and knows which of them will be skipped.
 */
void program_stream_by_hand(loop_program *program, size_t first_step, size_t first, size_t count,
                            size_t other_bytes);

/* bound.c: bytes for each timed pass. */
typedef struct loop_traffic {
    double up, down;
} loop_traffic;

loop_traffic program_least_traffic(const loop_program *program);

#endif
