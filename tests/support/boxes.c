/* Reading and writing boxes through their one pointer. */
#include "tests/support/boxes.h"

#include <stdlib.h>

gpubuf_operand box_in_cube(gpubuf_buffer *cube, size_t side, gpubuf_mode mode, triple corner,
                           triple size)
{
    return gpubuf_box(cube, mode, (corner.z * side + corner.y) * side + corner.x, size.x, size.y,
                      side, size.z, side * side);
}

static gpubuf_operand plane_of(const gpubuf_operand *box, size_t plane)
{
    return gpubuf_tile(box->buffer, box->mode, box->offset + plane * box->reserved[1], box->length,
                       box->rows, box->row_stride);
}

gpubuf_operand prepared_plane(const gpubuf_action *action, const gpubuf_operand *operands,
                              size_t index, size_t plane)
{
    const gpubuf_operand *box = &operands[index];
    gpubuf_operand tile = plane_of(box, plane);
    tile.pointer = (uint32_t *)box->pointer + plane * gpubuf_action_plane_pitch(action, index);
    tile.pitch = box->pitch;
    return tile;
}

void require_planes_numbered(gpubuf_context *context, const gpubuf_action *action,
                             const gpubuf_operand *operands, size_t index)
{
    for (size_t plane = 0; plane < gpubuf_operand_planes(&operands[index]); plane++) {
        const gpubuf_operand tile = prepared_plane(action, operands, index, plane);
        require_rows_numbered(context, &tile);
    }
}

void fill_planes(gpubuf_context *context, const gpubuf_action *action,
                 const gpubuf_operand *operands, size_t index, uint32_t value)
{
    for (size_t plane = 0; plane < gpubuf_operand_planes(&operands[index]); plane++) {
        const gpubuf_operand tile = prepared_plane(action, operands, index, plane);
        fill_rows(context, &tile, value);
    }
}

void require_box_numbered(gpubuf_context *context, gpubuf_operand box)
{
    gpubuf_action *action = prepare(context, &box, 1);
    require_planes_numbered(context, action, &box, 0);
    REQUIRE_OK(gpubuf_register_action(action));
}

void fill_box(gpubuf_context *context, gpubuf_operand box, uint32_t value)
{
    gpubuf_action *action = prepare(context, &box, 1);
    fill_planes(context, action, &box, 0, value);
    REQUIRE_OK(gpubuf_register_action(action));
}

void require_numbered_but_box(gpubuf_operand changed, uint32_t value)
{
    const size_t words = gpubuf_buffer_length(changed.buffer);
    uint32_t *expected = new_numbers(words);
    for (size_t plane = 0; plane < gpubuf_operand_planes(&changed); plane++) {
        const gpubuf_operand tile = plane_of(&changed, plane);
        for (size_t i = 0; i < tile.rows * tile.length; i++) {
            expected[tile.offset + i / tile.length * tile.row_stride + i % tile.length] = value;
        }
    }
    uint32_t *seen = calloc(words, WORD);
    REQUIRE(seen, "no memory for %zu words", words);
    REQUIRE_OK(gpubuf_get_data(changed.buffer, seen, 0, 1, words));
    for (size_t i = 0; i < words; i++) {
        REQUIRE(seen[i] == expected[i], "word %zu is %#x, not %#x", i, seen[i], expected[i]);
    }
    free(seen);
    free(expected);
}
