/*
 * Kernels touch only the first word of each piece, and spin for the rest of their time. Besides its
 * pieces, each updates one small buffer: it copies the words that it reads into the *log* there,
 * and takes those that it writes from the *stock*. The host checks the log after each pass.
 */
#include "tools/gpubuf/bench/loops/play.h"

#include "tools/gpubuf/bench/fixture.h"
#include "tools/gpubuf/bench/gpu.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

enum {
    LOG_WORDS = 256,
    STOCK_WORDS = 1021, /* a prime, so that no piece gets the same word in every pass */
    SMALL_WORDS = LOG_WORDS + STOCK_WORDS,
    WORD = sizeof(uint32_t)
};

typedef struct player {
    const loop_setup *setup;
    const loop_program *program;
    bench_fixture fixture;
    gpubuf_context *contexts[LOOP_CONTEXTS];
    gpubuf_buffer **buffers; /* NULL until its first use, and after its release */
    gpubuf_buffer *small;

    uint32_t *first_words; /* what each piece should begin with */
    uint32_t expected_log[LOG_WORDS];
    size_t logged, written;
} player;

static gpubuf_operand operand_of(const player *self, loop_operand operand)
{
    const loop_piece *const piece = &self->program->pieces[operand.piece];
    gpubuf_buffer **const buffer = &self->buffers[piece->buffer];
    if (!*buffer) {
        *buffer =
            fixture_buffer(&self->fixture, self->program->buffers[piece->buffer].bytes / WORD);
    }
    return gpubuf_tile(*buffer, operand.mode, piece->offset / WORD, piece->bytes / WORD,
                       piece->rows, piece->stride / WORD);
}

static void load(player *self, size_t index, char *wrapped)
{
    const size_t words = self->program->buffers[index].bytes / WORD;
    if (wrapped) {
        MUST(gpubuf_buffer_wrap_host(self->fixture.runtime, wrapped, words, WORD,
                                     &self->buffers[index]));
    } else {
        self->buffers[index] = fixture_buffer(&self->fixture, words);
    }
    gpubuf_operand whole = gpubuf_writes(self->buffers[index]);
    gpubuf_action *action = NULL;
    uint32_t *const contents = fixture_prepare(self->fixture.host, &whole, &action);
    for (size_t i = 0; i < self->program->piece_count; i++) {
        if (self->program->pieces[i].buffer == index) {
            self->first_words[i] = (uint32_t)(SMALL_WORDS + i);
            contents[self->program->pieces[i].offset / WORD] = self->first_words[i];
        }
    }
    MUST(gpubuf_register_action(action));
}

static void open_player(player *self, loop_schedule schedule)
{
    const loop_program *const program = self->program;
    char limit[64];
    (void)snprintf(limit, sizeof limit, "gpubuf.device_limit=%zu", program->limit);
    const char *const settings[] = {
        limit, schedule == SCHEDULE_LEARNED ? NULL : "async.learn_loops=false", NULL};
    MUST(fixture_open_with(&self->fixture, self->setup->session, settings));
    self->contexts[0] = self->fixture.device;
    for (size_t i = 1; i < LOOP_CONTEXTS; i++) {
        MUST(gpubuf_context_create(self->fixture.runtime, GPUBUF_DEFAULT_DEVICE,
                                   &self->contexts[i]));
    }
    uint32_t numbers[SMALL_WORDS];
    for (uint32_t i = 0; i < SMALL_WORDS; i++) {
        numbers[i] = i;
    }
    self->small = fixture_buffer(&self->fixture, SMALL_WORDS);
    MUST(gpubuf_set_data(self->small, numbers, 0, 1, SMALL_WORDS));

    self->buffers = bench_calloc(program->buffer_count, sizeof(gpubuf_buffer *));
    self->first_words = bench_calloc(program->piece_count, WORD);
    char *wrapped = self->setup->wrapped;
    for (size_t i = 0; i < program->buffer_count; i++) {
        if (program->buffers[i].is_loaded) {
            load(self, i, wrapped);
            wrapped = wrapped ? wrapped + program->buffers[i].bytes : NULL;
        }
    }
}

static void close_player(const player *self)
{
    for (size_t i = 0; i < self->program->buffer_count; i++) {
        if (self->buffers[i]) {
            MUST(gpubuf_buffer_release(self->buffers[i]));
        }
    }
    MUST(gpubuf_buffer_release(self->small));
    for (size_t i = 1; i < LOOP_CONTEXTS; i++) {
        MUST(gpubuf_context_release(self->contexts[i]));
    }
    fixture_close(&self->fixture);
    free(self->first_words);
    free(self->buffers);
}

/* It is one launch for each word that is read or written, and they share the step's time. */
static void run_kernel(player *self, const loop_step *step)
{
    gpubuf_context *const context = self->contexts[step->context];
    const size_t count = operand_count(step);
    gpubuf_operand operands[LOOP_OPERANDS + 1];
    for (size_t i = 0; i < count; i++) {
        operands[i] = operand_of(self, step->operands[i]);
    }
    operands[count] = gpubuf_updates(self->small);
    gpubuf_action *action = NULL;
    MUST(gpubuf_prepare_action(context, operands, count + 1, &action));

    uint32_t *const small = operands[count].pointer;
    gpu_work launches[2 * LOOP_OPERANDS];
    size_t launch_count = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t *const first_word = &self->first_words[step->operands[i].piece];
        if (step->operands[i].mode & GPUBUF_READ) {
            assert(self->logged < LOG_WORDS);
            launches[launch_count++] =
                (gpu_work){small + self->logged, operands[i].pointer, 1, 1, 0};
            self->expected_log[self->logged++] = *first_word;
        }
        if (step->operands[i].mode & GPUBUF_WRITE) {
            *first_word = (uint32_t)(LOG_WORDS + self->written++ % STOCK_WORDS);
            launches[launch_count++] =
                (gpu_work){operands[i].pointer, small + *first_word, 1, 1, 0};
        }
    }
    for (size_t i = 0; i < launch_count; i++) {
        launches[i].spin_ns =
            (uint64_t)(1e9 * step->work * self->setup->seconds_of_work / (double)launch_count);
        gpu_launch(self->fixture.gpu, gpubuf_context_stream(context), launches[i]);
    }
    MUST(gpubuf_register_action(action));
}

static void check_on_host(const player *self, gpubuf_operand operand, const uint32_t *expected,
                          size_t words)
{
    gpubuf_action *action = NULL;
    const uint32_t *const found = fixture_prepare(self->fixture.host, &operand, &action);
    bench_verify(memcmp(found, expected, words * WORD) == 0, "a loop read a stale word");
    MUST(gpubuf_register_action(action));
}

static void give_hint(const player *self, const loop_step *step)
{
    const gpubuf_operand operand = operand_of(self, step->operands[0]);
    if (step->kind == HINT_FREE_DEVICE) {
        MUST(gpubuf_buffer_free_device(operand.buffer, self->fixture.device, operand.offset,
                                       operand.length, NULL));
    } else {
        MUST(gpubuf_prefetch(step->kind == HINT_FETCH ? self->fixture.device : self->fixture.host,
                             &operand, 1));
    }
}

static void run_step(player *self, const loop_step *step, loop_schedule schedule)
{
    const size_t piece = step->operands[0].piece;
    gpubuf_buffer **const buffer = &self->buffers[self->program->pieces[piece].buffer];
    switch (step->kind) {
    case STEP_KERNEL:
        run_kernel(self, step);
        break;
    case STEP_HOST_READS:
        check_on_host(self, operand_of(self, step->operands[0]), &self->first_words[piece], 1);
        break;
    case STEP_RELEASE:
        MUST(gpubuf_buffer_release(*buffer));
        *buffer = NULL;
        break;
    case STEP_END_OF_PASS:
        check_on_host(self, gpubuf_range(self->small, GPUBUF_READ, 0, LOG_WORDS),
                      self->expected_log, self->logged);
        self->logged = 0;
        break;
    default:
        if (schedule == SCHEDULE_BY_HAND) {
            give_hint(self, step);
        }
    }
}

static double bytes_moved(const player *self)
{
    return (double)(bench_stat(self->fixture.runtime, "bytes_to_device") +
                    bench_stat(self->fixture.runtime, "bytes_to_host"));
}

loop_result loop_play(const loop_setup *setup, loop_schedule schedule)
{
    player self = {.setup = setup, .program = setup->program};
    open_player(&self, schedule);
    const double passes = (double)program_timed_passes(self.program);
    loop_result result = {.last_end = bench_seconds()};
    double moved = bytes_moved(&self);
    for (size_t i = 0; i < self.program->step_count; i++) {
        const loop_step *const step = &self.program->steps[i];
        run_step(&self, step, schedule);
        if (step->kind == STEP_END_OF_PASS) {
            const double moved_before = moved;
            moved = bytes_moved(&self);
            result.last_start = result.last_end;
            result.last_end = bench_seconds();
            if (step->is_timed) {
                result.seconds += (result.last_end - result.last_start) / passes;
                result.bytes_moved += (moved - moved_before) / passes;
            }
        }
    }
    close_player(&self);
    return result;
}
