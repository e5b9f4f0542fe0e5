/* Boxes of a grid of numbered words: see fixture.h. All abort on failure. */
#ifndef TESTS_SUPPORT_BOXES_H
#define TESTS_SUPPORT_BOXES_H

#include "tests/support/fixture.h"

typedef struct {
    size_t x, y, z;
} triple;

/* The box of `size` at `corner`, in a buffer that is a cube of `side` words. */
gpubuf_operand box_in_cube(gpubuf_buffer *cube, size_t side, gpubuf_mode mode, triple corner,
                           triple size);

/* One plane of an open action's box, as a prepared tile. */
gpubuf_operand prepared_plane(const gpubuf_action *action, const gpubuf_operand *operands,
                              size_t index, size_t plane);

/* As require_rows_numbered and fill_rows; then the same as whole actions. */
void require_planes_numbered(gpubuf_context *context, const gpubuf_action *action,
                             const gpubuf_operand *operands, size_t index);
void fill_planes(gpubuf_context *context, const gpubuf_action *action,
                 const gpubuf_operand *operands, size_t index, uint32_t value);
void require_box_numbered(gpubuf_context *context, gpubuf_operand box);
void fill_box(gpubuf_context *context, gpubuf_operand box, uint32_t value);

/* Requires `value` in the box, and its number in every other word. */
void require_numbered_but_box(gpubuf_operand changed, uint32_t value);

#endif
