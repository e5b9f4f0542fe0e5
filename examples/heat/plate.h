/* The heat problem: a plate with insulated edges, and torches that move over it. */
#ifndef EXAMPLES_HEAT_PLATE_H
#define EXAMPLES_HEAT_PLATE_H

#include "examples/common/both_sides.h"
#include "examples/common/launch.h"

#ifdef __cplusplus
extern "C" {
#endif

#define COLD 20.0F
#define HOT 1000.0F
#define FLAME 6000.0F

enum {
    TORCHES = 3,
    MAX_SIDE = 32768, /* A grid of 4 GiB. */
    MAX_STEPS = 100000000
};

typedef struct {
    size_t width, height;
    float *cells; /* Temperatures, row by row. */
} plate;

/* A cold plate with hot discs on it. */
plate plate_generate(size_t width, size_t height);

/* The cell that a torch sets to FLAME before a step. */
size_t plate_torch(const plate *p, size_t torch, size_t step);

/* Takes the plate from step `first` to step `end` on the CPU alone, without gpubuf. */
void plate_run_plainly(plate *p, size_t first, size_t end);

/* One step of diffusion. Operand 0 is a tile of temperatures, and operand 1 receives the new. */
cpu_function diffuse_cpu;
IF_LINKED device_function diffuse_cuda;
IF_LINKED device_function diffuse_opencl;
#define DIFFUSE ((kernel){diffuse_cpu, diffuse_cuda, diffuse_opencl})

/* The new temperature of a cell. Both products are exact, so both sides round alike. */
BOTH_SIDES float diffused(const gpubuf_operand *from, size_t x, size_t y)
{
    const float *cell = (const float *)from->pointer + y * from->pitch + x;
    const float west = x > 0 ? cell[-1] : *cell;
    const float east = x + 1 < from->length ? cell[1] : *cell;
    const float north = y > 0 ? *(cell - from->pitch) : *cell;
    const float south = y + 1 < from->rows ? cell[from->pitch] : *cell;
    return (4.0F * *cell + ((west + east) + (north + south))) * 0.125F;
}

#ifdef __cplusplus
}
#endif

#endif
