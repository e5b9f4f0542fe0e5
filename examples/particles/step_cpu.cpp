/* The step on Thrust's host system, which needs no CUDA. */
#define THRUST_DEVICE_SYSTEM THRUST_DEVICE_SYSTEM_CPP
#include "examples/particles/step.hpp"

size_t step_on_cpu(gpubuf::context_ref where, gpubuf::span<particle> particles)
{
    return step(where.policy(thrust::host), particles);
}
