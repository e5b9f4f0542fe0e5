/* A particle, and the work on all of them, which is written once for any Thrust system. */
#ifndef EXAMPLES_PARTICLES_PARTICLES_HPP
#define EXAMPLES_PARTICLES_PARTICLES_HPP

#include "examples/common/both_sides.h"

#include <gpubuf/gpubuf.hpp>

struct particle {
    float x, y;
    float speed_x, speed_y;
    uint32_t steps_left;
};

/* One step under gravity, with a floor to bounce on. It only adds, so every processor agrees. */
BOTH_SIDES void advance(particle &p)
{
    const float gravity = 1.0F / 64;
    p.speed_y -= gravity;
    p.x += p.speed_x;
    p.y += p.speed_y;
    if (p.y < 0) {
        p.y = -p.y;
        p.speed_y = -p.speed_y;
    }
    p.steps_left--;
}

/* Advances the particles, moves those that live on to the front, and gives their number. */
using step_function = size_t(gpubuf::context_ref where, gpubuf::span<particle> particles);

step_function step_on_cpu;
__attribute__((weak)) step_function step_on_gpu; /* Null in a build without CUDA. */

#endif
