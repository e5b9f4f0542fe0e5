/* Fills and copies words on a context's stream, or on the CPU. */
#include "tests/support/kernels.h"

#include "tests/support/driver.h"
#include "tests/support/gpu_kernel.h"
#include "tests/support/opencl.h"
#include "tests/support/random.h"
#include "tests/support/require.h"
#include "tests/support/stacks.h"

#include <stdlib.h>
#include <string.h>

typedef unsigned long long device_address;

/* A kernel on a GPU first waits this long: many times a launch, so that the host runs ahead. The
   time varies, so that a kernel on one stream can overtake an earlier one on another. */
enum {
    LEAST_WAIT_NANOSECONDS = 50000,
    WAIT_SPREAD_NANOSECONDS = 400000,
};

static void launch_slowly(gpubuf_stream stream, kernel_job job)
{
    static _Atomic uint64_t launches;
    uint64_t seed = launches++;
    job.wait_nanoseconds = LEAST_WAIT_NANOSECONDS + random_below(&seed, WAIT_SPREAD_NANOSECONDS);
    gpu_kernel_launch(stream, job);
}

void stream_fill(gpubuf_stream stream, void *to, uint32_t value, size_t words)
{
    if (standin()) {
        const int result =
            DRIVER_CALL(cuMemsetD32Async, (device_address, unsigned, size_t, gpubuf_stream),
                        (uintptr_t)to, value, words, stream);
        REQUIRE(result == 0, "cuMemsetD32Async gave %d", result);
        return;
    }
    launch_slowly(stream, (kernel_job){.to = (uintptr_t)to,
                                       .value = value,
                                       .unit_bytes = WORD,
                                       .row_units = words,
                                       .rows = 1});
}

static void move_rows(void *const *data, void *argument)
{
    const gpubuf_move *move = argument;
    for (size_t row = 0; row < move->rows; row++) {
        memcpy((char *)data[0] + row * move->to_pitch,
               (const char *)data[1] + row * move->from_pitch, move->bytes);
    }
}

static standin_range written_by(const gpubuf_move *move)
{
    return (standin_range){move->to, move->bytes, STANDIN_WRITE, move->rows, move->to_pitch};
}

static standin_range read_by(const gpubuf_move *move)
{
    return (standin_range){move->from, move->bytes, STANDIN_READ, move->rows, move->from_pitch};
}

void stream_move(gpubuf_stream stream, gpubuf_move move)
{
    if (standin()) {
        const standin_range ranges[] = {written_by(&move), read_by(&move)};
        const int result = standin()->launch(stream, move_rows, &move, sizeof move, ranges, 2);
        REQUIRE(result == 0, "the launch gave %d", result);
        return;
    }
    const size_t low_bits =
        (uintptr_t)move.to | (uintptr_t)move.from | move.bytes | move.to_pitch | move.from_pitch;
    const size_t unit = low_bits % WORD == 0 ? WORD : 1;
    launch_slowly(stream, (kernel_job){.to = (uintptr_t)move.to,
                                       .to_pitch = move.to_pitch,
                                       .from = (uintptr_t)move.from,
                                       .from_pitch = move.from_pitch,
                                       .unit_bytes = unit,
                                       .row_units = move.bytes / unit,
                                       .rows = move.rows});
}

void stream_trap(gpubuf_stream stream)
{
    if (standin()) {
        REQUIRE(standin()->fault(stream) == 0, "cannot queue a fault");
    } else {
        gpu_kernel_trap(stream);
    }
}

/* Lets the stand-in's race detector see what the CPU does. */
static void declare_cpu_access(gpubuf_context *context, standin_range range)
{
    if (gpubuf_has_device(gpubuf_context_runtime(context)) && standin()) {
        standin()->cpu_access(range);
    }
}

void kernel_fill(gpubuf_context *context, void *to, uint32_t value, size_t words)
{
    if (words == 0) {
        return;
    }
    if (runs_on_gpu(context)) {
        stream_fill(launch_stream(context), to, value, words);
        return;
    }
    declare_cpu_access(
        context, (standin_range){.address = to, .bytes = words * WORD, .mode = STANDIN_WRITE});
    uint32_t *word = to;
    for (size_t i = 0; i < words; i++) {
        word[i] = value;
    }
}

void kernel_copy(gpubuf_context *context, void *to, const void *from, size_t words)
{
    if (words == 0) {
        return;
    }
    if (runs_on_gpu(context) && standin()) {
        const int result =
            DRIVER_CALL(cuMemcpyDtoDAsync, (device_address, device_address, size_t, gpubuf_stream),
                        (uintptr_t)to, (uintptr_t)from, words * WORD, launch_stream(context));
        REQUIRE(result == 0, "cuMemcpyDtoDAsync gave %d", result);
        return;
    }
    kernel_move(context, (gpubuf_move){.to = to, .from = from, .bytes = words * WORD, .rows = 1});
}

void kernel_move(gpubuf_context *context, gpubuf_move move)
{
    if (runs_on_gpu(context)) {
        stream_move(launch_stream(context), move);
        return;
    }
    declare_cpu_access(context, written_by(&move));
    declare_cpu_access(context, read_by(&move));
    move_rows((void *const[]){move.to, (void *)(uintptr_t)move.from}, &move);
}

void kernel_trap(gpubuf_context *context)
{
    stream_trap(launch_stream(context));
}

void fetch_words(gpubuf_context *context, uint32_t *to, const void *from, size_t words)
{
    if (!runs_on_gpu(context)) {
        kernel_copy(context, to, from, words);
        return;
    }
    gpubuf_stream stream = launch_stream(context);
    if (testing_opencl()) {
        opencl_fetch(stream, to, from, words * WORD);
        return;
    }
    int result = DRIVER_CALL(cuMemcpyDtoHAsync, (void *, device_address, size_t, gpubuf_stream), to,
                             (uintptr_t)from, words * WORD, stream);
    REQUIRE(result == 0, "cuMemcpyDtoHAsync gave %d", result);
    result = DRIVER_CALL(cuStreamSynchronize, (gpubuf_stream), stream);
    REQUIRE(result == 0, "cuStreamSynchronize gave %d", result);
}

static uint32_t *new_array(size_t words)
{
    uint32_t *array = calloc(words + 1, WORD);
    REQUIRE(array, "no memory for %zu words", words);
    return array;
}

static void require_all_then_free(uint32_t *array, uint32_t value, size_t words)
{
    for (size_t i = 0; i < words; i++) {
        REQUIRE(array[i] == value, "word %zu of %zu is %#x, not %#x", i, words, array[i], value);
    }
    free(array);
}

void require_block_holds(gpubuf_context *context, const void *block, uint32_t value, size_t words)
{
    uint32_t *array = new_array(words);
    fetch_words(context, array, block, words);
    require_all_then_free(array, value, words);
}

gpubuf_buffer *new_words(gpubuf_runtime *runtime, size_t words)
{
    gpubuf_buffer *buffer = NULL;
    REQUIRE_OK(gpubuf_buffer_create(runtime, words, WORD, &buffer));
    return buffer;
}

static size_t words_in(const gpubuf_buffer *buffer)
{
    return gpubuf_buffer_length(buffer) * gpubuf_buffer_element_size(buffer) / WORD;
}

void action_fill(gpubuf_context *context, gpubuf_buffer *buffer, uint32_t value)
{
    gpubuf_operand operand = gpubuf_writes(buffer);
    gpubuf_action *action = NULL;
    REQUIRE_OK(gpubuf_prepare_action(context, &operand, 1, &action));
    kernel_fill(context, operand.pointer, value, words_in(buffer));
    REQUIRE_OK(gpubuf_register_action(action));
}

void action_copy(gpubuf_context *context, gpubuf_buffer *to, gpubuf_buffer *from)
{
    gpubuf_operand operands[] = {gpubuf_writes(to), gpubuf_reads(from)};
    gpubuf_action *action = NULL;
    REQUIRE(words_in(to) == words_in(from), "the buffers differ in size");
    REQUIRE_OK(gpubuf_prepare_action(context, operands, 2, &action));
    kernel_copy(context, operands[0].pointer, operands[1].pointer, words_in(to));
    REQUIRE_OK(gpubuf_register_action(action));
}

void action_touch(gpubuf_context *context, gpubuf_operand operand)
{
    gpubuf_action *action = NULL;
    REQUIRE_OK(gpubuf_prepare_action(context, &operand, 1, &action));
    REQUIRE_OK(gpubuf_register_action(action));
}

void require_buffer_holds(gpubuf_buffer *buffer, uint32_t value)
{
    uint32_t *array = new_array(words_in(buffer));
    REQUIRE_OK(gpubuf_get_data(buffer, array, 0, 1, gpubuf_buffer_length(buffer)));
    require_all_then_free(array, value, words_in(buffer));
}
