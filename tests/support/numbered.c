/* Buffers in which word i is i, so that a byte moved to the wrong place shows. */
#include "tests/support/fixture.h"

#include <stdlib.h>
#include <string.h>

uint32_t *new_numbers(size_t words)
{
    uint32_t *numbers = calloc(words + 1, WORD);
    REQUIRE(numbers, "no memory for %zu words", words);
    for (size_t i = 0; i < words; i++) {
        numbers[i] = (uint32_t)i;
    }
    return numbers;
}

gpubuf_buffer *new_numbered(const fixture *here, size_t words)
{
    gpubuf_buffer *buffer = new_words(here->runtime, words);
    uint32_t *numbers = new_numbers(words);
    REQUIRE_OK(gpubuf_set_data(buffer, numbers, 0, 1, words));
    free(numbers);
    return buffer;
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
