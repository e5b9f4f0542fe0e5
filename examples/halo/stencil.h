/* The heat problem in three dimensions: a cube of cells whose walls are kept at their temperature.
 */
#ifndef EXAMPLES_HALO_STENCIL_H
#define EXAMPLES_HALO_STENCIL_H

#include "examples/common/both_sides.h"
#include "examples/common/launch.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The first temperature of a cell. The walls are at 0 and `size` + 1 on each axis. */
float first_temperature(size_t x, size_t y, size_t z, size_t size);

/* All cells, walls included, after `steps` on the CPU alone and without gpubuf. Free them. */
float *run_plainly(size_t size, size_t steps);

/*
 * One step of diffusion. Operand 1 is a box that receives new temperatures. Operand 0 is a box of
 * the old ones, with one more cell on every side. Both have been through kernel_box().
 */
cpu_function stencil_cpu;
IF_LINKED device_function stencil_cuda;
IF_LINKED device_function stencil_opencl;
#define STENCIL ((kernel){stencil_cpu, stencil_cuda, stencil_opencl})

/* The new temperature of a cell. Both products are exact, so all processors round alike. */
BOTH_SIDES float relaxed(const float *cell, size_t pitch, size_t plane_pitch)
{
    const float along_x = cell[-1] + cell[1];
    const float along_y = *(cell - pitch) + cell[pitch];
    const float along_z = *(cell - plane_pitch) + cell[plane_pitch];
    return (2.0F * *cell + (along_x + along_y + along_z)) * 0.125F;
}

#ifdef __cplusplus
}
#endif

#endif
