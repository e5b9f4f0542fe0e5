/*
 * A CUDAAllocator for PyTorch, on gpubuf/hooks.h. It is compiled on the user's machine against the
 * user's PyTorch, by python/gpubuf/_torch_build.py. PyTorch's headers take seconds to read, so only
 * allocator.cpp includes them, and its parts are headers. This one has what they all share.
 *
 *   PyTorch ──> allocator.cpp ──┬──> gpubuf/hooks.h    blocks, streams and private pools
 *                 │             └──> the stock one     the few blocks that gpubuf cannot serve
 *                 ├─ blocks.hpp      allocating and freeing
 *                 ├─ pools.hpp       which private pool an allocation belongs to
 *                 ├─ records.hpp     the live blocks (table.hpp), and for each device:
 *                 │    ├─ usage.hpp      the memory taken from the driver, and statistics.hpp
 *                 │    └─ history.hpp    its latest events
 *                 ├─ segments.hpp    a snapshot, drawn from those
 *                 └─ sharing.hpp     blocks in other processes
 *
 * The *stock* allocator is PyTorch's own, which stays in the process. It counts the users of each
 * pool and keeps the settings, and its figures are added to ours.
 *
 * The order of locks is the pools', then gpubuf's own, then the records'. So gpubuf is never called
 * with the records locked, and Python's global lock is never asked for under any of them.
 */
#ifndef INTEROP_TORCH_TORCH_HPP
#define INTEROP_TORCH_TORCH_HPP

#include <c10/cuda/CUDACachingAllocator.h>
#include <gpubuf/hooks.h>
#include <gpubuf/runtime.h>
#include <torch/version.h>

#define TORCH_IS_AT_LEAST(major, minor)                                                            \
    (TORCH_VERSION_MAJOR > (major) ||                                                              \
     (TORCH_VERSION_MAJOR == (major) && TORCH_VERSION_MINOR >= (minor)))

namespace gpubuf_torch
{

/* PyTorch's versions keep these types in different namespaces. */
using namespace c10::cuda::CUDACachingAllocator;
using c10::DeviceIndex;
using c10::CachingAllocator::Stat;
using c10::CachingAllocator::StatArray;
using c10::CachingAllocator::StatType;
using c10::cuda::MempoolId_t;

/* The Python and C++ frames of a call, while a history is being recorded. */
using call_stack = std::shared_ptr<c10::GatheredContext>;

/* PyTorch's statistics count blocks up to this size as small. The pool's heaps divide there too. */
constexpr size_t LARGEST_SMALL_BLOCK = size_t{1} << 20;

/* Where a StatArray has the figures of all blocks, of the small ones and of the large ones. */
constexpr auto TOTAL = static_cast<size_t>(StatType::AGGREGATE);
constexpr auto SMALL = static_cast<size_t>(StatType::SMALL_POOL);
constexpr auto LARGE = static_cast<size_t>(StatType::LARGE_POOL);

struct private_pool {
    MempoolId_t id;
    DeviceIndex device;
    gpubuf_hooks_pool *memory; /* NULL if the stock allocator serves it */
    bool is_released = false;
    bool serves_shortages = false; /* MemPool's use_on_oom */
    size_t live_blocks = 0;
    size_t holds = 0; /* calls that are using it; see pools::held */
};

struct block {
    size_t requested_bytes;
    cudaStream_t stream;
    private_pool *pool; /* or NULL */
    DeviceIndex device;
    bool stream_lasts; /* PyTorch never destroys its own streams, but an external one may go */
    bool is_shared;    /* with another process */

    size_t bytes() const
    {
        return (requested_bytes + GPUBUF_HOOKS_ALIGNMENT - 1) & -size_t{GPUBUF_HOOKS_ALIGNMENT};
    }

    bool is_small() const
    {
        return requested_bytes <= LARGEST_SMALL_BLOCK;
    }

    MempoolId_t pool_id() const
    {
        return pool ? pool->id : MempoolId_t{};
    }
};

struct live_block {
    uintptr_t address;
    block record;
    call_stack stack;
};

inline DeviceIndex devices_of(const gpubuf_runtime *runtime)
{
    return static_cast<DeviceIndex>(gpubuf_device_count(runtime));
}

/* A device's place in an array. DeviceIndex is a signed char. */
inline size_t index_of(DeviceIndex device)
{
    return static_cast<unsigned char>(device);
}

C10_NOINLINE inline void check(gpubuf_status status)
{
    TORCH_CHECK(status == GPUBUF_OK, "gpubuf: ", gpubuf_last_error());
}

} // namespace gpubuf_torch

#endif
