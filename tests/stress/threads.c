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
    /* After the cells come two boxes of CELL_WORDS each, whose rows take turns. */
    BOXES = 2,
    BOX_ROWS = 2,
    BOX_PLANES = 2,
    ROW_WORDS = CELL_WORDS / BOX_ROWS / BOX_PLANES,
    ROW_STRIDE = BOXES * ROW_WORDS,
    PLANE_STRIDE = BOX_ROWS * ROW_STRIDE + 1,
    USED_WORDS = CELLS * CELL_WORDS + BOX_PLANES * PLANE_STRIDE,
};

typedef struct {
    gpubuf_runtime *runtime;
    uint64_t seed, rounds;
    gpubuf_status refusal; /* of a call that would be busy on a GPU */
    atomic_uint threads_started;
    gpubuf_buffer *parents[BUFFERS]; /* each is resized by one thread, and used by no other */
    gpubuf_buffer *buffers[BUFFERS]; /* a view of each */
    uint32_t expected[BUFFERS][CELLS], expected_in_box[BUFFERS][BOXES];
    gpubuf_buffer *_Atomic mailboxes[MAILBOXES]; /* each holds 1 in every word */
    void *_Atomic spare_blocks[MAILBOXES];
} shared_state;

typedef struct {
    shared_state *shared;
    uint64_t random;
    size_t index;
    int device;
    gpubuf_context *context, *host;
    gpubuf_buffer *log; /* what this thread's kernels read */
    size_t logged;
    uint32_t expected[LOG_CELLS];
    gpubuf_buffer *array; /* that only this thread uses, though others spill it */
    uint32_t array_value; /* of each of its words */
} worker;

typedef struct {
    gpubuf_operand operand;
    uint32_t *expected;
} cell;

static size_t choose_buffer(worker *self)
{
    return random_below(&self->random, random_one_in(&self->random, 2) ? HOT_BUFFERS : BUFFERS);
}

static cell choose_cell(worker *self, gpubuf_mode mode)
{
    const size_t buffer = choose_buffer(self);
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

static void update_a_box(worker *self)
{
    const size_t buffer = choose_buffer(self);
    const size_t index = random_below(&self->random, BOXES);
    uint32_t *const expected = &self->shared->expected_in_box[buffer][index];
    gpubuf_context *context = choose_context(self);
    gpubuf_operand operands[] = {
        next_log_cell(self), gpubuf_box(self->shared->buffers[buffer], GPUBUF_READ_WRITE,
                                        (size_t)CELLS * CELL_WORDS + index * ROW_WORDS, ROW_WORDS,
                                        BOX_ROWS, ROW_STRIDE, BOX_PLANES, PLANE_STRIDE)};
    gpubuf_action *action = NULL;
    REQUIRE_OK(gpubuf_prepare_action(context, operands, 2, &action));
    self->expected[self->logged++] = *expected;
    *expected = (uint32_t)random_next(&self->random);
    for (size_t i = 0; i < (size_t)BOX_PLANES * BOX_ROWS; i++) {
        uint32_t *row = (uint32_t *)operands[1].pointer + i % BOX_ROWS * operands[1].pitch +
                        i / BOX_ROWS * gpubuf_action_plane_pitch(action, 1);
        kernel_copy(context, (uint32_t *)operands[0].pointer + i * ROW_WORDS, row, ROW_WORDS);
        kernel_fill(context, row, *expected, ROW_WORDS);
    }
    REQUIRE_OK(gpubuf_register_action(action));
}

/* The other threads go on using its view. */
static void grow_a_shared_buffer(worker *self)
{
    gpubuf_buffer *parent =
        self->shared->parents[choose_buffer(self) / THREADS * THREADS + self->index];
    const size_t length = gpubuf_buffer_length(parent) + random_below(&self->random, 2 * KIB);
    REQUIRE_OK(gpubuf_buffer_resize(parent, min_size(length, 2 * (size_t)BUFFER_WORDS)));
}

/* Logs any cell of the array's first `length` words. */
static void read_the_array(worker *self, size_t length)
{
    gpubuf_context *context = choose_context(self);
    gpubuf_operand operands[] = {next_log_cell(self),
                                 gpubuf_range(self->array, GPUBUF_READ,
                                              random_between(&self->random, 0, length - CELL_WORDS),
                                              CELL_WORDS)};
    gpubuf_action *action = NULL;
    REQUIRE_OK(gpubuf_prepare_action(context, operands, 2, &action));
    kernel_copy(context, operands[0].pointer, operands[1].pointer, CELL_WORDS);
    REQUIRE_OK(gpubuf_register_action(action));
    self->expected[self->logged++] = self->array_value;
}

/* The address stays out until the array's next use from elsewhere. */
static void write_the_array_by_address(worker *self)
{
    gpubuf_context *context = choose_context(self);
    void *address = NULL;
    REQUIRE_OK(gpubuf_buffer_acquire(self->array, context, GPUBUF_WRITE, &address));
    self->array_value = (uint32_t)random_next(&self->random);
    kernel_fill(context, address, self->array_value, gpubuf_buffer_length(self->array));
}

static void resize_the_array(worker *self)
{
    const size_t old_length = gpubuf_buffer_length(self->array);
    const size_t length =
        random_between(&self->random, CELL_WORDS, min_size(4 * old_length, BUFFER_WORDS));
    REQUIRE_OK(gpubuf_buffer_resize(self->array, length));
    read_the_array(self, min_size(length, old_length));
    if (random_one_in(&self->random, 2)) {
        write_the_array_by_address(self);
    } else {
        action_fill(choose_context(self), self->array, ++self->array_value);
    }
}

/* Any thread may end the address at once, so it is not used. Only hot buffers: none is spilled. */
static void acquire_a_shared_buffer(worker *self)
{
    gpubuf_buffer *buffer = self->shared->buffers[random_below(&self->random, HOT_BUFFERS)];
    const gpubuf_mode mode = random_one_in(&self->random, 2) ? GPUBUF_READ : GPUBUF_READ_WRITE;
    void *address = NULL;
    REQUIRE_OK(gpubuf_buffer_acquire(buffer, choose_context(self), mode, &address));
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

/* Two threads then race to release a view, and to empty or release its parent, with work in flight.
 */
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
    if (random_one_in(&self->random, 2)) {
        REQUIRE_OK(gpubuf_buffer_resize(made, 0));
    }
    REQUIRE_OK(gpubuf_buffer_release(made));
}

/* It is refused while any thread has the buffer in an action on this device. */
static bool try_to_free_the_device_side(worker *self, gpubuf_buffer *buffer)
{
    bool freed = false;
    const gpubuf_status status =
        gpubuf_buffer_free_device(buffer, self->context, 0, GPUBUF_TO_END, &freed);
    const bool is_busy = status == self->shared->refusal &&
                         (status == GPUBUF_ERROR_BUSY || strstr(gpubuf_last_error(), "ERROR_BUSY"));
    REQUIRE(status == GPUBUF_OK || is_busy, "%s", gpubuf_last_error());
    return status == GPUBUF_OK && freed;
}

static void free_the_device_side_too_soon(worker *self)
{
    gpubuf_operand operand = choose_cell(self, GPUBUF_READ).operand;
    gpubuf_action *action = NULL;
    REQUIRE_OK(gpubuf_prepare_action(self->context, &operand, 1, &action));
    REQUIRE(!try_to_free_the_device_side(self, operand.buffer), "an operand was freed");
    REQUIRE_OK(gpubuf_register_action(action));
}

/* Calls that change no contents, and so may come at any moment. */
static void change_no_contents(worker *self)
{
    const gpubuf_operand some = choose_cell(self, GPUBUF_READ).operand;
    switch (random_below(&self->random, 10)) {
    case 0:
        REQUIRE_OK(gpubuf_prefetch(choose_context(self), &some, 1));
        break;
    case 1:
        (void)try_to_free_the_device_side(self, some.buffer);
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
    case 6:
        REQUIRE_OK(gpubuf_is_ready(choose_context(self), &some, 1, &(bool){false}));
        break;
    case 7:
        REQUIRE_OK(gpubuf_make_room(self->context, MIB));
        break;
    case 8:
        free_the_device_side_too_soon(self);
        break;
    default:
        REQUIRE_OK(gpubuf_context_release(self->context));
        self->context = new_context(self->shared->runtime, self->device);
    }
}

static void *work(void *argument)
{
    static void (*const moves[])(worker *) = {
        read_and_write, read_and_write,       read_and_write,   read_and_write,
        read_and_write, pass_a_block,         pass_a_buffer,    change_no_contents,
        update_a_box,   grow_a_shared_buffer, resize_the_array, acquire_a_shared_buffer};
    shared_state *shared = argument;
    const unsigned index = atomic_fetch_add(&shared->threads_started, 1);
    worker self = {.shared = shared,
                   .random = shared->seed * THREADS + index,
                   .index = index,
                   .device = (int)index % gpubuf_device_count(shared->runtime)};
    self.context = new_context(shared->runtime, self.device);
    REQUIRE_OK(gpubuf_context_default(shared->runtime, GPUBUF_HOST, &self.host));
    self.log = new_words(shared->runtime, (size_t)LOG_CELLS * CELL_WORDS);
    self.array = new_words(shared->runtime, CELL_WORDS);
    write_the_array_by_address(&self);
    for (uint64_t round = 0; round < shared->rounds; round++) {
        moves[random_below(&self.random, COUNT_OF(moves))](&self);
    }
    check_log(&self);
    require_buffer_holds(self.array, self.array_value);
    REQUIRE_OK(gpubuf_buffer_release(self.array));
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
        REQUIRE_OK(gpubuf_buffer_release(shared->parents[i]));
    }
}

typedef enum {
    AMPLE,
    TIGHT,
    TIGHT_ON_THE_HOST_TOO /* so most host sides are pageable, and their transfers block */
} memory;

static void stress(test_stack stack, int devices, memory room)
{
    static const char *const names[] = {"", ", tight limit", ", tight limits on both sides"};
    static const char *const settings[][3] = {
        [TIGHT] = {"gpubuf.device_limit=2MiB"},
        [TIGHT_ON_THE_HOST_TOO] = {"gpubuf.device_limit=2MiB", "gpubuf.host_limit=512KiB"}};
    static const uint32_t zeros[USED_WORDS];
    if (!stack_can_run(&stack) || (stack_has_gpu(&stack) && !use_devices(devices, true))) {
        return;
    }
    const bool checks_gpu_rules = stack.flow == FLOW_check && !stack_has_gpu(&stack);
    shared_state shared = {.seed = number_from_environment("STRESS_SEED", 1),
                           .rounds = number_from_environment("STRESS_ROUNDS", DEFAULT_ROUNDS),
                           .refusal = checks_gpu_rules ? GPUBUF_ERROR_CHECK : GPUBUF_ERROR_BUSY};
    (void)fprintf(stderr, "%s, %s, %d device(s)%s, seed %ju\n", stack.name, flow_name(stack.flow),
                  devices, names[room], (uintmax_t)shared.seed);
    alarm(HANG_SECONDS);
    shared.runtime = open_stack(&stack, settings[room]);
    for (size_t i = 0; i < BUFFERS; i++) {
        shared.parents[i] = new_words(shared.runtime, BUFFER_WORDS);
        REQUIRE_OK(gpubuf_buffer_view(shared.parents[i], 0, BUFFER_WORDS, &shared.buffers[i]));
        REQUIRE_OK(gpubuf_set_data(shared.buffers[i], zeros, 0, 1, COUNT_OF(zeros)));
    }
    run_threads(THREADS, work, &shared);
    check_and_release(&shared);
    if (room != AMPLE) {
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
        stress(stack, 1, AMPLE);
        if (stack_is_mirrored(&stack)) {
            stress(stack, 1, TIGHT);
            stress(stack, 2, TIGHT);
            stress(stack, 2, TIGHT_ON_THE_HOST_TOO);
        }
    }
    for (flow_id flow = FLOW_sync; flow < FLOW_COUNT; flow++) {
        stress(stack_of(STACK_pool_host, flow), 1, AMPLE);
        stress(stack_of(STACK_pool, flow), 1, TIGHT);
        stress(stack_of(STACK_pinned, flow), 2, TIGHT_ON_THE_HOST_TOO);
    }
    /* Last, since the tests' kernels stay with OpenCL once it has started. */
    for (stack_id id = STACK_opencl; id <= STACK_pool_opencl; id++) {
        stress(stack_of(id, FLOW_async), 1, AMPLE);
        stress(stack_of(id, FLOW_async), 1, TIGHT);
    }
    return 0;
}
