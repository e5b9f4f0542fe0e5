/* The step on the context's stream, with Thrust's temporary storage from gpubuf's pool. */
#include "examples/particles/step.hpp"

size_t step_on_gpu(gpubuf::context_ref where, gpubuf::span<particle> particles)
{
    return step(where.policy(thrust::cuda::par_nosync), particles);
}
