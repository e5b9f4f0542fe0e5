/* Threads share buffers and a pool, with ample memory and under a tight limit. It is plain C, to
   run under ThreadSanitizer. STRESS_SEED and STRESS_ROUNDS (for each thread) may be set.

   A cell's expected value is a plain variable, touched only inside an action on that cell. So the
   sanitizer checks that actions exclude each other, and each read checks program order. */
#include "common/compiler.h"
#include "tests/support/driver.h"
#include "tests/support/kernels.h"
#include "tests/support/process.h"
#include "tests/support/random.h"
#include "tests/support/require.h"
#include "tests/support/stacks.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    THREADS = 4,
    DEFAULT_ROUNDS = 400,
    HANG_SECONDS = 120,
    BUFFERS = 24,
    HOT_BUFFERS = 2,
    BUFFER_WORDS = 32 * 1024, /* so that together they exceed the tight limit */
    CELLS = 4,
    CELL_WORDS = 16,
    LOG_CELLS = 16,
    MAILBOXES = 4,
};

typedef struct {
    gpubuf_runtime *runtime;
    uint64_t seed, rounds;
    atomic_uint threads_started;
    gpubuf_buffer *buffers[BUFFERS];
    uint32_t expected[BUFFERS][CELLS];
    gpubuf_buffer *_Atomic mailboxes[MAILBOXES]; /* each holds 1 in every word */
    void *_Atomic spare_blocks[MAILBOXES];
} shared_state;

typedef struct {
    shared_state *shared;
    uint64_t random;
    int device;
    gpubuf_context *context, *host;
    gpubuf_buffer *log; /* what this thread's kernels read */
    size_t logged;
    uint32_t expected[LOG_CELLS];
} worker;

typedef struct {
    gpubuf_operand operand;
    uint32_t *expected;
} cell;

static cell choose_cell(worker *self, gpubuf_mode mode)
{
    const size_t buffer =
        random_below(&self->random, random_one_in(&self->random, 2) ? HOT_BUFFERS : BUFFERS);
    const size_t index = random_below(&self->random, CELLS);
    return (cell){gpubuf_range(self->shared->buffers[buffer], mode, index * CELL_WORDS, CELL_WORDS),
                  &self->shared->expected[buffer][index]};
}

static gpubuf_context *choose_context(worker *self)
{
    return random_one_in(&self->random, 4) ? self->host : self->context;
}

static void check_log(worker *self)
{
    uint32_t words[LOG_CELLS * CELL_WORDS];
    REQUIRE_OK(gpubuf_get_data(self->log, words, 0, 1, self->logged * CELL_WORDS));
    for (size_t i = 0; i < self->logged * CELL_WORDS; i++) {
        REQUIRE(words[i] == self->expected[i / CELL_WORDS], "read %#x, not %#x", words[i],
                self->expected[i / CELL_WORDS]);
    }
    self->logged = 0;
}

static gpubuf_operand next_log_cell(worker *self)
{
    if (self->logged == LOG_CELLS) {
        check_log(self);
    }
    return gpubuf_range(self->log, GPUBUF_WRITE, self->logged * CELL_WORDS, CELL_WORDS);
}

/* Reads one cell and writes another, which other threads take in the opposite order too. */
static void read_and_write(worker *self)
{
    const cell from = choose_cell(self, GPUBUF_READ);
    const cell to = choose_cell(self, GPUBUF_WRITE);
    gpubuf_context *context = choose_context(self);
    gpubuf_operand operands[] = {next_log_cell(self), from.operand, to.operand};
    const bool writes = random_one_in(&self->random, 2);
    const uint32_t flags = (random_one_in(&self->random, 8) ? GPUBUF_ACTION_TRY : 0) |
                           (random_one_in(&self->random, 16) ? GPUBUF_ACTION_COLLECTIVE : 0);
    gpubuf_action *action = NULL;
    const gpubuf_status status =
        gpubuf_prepare_action_with(context, operands, writes ? 3 : 2, flags, NULL, &action);
    if ((flags & GPUBUF_ACTION_TRY) && status == GPUBUF_ERROR_BUSY) {
        return;
    }
    REQUIRE_OK(status);
    kernel_copy(context, operands[0].pointer, operands[1].pointer, CELL_WORDS);
    self->expected[self->logged++] = *from.expected;
    if (writes) {
        *to.expected = (uint32_t)random_next(&self->random);
        kernel_fill(context, operands[2].pointer, *to.expected, CELL_WORDS);
    }
    REQUIRE_OK(gpubuf_register_action(action));
}

/* A block is written, read back, and left for another thread to free with that work in flight. */
static void pass_a_block(worker *self)
{
    void *block = NULL;
    REQUIRE_OK(gpubuf_malloc(self->context,
                             random_between(&self->random, CELL_WORDS * WORD, 16 * KIB), &block));
    gpubuf_operand logged = next_log_cell(self);
    gpubuf_action *action = NULL;
    const uint32_t value = (uint32_t)random_next(&self->random);
    kernel_fill(self->context, block, value, CELL_WORDS);
    REQUIRE_OK(gpubuf_prepare_action(self->context, &logged, 1, &action));
    kernel_copy(self->context, logged.pointer, block, CELL_WORDS);
    REQUIRE_OK(gpubuf_register_action(action));
    self->expected[self->logged++] = value;
    block =
        atomic_exchange(&self->shared->spare_blocks[random_below(&self->random, MAILBOXES)], block);
    REQUIRE_OK(gpubuf_free(self->context, block));
}

/* Two threads then race to release a view and its parent, with work in flight. */
static void pass_a_buffer(worker *self)
{
    gpubuf_buffer *made = new_words(self->shared->runtime, (size_t)2 * CELL_WORDS);
    gpubuf_buffer *view = NULL;
    action_fill(choose_context(self), made, 1);
    REQUIRE_OK(gpubuf_buffer_view(made, CELL_WORDS, CELL_WORDS, &view));
    gpubuf_buffer *received =
        atomic_exchange(&self->shared->mailboxes[random_below(&self->random, MAILBOXES)], view);
    if (received) {
        gpubuf_operand operands[] = {next_log_cell(self), gpubuf_reads(received)};
        gpubuf_action *action = NULL;
        REQUIRE_OK(gpubuf_prepare_action(self->context, operands, 2, &action));
        REQUIRE_OK(gpubuf_buffer_release(received));
        kernel_copy(self->context, operands[0].pointer, operands[1].pointer, CELL_WORDS);
        REQUIRE_OK(gpubuf_register_action(action));
        self->expected[self->logged++] = 1;
    }
    REQUIRE_OK(gpubuf_buffer_release(made));
}

static void require_ok_or_busy(gpubuf_status status)
{
    REQUIRE(status == GPUBUF_OK || status == GPUBUF_ERROR_BUSY, "%s", gpubuf_last_error());
}

/* Calls that change no contents, and so may come at any moment. */
static void change_no_contents(worker *self)
{
    const gpubuf_operand some = choose_cell(self, GPUBUF_READ).operand;
    switch (random_below(&self->random, 7)) {
    case 0:
        REQUIRE_OK(gpubuf_prefetch(choose_context(self), &some, 1));
        break;
    case 1:
        require_ok_or_busy(
            gpubuf_buffer_free_device(some.buffer, self->context, 0, GPUBUF_TO_END, NULL));
        break;
    case 2:
        REQUIRE_OK(gpubuf_wait_till_released(some.buffer));
        break;
    case 3:
        REQUIRE_OK(gpubuf_trim(self->shared->runtime));
        break;
    case 4:
        REQUIRE(counter(self->shared->runtime, "buffers_live") >= BUFFERS, "buffers are missing");
        break;
    case 5:
        REQUIRE_OK(gpubuf_buffer_retain(some.buffer));
        REQUIRE_OK(gpubuf_buffer_release(some.buffer));
        break;
    default:
        REQUIRE_OK(gpubuf_context_release(self->context));
        self->context = new_context(self->shared->runtime, self->device);
    }
}

static void *work(void *argument)
{
    static void (*const moves[])(worker *) = {read_and_write, read_and_write,    read_and_write,
                                              read_and_write, read_and_write,    pass_a_block,
                                              pass_a_buffer,  change_no_contents};
    shared_state *shared = argument;
    const unsigned index = atomic_fetch_add(&shared->threads_started, 1);
    worker self = {.shared = shared,
                   .random = shared->seed * THREADS + index,
                   .device = (int)index % gpubuf_device_count(shared->runtime)};
    self.context = new_context(shared->runtime, self.device);
    REQUIRE_OK(gpubuf_context_default(shared->runtime, GPUBUF_HOST, &self.host));
    self.log = new_words(shared->runtime, (size_t)LOG_CELLS * CELL_WORDS);
    for (uint64_t round = 0; round < shared->rounds; round++) {
        moves[random_below(&self.random, COUNT_OF(moves))](&self);
    }
    check_log(&self);
    REQUIRE_OK(gpubuf_buffer_release(self.log));
    REQUIRE_OK(gpubuf_context_release(self.context));
    return NULL;
}

static void check_and_release(shared_state *shared)
{
    gpubuf_context *context = new_context(shared->runtime, 0);
    for (size_t i = 0; i < MAILBOXES; i++) {
        REQUIRE_OK(gpubuf_buffer_release(shared->mailboxes[i]));
        REQUIRE_OK(gpubuf_free(context, shared->spare_blocks[i]));
    }
    REQUIRE_OK(gpubuf_context_release(context));
    for (size_t i = 0; i < BUFFERS; i++) {
        uint32_t last[CELLS];
        REQUIRE_OK(gpubuf_get_data(shared->buffers[i], last, 0, CELL_WORDS, CELLS));
        REQUIRE(memcmp(last, shared->expected[i], sizeof last) == 0, "buffer %zu ends wrong", i);
        REQUIRE_OK(gpubuf_buffer_release(shared->buffers[i]));
    }
}

static void stress(test_stack stack, int devices, bool tight)
{
    static const uint32_t zeros[CELLS * CELL_WORDS];
    if (!stack_can_run(&stack) || (stack_has_gpu(&stack) && !use_devices(devices, true))) {
        return;
    }
    shared_state shared = {.seed = number_from_environment("STRESS_SEED", 1),
                           .rounds = number_from_environment("STRESS_ROUNDS", DEFAULT_ROUNDS)};
    (void)fprintf(stderr, "%s, %s, %d device(s)%s, seed %ju\n", stack.name, flow_name(stack.flow),
                  devices, tight ? ", tight limit" : "", (uintmax_t)shared.seed);
    alarm(HANG_SECONDS);
    shared.runtime = open_stack(&stack, tight ? SETTINGS("gpubuf.device_limit=2MiB") : NULL);
    for (size_t i = 0; i < BUFFERS; i++) {
        shared.buffers[i] = new_words(shared.runtime, BUFFER_WORDS);
        REQUIRE_OK(gpubuf_set_data(shared.buffers[i], zeros, 0, 1, COUNT_OF(zeros)));
    }
    run_threads(THREADS, work, &shared);
    check_and_release(&shared);
    if (tight) {
        REQUIRE(counter(shared.runtime, "spills") > 0, "nothing spilled");
        REQUIRE(device_counter(shared.runtime, "device_reserved_peak", 0) <= 2 * MIB,
                "the limit was exceeded");
    }
    close_without_leaks(shared.runtime);
}

int main(void)
{
    for (stack_id id = 0; id <= STACK_slabs; id++) {
        const test_stack stack = stack_of(id, FLOW_async);
        stress(stack, 1, false);
        if (stack_is_mirrored(&stack)) {
            stress(stack, 1, true);
            stress(stack, 2, true);
        }
    }
    for (flow_id flow = FLOW_sync; flow < FLOW_COUNT; flow++) {
        stress(stack_of(STACK_pool_host, flow), 1, false);
        stress(stack_of(STACK_pool, flow), 1, true);
    }
    /* Last, since the tests' kernels stay with OpenCL once it has started. */
    for (stack_id id = STACK_opencl; id <= STACK_pool_opencl; id++) {
        stress(stack_of(id, FLOW_async), 1, false);
        stress(stack_of(id, FLOW_async), 1, true);
    }
    return 0;
}
