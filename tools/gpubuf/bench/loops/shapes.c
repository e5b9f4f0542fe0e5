/* The loops that are measured, each with the hints of its schedule by hand. */
#include "tools/gpubuf/bench/loops/program.h"

enum {
    /* Uneven layers are from 1 to 7 of these parts of the usual layer. */
    LAYER_PARTS = 4,
    SKIPPED_ONE_IN = 10,
    TILES_A_SIDE = 4, /* as in examples/bigmul */
    TILES = TILES_A_SIDE * TILES_A_SIDE,
    TILE_ROWS = 1024
};

/* A schedule by hand leaves this much to the loop's small result, and to the pool's rounding. */
#define SMALL_BYTES (4 * MIB)

static size_t add_whole(loop_program *program, size_t bytes, bool is_loaded)
{
    const size_t buffer = program_add_buffer(program, bytes, is_loaded);
    return program_add_piece(program, (loop_piece){buffer, 0, bytes, 1, bytes});
}

static void set_limit(loop_program *program, size_t bytes_of_a_pass)
{
    program->limit = bytes_of_a_pass / 100 * program->percent;
}

/* They are the first pieces. */
static void add_layers(loop_program *program, bool are_loaded)
{
    for (size_t i = 0; i < program->layers; i++) {
        add_whole(program, program->layer_bytes, are_loaded);
    }
    set_limit(program, program->layers * program->layer_bytes);
}

static loop_step kernel_on(const loop_program *program, size_t piece, gpubuf_mode mode)
{
    return (loop_step){STEP_KERNEL, {{piece, mode}}, .work = 1.0 / (double)program->layers};
}

typedef void pass_builder(loop_program *program);

static void repeat(loop_program *program, pass_builder *pass)
{
    for (size_t i = 0; i < program->warm_passes + program->timed_passes; i++) {
        pass(program);
        program_end_pass(program, i >= program->warm_passes);
    }
}

static void repeat_over_layers(loop_program *program, pass_builder *pass, size_t other_bytes)
{
    const size_t first_step = program->step_count;
    repeat(program, pass);
    program_stream_by_hand(program, first_step, 0, program->layers, SMALL_BYTES + other_bytes);
}

static void read_each(loop_program *program)
{
    for (size_t i = 0; i < program->layers; i++) {
        program_add_step(program, kernel_on(program, i, GPUBUF_READ));
    }
}

static void inference(loop_program *program)
{
    add_layers(program, true);
    repeat_over_layers(program, read_each, 0);
}

/* By hand, the first activations are written back at once, and fetched as later ones go. */
static void forward_and_backward(loop_program *program)
{
    const size_t slots = (program->limit - SMALL_BYTES) / program->layer_bytes;
    for (size_t i = 0; i < program->layers; i++) {
        if (i >= slots) {
            program_add_simple_step(program, HINT_FREE_DEVICE, i - slots);
        }
        program_add_step(program, kernel_on(program, i, GPUBUF_WRITE));
        if (i + slots < program->layers) {
            program_add_simple_step(program, HINT_WRITE_BACK, i);
        }
    }
    for (size_t i = program->layers; i--;) {
        loop_step backward = kernel_on(program, i, GPUBUF_READ);
        backward.work *= 2;
        program_add_step(program, backward);
        program_add_simple_step(program, STEP_RELEASE, i);
        if (i >= slots) {
            program_add_simple_step(program, HINT_FETCH, i - slots);
        }
    }
}

static void training(loop_program *program)
{
    add_layers(program, false);
    repeat(program, forward_and_backward);
}

static void read_each_for_its_size(loop_program *program)
{
    size_t total = 0;
    for (size_t i = 0; i < program->layers; i++) {
        total += program->pieces[i].bytes;
    }
    for (size_t i = 0; i < program->layers; i++) {
        loop_step step = kernel_on(program, i, GPUBUF_READ);
        step.work = (double)program->pieces[i].bytes / (double)total;
        program_add_step(program, step);
    }
    set_limit(program, total);
}

static void uneven(loop_program *program)
{
    for (size_t i = 0; i < program->layers; i++) {
        const size_t parts = 1 + bench_random(&program->random) % (2 * LAYER_PARTS - 1);
        add_whole(program, program->layer_bytes / LAYER_PARTS * parts, true);
    }
    repeat_over_layers(program, read_each_for_its_size, 0);
}

/* The two pieces after the layers take turns as a layer's input and its output. */
static void pass_on_temporaries(loop_program *program)
{
    for (size_t i = 0; i < program->layers; i++) {
        const size_t output = program->layers + i % 2;
        const size_t input = program->layers + (i + 1) % 2;
        loop_step step = kernel_on(program, i, GPUBUF_READ);
        step.operands[1] = (loop_operand){output, GPUBUF_WRITE};
        step.operands[2] = (loop_operand){input, i ? GPUBUF_READ : 0};
        program_add_step(program, step);
        if (i) {
            program_add_simple_step(program, STEP_RELEASE, input);
        }
        if (i + 1 == program->layers) {
            program_add_simple_step(program, STEP_RELEASE, output);
        }
    }
}

static void temporaries(loop_program *program)
{
    add_layers(program, true);
    add_whole(program, program->layer_bytes / 2, false);
    add_whole(program, program->layer_bytes / 2, false);
    repeat_over_layers(program, pass_on_temporaries, program->layer_bytes);
}

static void read_most(loop_program *program)
{
    for (size_t i = 0; i < program->layers; i++) {
        if (bench_random(&program->random) % SKIPPED_ONE_IN) {
            program_add_step(program, kernel_on(program, i, GPUBUF_READ));
        }
    }
}

static void skipped(loop_program *program)
{
    add_layers(program, true);
    repeat_over_layers(program, read_most, 0);
}

static void read_each_in_reverse(loop_program *program)
{
    for (size_t i = program->layers; i--;) {
        program_add_step(program, kernel_on(program, i, GPUBUF_READ));
    }
}

static void read_even_then_odd(loop_program *program)
{
    for (size_t start = 0; start < 2; start++) {
        for (size_t i = start; i < program->layers; i += 2) {
            program_add_step(program, kernel_on(program, i, GPUBUF_READ));
        }
    }
}

static void phases(loop_program *program)
{
    add_layers(program, true);
    program->timed_passes = (program->timed_passes + 2) / 3;
    repeat_over_layers(program, read_each, 0);
    repeat_over_layers(program, read_each_in_reverse, 0);
    repeat_over_layers(program, read_even_then_odd, 0);
}

static void read_each_on_another_context(loop_program *program)
{
    for (size_t i = 0; i < program->layers; i++) {
        loop_step step = kernel_on(program, i, GPUBUF_READ);
        step.context = i % LOOP_CONTEXTS;
        program_add_step(program, step);
    }
}

static void contexts(loop_program *program)
{
    add_layers(program, true);
    repeat_over_layers(program, read_each_on_another_context, 0);
}

static void update_each(loop_program *program)
{
    for (size_t i = 0; i < program->layers; i++) {
        program_add_step(program, kernel_on(program, i, GPUBUF_READ_WRITE));
    }
}

static void sweep(loop_program *program)
{
    const size_t window = program->layer_bytes;
    const size_t buffer = program_add_buffer(program, program->layers * window, true);
    for (size_t i = 0; i < program->layers; i++) {
        program_add_piece(program, (loop_piece){buffer, i * window, window, 1, window});
    }
    set_limit(program, program->layers * window);
    repeat_over_layers(program, update_each, 0);
}

/* Step (i, j, k) adds A[i][k] B[k][j] to C[i][j]. The pieces are the tiles of A, of B and of C. */
static loop_step product_step(size_t number)
{
    const size_t i = number / TILES;
    const size_t j = number / TILES_A_SIDE % TILES_A_SIDE;
    const size_t k = number % TILES_A_SIDE;
    return (loop_step){STEP_KERNEL,
                       {{i * TILES_A_SIDE + k, GPUBUF_READ},
                        {TILES + k * TILES_A_SIDE + j, GPUBUF_READ},
                        {2 * TILES + i * TILES_A_SIDE + j, k ? GPUBUF_READ_WRITE : GPUBUF_WRITE}},
                       .work = 1.0 / (TILES * TILES_A_SIDE)};
}

/* By hand, each step fetches the next one's tiles, and writes back a tile that it has finished. */
static void multiply(loop_program *program)
{
    const size_t steps = TILES * TILES_A_SIDE;
    for (size_t number = 0; number < steps; number++) {
        const loop_step step = product_step(number);
        const loop_step next = product_step((number + 1) % steps);
        program_add_step(program, step);
        program_add_simple_step(program, HINT_FETCH, next.operands[0].piece);
        program_add_simple_step(program, HINT_FETCH, next.operands[1].piece);
        if (next.operands[2].mode == GPUBUF_WRITE) {
            program_add_simple_step(program, HINT_WRITE_BACK, step.operands[2].piece);
        }
    }
    for (size_t tile = 0; tile < TILES; tile++) {
        program_add_simple_step(program, STEP_HOST_READS, 2 * TILES + tile);
    }
}

static void tiles(loop_program *program)
{
    const size_t row = program->layer_bytes / TILE_ROWS;
    const size_t stride = TILES_A_SIDE * row;
    for (size_t matrix = 0; matrix < 3; matrix++) {
        const size_t buffer = program_add_buffer(program, TILES * program->layer_bytes, matrix < 2);
        for (size_t tile = 0; tile < TILES; tile++) {
            const size_t offset =
                tile / TILES_A_SIDE * TILE_ROWS * stride + tile % TILES_A_SIDE * row;
            program_add_piece(program, (loop_piece){buffer, offset, row, TILE_ROWS, stride});
        }
    }
    set_limit(program, 3 * TILES * program->layer_bytes);
    repeat(program, multiply);
}

static void read_at_random(loop_program *program)
{
    for (size_t i = 0; i < program->layers; i++) {
        const size_t layer = bench_random(&program->random) % program->layers;
        program_add_step(program, kernel_on(program, layer, GPUBUF_READ));
    }
}

static void no_pattern(loop_program *program)
{
    add_layers(program, true);
    repeat(program, read_at_random);
}

const loop_shape loop_shapes[] = {
    {"inference", "inference", inference, LOOP_PAGE_LOCKED, 1.10},
    {"training", "training", training, LOOP_PAGE_LOCKED, 1.10},
    {"uneven", "uneven layers", uneven, LOOP_PAGE_LOCKED, 1.15},
    {"temporaries", "temporaries", temporaries, LOOP_PAGE_LOCKED, 1.15},
    {"skipped", "skipped steps", skipped, LOOP_PAGE_LOCKED, 1.15},
    {"phases", "changing phases", phases, LOOP_PAGE_LOCKED, 1.15},
    {"contexts", "three contexts", contexts, LOOP_PAGE_LOCKED, 1.15},
    {"sweep", "a sweep, both ways", sweep, LOOP_PAGE_LOCKED, 1.15},
    {"tiles", "a tiled product", tiles, LOOP_PAGE_LOCKED, 1.15},
    {"pageable", "pageable weights", inference, LOOP_PAGEABLE, 1.15},
    {"file", "weights in a mapped file", inference, LOOP_MAPPED_FILE, 1.15},
    {"random", "no pattern", no_pattern, LOOP_PAGE_LOCKED, 0},
    {0},
};
