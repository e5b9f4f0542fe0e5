/* The problem's first state, its kernel on the CPU, and the plain run that results are checked by.
 */
#include "examples/halo/stencil.h"

#include <stdlib.h>

/* It differs along each axis, so that a cell which comes from the wrong place shows. */
float first_temperature(size_t x, size_t y, size_t z, size_t size)
{
    const bool is_hot = x < size / 2 + 1 && y > size / 3 && z % 5 < 2;
    return (is_hot ? 1000.0F : 20.0F) + (float)((x + 3 * y + 7 * z) % 11);
}

float *run_plainly(size_t size, size_t steps)
{
    const size_t side = size + 2;
    float *from = allocate(side * side * side, sizeof *from);
    float *to = allocate(side * side * side, sizeof *to);
    for (size_t i = 0; i < side * side * side; i++) {
        from[i] = to[i] = first_temperature(i % side, i / side % side, i / side / side, size);
    }
    for (size_t step = 0; step < steps; step++) {
        for (size_t row = 0; row < size * size; row++) {
            const size_t first = ((row / size + 1) * side + row % size + 1) * side + 1;
            for (size_t i = first; i < first + size; i++) {
                to[i] = relaxed(&from[i], side, side * side);
            }
        }
        float *const older = from;
        from = to;
        to = older;
    }
    free(to);
    return from;
}

void stencil_cpu(const gpubuf_operand *operands)
{
    const gpubuf_operand *const from = &operands[0];
    const gpubuf_operand *const to = &operands[1];
    for (size_t z = 0; z < gpubuf_operand_planes(to); z++) {
        for (size_t y = 0; y < to->rows; y++) {
            const float *old = (const float *)from->pointer + (z + 1) * plane_pitch_of(from) +
                               (y + 1) * from->pitch + 1;
            float *row = (float *)to->pointer + z * plane_pitch_of(to) + y * to->pitch;
            for (size_t x = 0; x < to->length; x++) {
                row[x] = relaxed(&old[x], from->pitch, plane_pitch_of(from));
            }
        }
    }
}
