/*
 * The particles' step on the stand-in driver: the CPU's version, queued as a kernel. With
 * SPOIL_KERNELS set it misplaces a particle, which the self-check must notice.
 */
#include "examples/common/example.h"
#include "examples/particles/particles.hpp"
#include "tests/standin/standin.h"

#include <cstdlib>

namespace
{
struct queued_step {
    gpubuf::context_ref host;
    size_t count;
};
} // namespace

static void run_step(void *const *data, void *argument)
{
    queued_step &queued = *static_cast<queued_step *>(argument);
    const gpubuf::span<particle> particles(static_cast<particle *>(data[0]), queued.count);
    queued.count = step_on_cpu(queued.host, particles);
    if (std::getenv("SPOIL_KERNELS") && queued.count > 0) {
        particles[queued.count - 1].x += 1;
    }
}

size_t step_on_gpu(gpubuf::context_ref where, gpubuf::span<particle> particles)
{
    queued_step queued = {where.host(), particles.size()};
    const standin_range all = {particles, particles.size() * sizeof(particle), STANDIN_READ_WRITE,
                               0, 0};
    if (standin_find()->launch(where.stream(), run_step, &queued, 0, &all, 1) != 0) {
        die("the stand-in driver refused the kernel");
    }
    where.synchronize(); /* as Thrust does, to learn the count */
    return queued.count;
}
