// RMM's pool resource, as a library for `gpubuf bench --peer`.
#define LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE
#define RMM_LOG_ACTIVE_LEVEL RMM_LOG_LEVEL_OFF

#include "tools/gpubuf/bench/peer.h"

#include <rmm/mr/device/cuda_memory_resource.hpp>
#include <rmm/mr/device/pool_memory_resource.hpp>

#include <optional>

namespace
{
rmm::mr::cuda_memory_resource upstream;
std::optional<rmm::mr::pool_memory_resource<rmm::mr::cuda_memory_resource>> pool;
} // namespace

const char *gpubuf_peer_name()
{
    return "RMM";
}

void gpubuf_peer_begin(int device, size_t limit)
{
    RMM_CUDA_TRY(cudaSetDevice(device));
    const size_t most = rmm::align_down(limit, rmm::CUDA_ALLOCATION_ALIGNMENT);
    pool.emplace(&upstream, limit ? most : rmm::percent_of_free_device_memory(50),
                 limit ? std::optional(most) : std::nullopt);
}

void *gpubuf_peer_alloc(size_t bytes, gpubuf_stream stream)
{
    try {
        return pool->allocate(bytes, stream);
    } catch (const rmm::bad_alloc &) {
        return nullptr;
    }
}

void gpubuf_peer_free_sized(void *pointer, size_t bytes, gpubuf_stream stream)
{
    pool->deallocate(pointer, bytes, stream);
}

size_t gpubuf_peer_end()
{
    const size_t peak = pool->pool_size(); // it never shrinks
    pool.reset();
    return peak;
}
