/* The heat problem on the CPU. */
#include "examples/heat/plate.h"

#include <math.h>
#include <stdlib.h>

plate plate_generate(size_t width, size_t height)
{
    enum {
        DISCS = 4
    };
    const plate p = {width, height, allocate(width * height, sizeof(float))};
    for (size_t y = 0; y < height; y++) {
        for (size_t x = 0; x < width; x++) {
            /* A grid of discs that grow to the right; the small ones cool first. */
            const double across = DISCS * (double)x / (double)width;
            const double down = DISCS * (double)y / (double)height;
            const double distance = hypot(fmod(across, 1) - 0.5, fmod(down, 1) - 0.5);
            p.cells[y * width + x] = distance < 0.1 + 0.06 * floor(across) ? HOT : COLD;
        }
    }
    return p;
}

size_t plate_torch(const plate *p, size_t torch, size_t step)
{
    enum {
        STEPS_A_CROSSING = 420
    };
    const double x = (double)(step % STEPS_A_CROSSING) / STEPS_A_CROSSING;
    const double y = (double)(torch + 1) / (TORCHES + 1) + 0.03 * cos(6 * M_PI * x);
    return (size_t)(y * (double)p->height) * p->width + (size_t)(x * (double)p->width);
}

void diffuse_cpu(const gpubuf_operand *operands)
{
    const gpubuf_operand from = operands[0];
    const gpubuf_operand to = operands[1];
    for (size_t y = 0; y < to.rows; y++) {
        float *row = (float *)to.pointer + y * to.pitch;
        for (size_t x = 0; x < to.length; x++) {
            row[x] = diffused(&from, x, y);
        }
    }
}

void plate_run_plainly(plate *p, size_t first, size_t end)
{
    float *next = allocate(p->width * p->height, sizeof(float));
    gpubuf_operand whole = gpubuf_tile(NULL, GPUBUF_READ, 0, p->width, p->height, p->width);
    whole.pitch = p->width;
    for (size_t step = first; step < end; step++) {
        for (size_t torch = 0; torch < TORCHES; torch++) {
            p->cells[plate_torch(p, torch, step)] = FLAME;
        }
        gpubuf_operand grids[] = {whole, whole};
        grids[0].pointer = p->cells;
        grids[1].pointer = next;
        diffuse_cpu(grids);
        next = grids[0].pointer;
        p->cells = grids[1].pointer;
    }
    free(next);
}
