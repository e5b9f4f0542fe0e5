/* Allocating and freeing: the warm path, and what happens when memory is short. */
#ifndef INTEROP_TORCH_BLOCKS_HPP
#define INTEROP_TORCH_BLOCKS_HPP

#include "interop/torch/pools.hpp"
#include "interop/torch/records.hpp"
#include "interop/torch/sharing.hpp"

#include <c10/core/impl/GPUTrace.h>
#include <c10/util/ScopeExit.h>
#include <cuda.h>

#include <thread>

namespace gpubuf_torch
{

/* The allocation that this thread is making, which the memory that it needs is put down to. */
struct allocation_under_way {
    const block &wanted;
    const call_stack &stack;
};
inline thread_local const allocation_under_way *under_way;

class block_server
{
  public:
    block_server(gpubuf_runtime *runtime, CUDAAllocator &stock)
        : live(gpubuf_device_count(runtime)), runtime_(runtime), stock_(stock)
    {
        check(gpubuf_add_memory_watcher(runtime, watch_memory, &live));
    }

    /* NULL if memory is short; allocate_in_shortage() is then the next step. */
    C10_ALWAYS_INLINE void *try_allocate(const block &wanted, void *fixed_address = nullptr)
    {
        const call_stack stack = live.gather_stack(RecordContext::STATE);
        const gpubuf_hooks_request request = {
            wanted.requested_bytes,
            wanted.stream,
            wanted.device,
            wanted.stream_lasts ? uint32_t{GPUBUF_HOOKS_STREAM_LASTS} : 0,
            wanted.pool ? wanted.pool->memory : nullptr,
            nullptr};
        const allocation_under_way this_one = {wanted, stack};
        void *pointer = fixed_address;
        /* Volatile, or the compiler would look the thread's variable up twice. */
        const allocation_under_way **volatile const slot = &under_way;
        *slot = &this_one;
        const gpubuf_status status = fixed_address ? gpubuf_hooks_allocate_at(&request, pointer)
                                                   : gpubuf_hooks_allocate(&request, &pointer);
        *slot = nullptr;
        if (C10_UNLIKELY(status != GPUBUF_OK)) {
            check(status == GPUBUF_ERROR_OUT_OF_MEMORY ? GPUBUF_OK : status);
            return nullptr;
        }
        if (C10_UNLIKELY(wanted.pool)) {
            private_pools.add_block(wanted.pool);
        }
        report(pointer, static_cast<int64_t>(wanted.bytes()), wanted.device,
               live.add_block(pointer, wanted, stack));
        return pointer;
    }

    /* gpubuf has already given back and spilled all that it can. This tries what PyTorch holds. */
    C10_NOINLINE void *allocate_in_shortage(const block &wanted)
    {
        live.with_usage(wanted.device, [](device_usage &usage) { usage.count_retry(); });
        /* One of these frees the shared tensors that other processes have finished with. */
        for (const std::string &name : c10::FreeCudaMemoryCallbacksRegistry()->Keys()) {
            c10::FreeCudaMemoryCallbacksRegistry()->Create(name)->Execute();
        }
        if (!private_pools.has_routes()) { /* it would end a capture */
            empty_stock_cache({});
        }
        if (void *const pointer = try_allocate(wanted)) {
            return pointer;
        }
        const std::string cause = gpubuf_last_error();
        if (void *const pointer = wanted.pool ? nullptr : borrow_from_a_pool(wanted)) {
            return pointer;
        }
        throw_out_of_memory(wanted, cause);
    }

    C10_ALWAYS_INLINE void free(void *pointer)
    {
        block freed;
        totals after;
        if (C10_UNLIKELY(
                !live.remove_block(pointer, live.gather_stack(RecordContext::ALL), freed, after))) {
            stock_.raw_delete(pointer); /* which refuses a pointer that is nobody's */
            return;
        }
        report(pointer, -static_cast<int64_t>(freed.bytes()), freed.device, after);
        if (C10_UNLIKELY(freed.pool)) {
            private_pools.remove_block(freed.pool);
        }
        if (C10_UNLIKELY(freed.is_shared)) {
            stop_sharing(pointer);
        }
        (void)gpubuf_hooks_free(pointer); /* it fails only in a forked child */
    }

    /* What the memory fraction leaves for gpubuf beside the stock allocator, or SIZE_MAX. */
    size_t cap_of(DeviceIndex device)
    {
        const double fraction = stock_.getMemoryFraction(device);
        size_t capacity = 0;
        if (fraction >= 1 || cuDeviceTotalMem(&capacity, device) != CUDA_SUCCESS) {
            return SIZE_MAX; /* The driver fails only where no allocation could succeed. */
        }
        const auto allowed = static_cast<size_t>(fraction * static_cast<double>(capacity));
        const Stat of_stock = stock_.getDeviceStats(device).reserved_bytes[TOTAL];
        return allowed - std::min(allowed, static_cast<size_t>(of_stock.current));
    }

    /* After the fraction changes, or what the stock allocator holds. */
    void apply_fraction(DeviceIndex device)
    {
        const size_t cap = cap_of(device);
        if (cap != SIZE_MAX || has_capped_) { /* otherwise any cap is the program's own */
            has_capped_ = true;
            (void)gpubuf_cap_device_memory(runtime_, device, cap);
        }
    }

    void empty_stock_cache(MempoolId_t pool)
    {
        stock_.emptyCache(pool);
        for (DeviceIndex device = 0; stock_.initialized() && device < devices_of(runtime_);
             device++) {
            apply_fraction(device);
        }
    }

    void add_observer(OutOfMemoryObserver observer)
    {
        const std::lock_guard<std::mutex> hold(observers_lock_);
        observers_.push_back(std::move(observer));
    }

    records live;
    pools private_pools;

  private:
    static void watch_memory(void *user, const gpubuf_memory_change *change) noexcept
    {
        const allocation_under_way *const cause = under_way;
        static_cast<records *>(user)->change_memory(*change, cause ? cause->wanted : block{},
                                                    cause ? cause->stack : nullptr);
    }

    /* Tells the profiler and the stream sanitizer. A free has negative bytes. */
    static C10_ALWAYS_INLINE void report(void *pointer, int64_t bytes, DeviceIndex device,
                                         totals after)
    {
        c10::reportMemoryUsageToProfiler(pointer, bytes, after.allocated, after.reserved,
                                         c10::Device(c10::kCUDA, device));
        const c10::impl::PyInterpreter *const sanitizer = c10::impl::GPUTrace::get_trace();
        const auto address = reinterpret_cast<uintptr_t>(pointer);
        if (C10_UNLIKELY(sanitizer) && bytes > 0) {
            (*sanitizer)->trace_gpu_memory_allocation(c10::kCUDA, address);
        } else if (C10_UNLIKELY(sanitizer)) {
            (*sanitizer)->trace_gpu_memory_deallocation(c10::kCUDA, address);
        }
    }

    void *borrow_from_a_pool(block wanted)
    {
        for (const MempoolId_t &id : private_pools.serving_shortages(wanted.device)) {
            const pools::held pool = private_pools.find_ours(wanted.device, id);
            wanted.pool = pool.get();
            if (void *const pointer =
                    wanted.pool ? try_allocate(wanted) : borrow_from_stock(wanted, id)) {
                return pointer;
            }
        }
        return nullptr;
    }

    /* Only memory that the pool already has will do, or the stock allocator would take more. */
    void *borrow_from_stock(const block &wanted, MempoolId_t id)
    {
        bool has_room = false;
        for (const SegmentInfo &segment : stock_.snapshot(id).segments) {
            const bool may_serve = segment.device == wanted.device &&
                                   segment.stream == wanted.stream &&
                                   segment.is_large != wanted.is_small();
            for (const BlockInfo &each : segment.blocks) {
                has_room = has_room || (may_serve && !each.active && each.size >= wanted.bytes());
            }
        }
        if (!has_room) {
            return nullptr;
        }
        stock_.beginAllocateToPool(wanted.device, id,
                                   [thread = std::this_thread::get_id()](cudaStream_t) {
                                       return thread == std::this_thread::get_id();
                                   });
        const auto end_route = c10::make_scope_exit([&] {
            stock_.endAllocateToPool(wanted.device, id);
            stock_.releasePool(wanted.device, id);
        });
        return stock_.raw_alloc_with_stream(wanted.requested_bytes, wanted.stream);
    }

    [[noreturn]] void throw_out_of_memory(const block &wanted, const std::string &cause)
    {
        using c10::CachingAllocator::format_size;
        size_t free_bytes = 0;
        size_t capacity = 0;
        C10_CUDA_CHECK(cudaMemGetInfo(&free_bytes, &capacity));
        const double fraction = stock_.getMemoryFraction(wanted.device);
        const auto allowed = static_cast<size_t>(fraction * static_cast<double>(capacity));
        const totals now =
            live.note_out_of_memory(wanted, free_bytes, live.gather_stack(RecordContext::STATE));
        c10::reportOutOfMemoryToProfiler(static_cast<int64_t>(wanted.bytes()), now.allocated,
                                         now.reserved, c10::Device(c10::kCUDA, wanted.device));
        std::unique_lock<std::mutex> hold(observers_lock_);
        const std::vector<OutOfMemoryObserver> observers = observers_;
        hold.unlock();
        for (const OutOfMemoryObserver &observer : observers) {
            observer(wanted.device, wanted.bytes(), allowed, free_bytes);
        }
        /* Programs that shrink their batch look for the stock allocator's first words. */
        C10_THROW_ERROR(
            OutOfMemoryError,
            c10::str("CUDA out of memory. Tried to allocate ", format_size(wanted.bytes()),
                     ". GPU ", int{wanted.device}, " has a total capacity of ",
                     format_size(capacity), " of which ", format_size(free_bytes), " is free. ",
                     fraction < 1 ? format_size(allowed) + " allowed; " : "",
                     format_size(now.allocated), " is allocated by PyTorch, of ",
                     format_size(now.reserved), " that gpubuf has reserved. gpubuf: ", cause));
    }

    gpubuf_runtime *const runtime_;
    CUDAAllocator &stock_;
    std::atomic<bool> has_capped_{false};
    std::mutex observers_lock_;
    std::vector<OutOfMemoryObserver> observers_;
};

} // namespace gpubuf_torch

#endif
