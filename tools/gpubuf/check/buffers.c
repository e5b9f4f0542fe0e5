/* The rules that an application can see: they test a flow, or a strategy under the usual flow. */
#include "common/compiler.h"
#include "tools/gpubuf/check/rules.h"

#include <sched.h>
#include <string.h>

enum {
    LENGTH = 4096,
    CONTEXT_COUNT = 3 /* the host's, then two of the device */
};

/* Buffers, with the arrays that they should equal. */
struct program {
    gpubuf_context *contexts[CONTEXT_COUNT];
    gpubuf_buffer *buffers[2];
    uint32_t expected[2][LENGTH];
    unsigned seed;
};

static void program_open(struct program *program, const struct subject *subject)
{
    *program = (struct program){.seed = 1};
    MUST(gpubuf_context_host(subject->runtime, &program->contexts[0]));
    for (size_t i = 1; i < CONTEXT_COUNT; i++) {
        MUST(gpubuf_context_create(subject->runtime, subject->device, &program->contexts[i]));
    }
    for (size_t i = 0; i < COUNT_OF(program->buffers); i++) {
        MUST(
            gpubuf_buffer_create(subject->runtime, LENGTH, sizeof(uint32_t), &program->buffers[i]));
        MUST(gpubuf_set_data(program->buffers[i], program->expected[i], 0, 1, LENGTH));
    }
}

static void expect_elements(const uint32_t *found, const uint32_t *expected, size_t stride,
                            size_t length)
{
    for (size_t i = 0; i < length; i++) {
        EXPECT(found[i] == expected[i * stride], "read %u where %u had been written", found[i],
               expected[i * stride]);
    }
}

static void program_close(struct program *program)
{
    uint32_t found[LENGTH];
    for (size_t i = 0; i < COUNT_OF(program->buffers); i++) {
        MUST(gpubuf_get_data(program->buffers[i], found, 0, 1, LENGTH));
        expect_elements(found, program->expected[i], 1, LENGTH);
        MUST(gpubuf_buffer_release(program->buffers[i]));
    }
    for (size_t i = 0; i < CONTEXT_COUNT; i++) {
        MUST(gpubuf_context_release(program->contexts[i]));
    }
}

static void fill_or_copy(struct program *program, size_t which)
{
    gpubuf_context *context = program->contexts[random_below(&program->seed, CONTEXT_COUNT)];
    const size_t length = 1 + random_below(&program->seed, LENGTH / 2);
    const size_t to = random_below(&program->seed, LENGTH - length);
    const size_t from = random_below(&program->seed, LENGTH - length);
    const uint32_t value = (uint32_t)random_below(&program->seed, 1000000);
    gpubuf_buffer *target = NULL;
    gpubuf_buffer *source = NULL;
    MUST(gpubuf_buffer_view(program->buffers[which], to, length, &target));
    MUST(gpubuf_buffer_view(program->buffers[!which], from, length, &source));
    const bool fill = value % 2;
    must_succeed(fill ? "gpubuf_buffer_fill" : "gpubuf_buffer_copy",
                 fill ? gpubuf_buffer_fill(target, context, &value)
                      : gpubuf_buffer_copy(target, context, source));
    for (size_t i = 0; i < length; i++) {
        program->expected[which][to + i] = fill ? value : program->expected[!which][from + i];
    }
    MUST(gpubuf_buffer_release(source));
    MUST(gpubuf_buffer_release(target));
}

static void get_and_set(struct program *program, size_t which)
{
    uint32_t packed[LENGTH / 16];
    const size_t stride = 1 + random_below(&program->seed, 8);
    const size_t offset = random_below(&program->seed, LENGTH / 2);
    uint32_t *expected = program->expected[which] + offset;
    MUST(gpubuf_get_data(program->buffers[which], packed, offset, stride, COUNT_OF(packed)));
    expect_elements(packed, expected, stride, COUNT_OF(packed));
    for (size_t i = 0; i < COUNT_OF(packed); i++) {
        expected[i * stride] = ++packed[i];
    }
    MUST(gpubuf_set_data(program->buffers[which], packed, offset, stride, COUNT_OF(packed)));
}

static void update_tile(struct program *program, size_t which)
{
    gpubuf_operand tile = gpubuf_tile(program->buffers[which], GPUBUF_READ_WRITE,
                                      random_below(&program->seed, LENGTH / 2), 10, 20, 64);
    gpubuf_action *action = NULL;
    MUST(gpubuf_prepare_action(program->contexts[0], &tile, 1, &action));
    for (size_t row = 0; row < tile.rows; row++) {
        uint32_t *found = (uint32_t *)tile.pointer + row * tile.pitch;
        uint32_t *expected = program->expected[which] + tile.offset + row * tile.row_stride;
        expect_elements(found, expected, 1, tile.length);
        found[0] = ++expected[0];
    }
    MUST(gpubuf_register_action(action));
}

void run_program(const struct subject *subject, size_t steps)
{
    static void (*const kinds[])(struct program *, size_t) = {fill_or_copy, fill_or_copy,
                                                              get_and_set, update_tile};
    struct program program;
    program_open(&program, subject);
    for (size_t step = 0; step < steps; step++) {
        const size_t which = random_below(&program.seed, 2);
        kinds[random_below(&program.seed, COUNT_OF(kinds))](&program, which);
    }
    program_close(&program);
}

static void check_order(const struct subject *subject)
{
    run_program(subject, 400);
}

static void check_holds(const struct subject *subject)
{
    struct program program;
    program_open(&program, subject);
    gpubuf_operand operand = gpubuf_updates(program.buffers[0]);
    gpubuf_action *first = NULL;
    gpubuf_action *second = NULL;
    MUST(gpubuf_prepare_action(program.contexts[1], &operand, 1, &first));
    EXPECT(gpubuf_try_prepare_action(program.contexts[2], &operand, 1, &second) ==
               GPUBUF_ERROR_BUSY,
           "two open actions may write the same bytes");
    MUST(gpubuf_cancel_action(first));
    MUST(gpubuf_try_prepare_action(program.contexts[2], &operand, 1, &second));
    MUST(gpubuf_cancel_action(second));
    program_close(&program);
}

static void check_all_or_nothing(const struct subject *subject)
{
    struct program program;
    program_open(&program, subject);
    gpubuf_buffer *huge = NULL;
    gpubuf_action *action = NULL;
    MUST(gpubuf_buffer_create(subject->runtime, SIZE_MAX / 16, 1, &huge));
    gpubuf_operand operands[] = {gpubuf_updates(program.buffers[0]), gpubuf_writes(huge)};
    EXPECT(gpubuf_prepare_action(program.contexts[1], operands, 2, &action) != GPUBUF_OK,
           "an operand of %zu bytes was prepared", SIZE_MAX / 16);
    MUST(gpubuf_try_prepare_action(program.contexts[2], operands, 1, &action));
    MUST(gpubuf_cancel_action(action));
    MUST(gpubuf_prepare_action(program.contexts[1], operands, 0, &action));
    MUST(gpubuf_register_action(action));
    MUST(gpubuf_buffer_release(huge));
    program_close(&program);
}

static void check_wrapped(const struct subject *subject)
{
    static uint32_t memory[LENGTH] = {1, 2, 3};
    const uint32_t value = 7;
    struct program program;
    program_open(&program, subject);
    gpubuf_buffer *wrapped = NULL;
    memcpy(program.expected[0], memory, sizeof memory);
    MUST(gpubuf_buffer_wrap_host(subject->runtime, memory, LENGTH, sizeof *memory, &wrapped));
    MUST(gpubuf_buffer_copy(program.buffers[0], program.contexts[1], wrapped));
    MUST(gpubuf_buffer_fill(wrapped, program.contexts[2], &value));
    MUST(gpubuf_buffer_release(wrapped));
    expect_elements(memory, &value, 0, LENGTH);
    program_close(&program);
}

static void check_fixed(const struct subject *subject)
{
    struct program program;
    program_open(&program, subject);
    void *address = NULL;
    fill_or_copy(&program, 0);
    MUST(gpubuf_buffer_fix(program.buffers[0], program.contexts[0], GPUBUF_READ_WRITE, &address));
    expect_elements(address, program.expected[0], 1, LENGTH);
    *(uint32_t *)address = ++program.expected[0][0];
    MUST(gpubuf_buffer_copy(program.buffers[1], program.contexts[1], program.buffers[0]));
    memcpy(program.expected[1], program.expected[0], sizeof program.expected[1]);
    MUST(gpubuf_buffer_unfix(program.buffers[0], program.contexts[0]));
    program_close(&program);
}

static void check_spilling(const struct subject *subject)
{
    if (subject->memory != GPUBUF_MEMORY_MIRRORED) {
        end_rule(VERDICT_SKIPPED, "only mirrored memory is spilled");
    }
    const size_t length = 2 * MIB;
    gpubuf_context *context = NULL;
    gpubuf_buffer *buffers[6];
    MUST(gpubuf_context_create(subject->runtime, subject->device, &context));
    for (uint32_t i = 0; i < COUNT_OF(buffers); i++) {
        MUST(gpubuf_buffer_create(subject->runtime, length, sizeof i, &buffers[i]));
        MUST(gpubuf_buffer_fill(buffers[i], context, &i));
    }
    for (uint32_t i = 0; i < COUNT_OF(buffers); i++) {
        uint32_t last = 0;
        MUST(gpubuf_get_data(buffers[i], &last, length - 1, 1, 1));
        expect_elements(&last, &i, 0, 1);
        MUST(gpubuf_buffer_release(buffers[i]));
    }
    MUST(gpubuf_context_release(context));
}

enum {
    INCREMENTS = 50
};

static void increment(void *shared, unsigned thread)
{
    (void)thread;
    gpubuf_buffer *buffer = shared;
    gpubuf_context *host = NULL;
    gpubuf_context *device = NULL;
    MUST(gpubuf_context_host(gpubuf_buffer_runtime(buffer), &host));
    MUST(gpubuf_context_create(gpubuf_buffer_runtime(buffer), GPUBUF_DEFAULT_DEVICE, &device));
    for (int i = 0; i < INCREMENTS; i++) {
        gpubuf_operand counter = gpubuf_range(buffer, GPUBUF_READ_WRITE, 0, 1);
        gpubuf_action *action = NULL;
        MUST(gpubuf_prepare_action(host, &counter, 1, &action));
        const uint32_t before = *(uint32_t *)counter.pointer;
        sched_yield();
        *(uint32_t *)counter.pointer = before + 1;
        MUST(gpubuf_register_action(action));
        MUST(gpubuf_prepare_action(device, &counter, 1, &action));
        MUST(gpubuf_register_action(action));
    }
    MUST(gpubuf_context_release(device));
    MUST(gpubuf_context_release(host));
}

static void check_sharing(const struct subject *subject)
{
    struct program program;
    program_open(&program, subject);
    run_threads(increment, program.buffers[0]);
    program.expected[0][0] = RULE_THREADS * INCREMENTS;
    program_close(&program);
}

const struct rule buffer_rules[] = {
    {"order", "actions on views, strides and tiles keep program order", check_order, NULL},
    {"holds", "an open action holds its ranges until it ends", check_holds, NULL},
    {"refusal", "an action that fails holds nothing", check_all_or_nothing, NULL},
    {"wrapped", "wrapped memory is read, and written back on release", check_wrapped, NULL},
    {"fixed", "what is written through a raw address is seen", check_fixed, NULL},
    {"spilling", "under a limit, buffers spill and keep their bytes", check_spilling,
     "device_limit=32MiB"},
    {"sharing", "threads that share a buffer lose no update", check_sharing, NULL},
    {0},
};
