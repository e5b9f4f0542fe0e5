/* Sets up the tests of the public calls, and checks contents and counters for them. */
#include "tests/unit/fixture.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

world open_world(const test_stack *stack, const char *const *settings)
{
    gpubuf_runtime *runtime = open_stack(stack, settings);
    return (world){stack, runtime, new_context(runtime, 0), new_context(runtime, GPUBUF_HOST)};
}

void close_world(const world *here)
{
    REQUIRE_OK(gpubuf_context_release(here->device));
    REQUIRE_OK(gpubuf_context_release(here->host));
    close_without_leaks(here->runtime);
}

void close_world_with(const world *here, gpubuf_buffer *const *buffers)
{
    for (; *buffers; buffers++) {
        REQUIRE_OK(gpubuf_buffer_release(*buffers));
    }
    close_world(here);
}

uint32_t *new_numbers(size_t words)
{
    uint32_t *numbers = calloc(words + 1, WORD);
    REQUIRE(numbers, "no memory for %zu words", words);
    for (size_t i = 0; i < words; i++) {
        numbers[i] = (uint32_t)i;
    }
    return numbers;
}

gpubuf_buffer *new_numbered(const world *here, size_t words)
{
    gpubuf_buffer *buffer = new_words(here->runtime, words);
    uint32_t *numbers = new_numbers(words);
    REQUIRE_OK(gpubuf_set_data(buffer, numbers, 0, 1, words));
    free(numbers);
    return buffer;
}

gpubuf_buffer *new_view(gpubuf_buffer *buffer, size_t offset, size_t length)
{
    gpubuf_buffer *view = NULL;
    REQUIRE_OK(gpubuf_buffer_view(buffer, offset, length, &view));
    return view;
}

gpubuf_action *prepare(gpubuf_context *context, gpubuf_operand *operands, size_t count)
{
    gpubuf_action *action = NULL;
    REQUIRE_OK(gpubuf_prepare_action(context, operands, count, &action));
    return action;
}

static size_t row_words(const gpubuf_operand *operand)
{
    return operand->length == GPUBUF_TO_END
               ? gpubuf_buffer_length(operand->buffer) - operand->offset
               : operand->length;
}

void fill_rows(gpubuf_context *context, const gpubuf_operand *operand, uint32_t value)
{
    for (size_t row = 0; row < operand->rows; row++) {
        kernel_fill(context, (uint32_t *)operand->pointer + row * operand->pitch, value,
                    row_words(operand));
    }
}

void fill_operand(gpubuf_context *context, gpubuf_operand operand, uint32_t value)
{
    gpubuf_action *action = prepare(context, &operand, 1);
    fill_rows(context, &operand, value);
    REQUIRE_OK(gpubuf_register_action(action));
}

void require_rows_numbered(gpubuf_context *context, const gpubuf_operand *operand)
{
    const size_t words = row_words(operand);
    uint32_t *seen = new_numbers(words);
    for (size_t row = 0; row < operand->rows; row++) {
        fetch_words(context, seen, (uint32_t *)operand->pointer + row * operand->pitch, words);
        const size_t first = operand->offset + row * operand->row_stride;
        for (size_t i = 0; i < words; i++) {
            REQUIRE(seen[i] == first + i, "word %zu is %#x", first + i, seen[i]);
        }
    }
    free(seen);
}

void require_numbered(gpubuf_context *context, gpubuf_operand operand)
{
    gpubuf_action *action = prepare(context, &operand, 1);
    require_rows_numbered(context, &operand);
    REQUIRE_OK(gpubuf_register_action(action));
}

void require_numbered_but(gpubuf_operand changed, uint32_t value)
{
    const size_t words = gpubuf_buffer_length(changed.buffer);
    uint32_t *expected = new_numbers(words);
    for (size_t row = 0; row < changed.rows; row++) {
        for (size_t i = 0; i < row_words(&changed); i++) {
            expected[changed.offset + row * changed.row_stride + i] = value;
        }
    }
    uint32_t *seen = new_numbers(words);
    memset(seen, UINT8_MAX, words * WORD);
    REQUIRE_OK(gpubuf_get_data(changed.buffer, seen, 0, 1, words));
    for (size_t i = 0; i < words; i++) {
        REQUIRE(seen[i] == expected[i], "word %zu is %#x, not %#x", i, seen[i], expected[i]);
    }
    free(seen);
    free(expected);
}

void require_counter_at(const char *file, int line, const world *here, const char *name,
                        uint64_t expected)
{
    const uint64_t value = counter(here->runtime, name);
    if (value != expected) {
        fail_at(file, line, "%s is %ju, not %ju", name, (uintmax_t)value, (uintmax_t)expected);
    }
}

void require_moved_at(const char *file, int line, const world *here, size_t up, size_t down)
{
    if (here->stack->kind == GPUBUF_MEMORY_MANAGED) {
        return;
    }
    const bool mirrored = stack_is_mirrored(here->stack);
    require_counter_at(file, line, here, "bytes_to_device", mirrored ? up : 0);
    require_counter_at(file, line, here, "bytes_to_host", mirrored ? down : 0);
}

static char log_text[16 * KIB];

static void keep_line(void *lock, gpubuf_log_level level, const char *message)
{
    (void)level;
    pthread_mutex_lock(lock);
    const size_t used = strlen(log_text);
    (void)snprintf(log_text + used, sizeof log_text - used, "%s\n", message);
    pthread_mutex_unlock(lock);
}

void capture_log(void)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    log_text[0] = '\0';
    gpubuf_set_logger(keep_line, &lock);
}

const char *captured_log(void)
{
    return log_text;
}
