// PyTorch's caching allocator, as a library for `gpubuf bench --peer`.
#include "tools/gpubuf/bench/peer.h"

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAFunctions.h>

#include <algorithm>
#include <cstdlib>

namespace caching = c10::cuda::CUDACachingAllocator;

namespace
{
c10::DeviceIndex chosen_device;
}

const char *gpubuf_peer_name()
{
    return std::getenv("PYTORCH_CUDA_ALLOC_CONF") ? "PyTorch, expandable segments" : "PyTorch";
}

void gpubuf_peer_begin(int device, size_t limit)
{
    chosen_device = static_cast<c10::DeviceIndex>(device);
    c10::cuda::set_device(chosen_device);
    caching::init(c10::cuda::device_count());
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    C10_CUDA_CHECK(cudaMemGetInfo(&free_bytes, &total_bytes));
    const double share = static_cast<double>(limit) / static_cast<double>(total_bytes);
    caching::setMemoryFraction(limit ? std::min(share, 1.0) : 1.0, chosen_device);
    caching::resetPeakStats(chosen_device);
}

void *gpubuf_peer_alloc(size_t bytes, gpubuf_stream stream)
{
    try {
        return caching::raw_alloc_with_stream(bytes, stream);
    } catch (const c10::OutOfMemoryError &) {
        return nullptr;
    }
}

void gpubuf_peer_free(void *pointer, gpubuf_stream)
{
    caching::raw_delete(pointer);
}

size_t gpubuf_peer_end()
{
    // The first entry sums the pools of small and of large blocks.
    const auto peak = caching::getDeviceStats(chosen_device).reserved_bytes[0].peak;
    caching::emptyCache();
    return static_cast<size_t>(peak);
}
