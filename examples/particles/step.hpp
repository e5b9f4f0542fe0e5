/* The step_function in Thrust's algorithms. step_cpu.cpp and step_gpu.cu each give it a policy. */
#ifndef EXAMPLES_PARTICLES_STEP_HPP
#define EXAMPLES_PARTICLES_STEP_HPP

#include "examples/particles/particles.hpp"

#include <thrust/execution_policy.h>
#include <thrust/for_each.h>
#include <thrust/remove.h>

struct advancer {
    GPUBUF_BOTH_SIDES void operator()(particle &p) const
    {
        advance(p);
    }
};

struct has_expired {
    GPUBUF_BOTH_SIDES bool operator()(const particle &p) const
    {
        return p.steps_left == 0;
    }
};

template <class Policy> size_t step(const Policy &policy, gpubuf::span<particle> particles)
{
    thrust::for_each(policy, particles.begin(), particles.end(), advancer());
    return thrust::remove_if(policy, particles.begin(), particles.end(), has_expired()) -
           particles.begin();
}

#endif
