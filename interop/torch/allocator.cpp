/* The CUDAAllocator itself: each of PyTorch's calls, answered by our parts or by the stock one. */
#include "interop/torch/blocks.hpp"

#include <c10/util/env.h>

namespace gpubuf_torch
{
namespace
{

/* The stock allocator's own bound, which also keeps a rounded size from wrapping around. */
constexpr size_t TOO_MANY_BYTES = size_t{1} << 60;

/* The live blocks of a pool, which mode="reduce-overhead" saves after a capture and restores. */
struct checkpoint final : AllocatorState {
    MempoolId_t pool;
    std::vector<live_block> blocks;
};

/* PyTorch numbers its own streams, and uses the handle as an external one's number. */
bool is_never_destroyed(c10::cuda::CUDAStream stream, cudaStream_t handle)
{
    return !handle || stream.id() != reinterpret_cast<c10::StreamId>(handle);
}

constexpr size_t OWN_NUMBERS = 1024; /* PyTorch's own streams have numbers below this */

/* Each is inverted, so that zero means unknown even for the default stream. */
std::atomic<uintptr_t> known_handles[C10_COMPILE_TIME_MAX_GPUS][OWN_NUMBERS];

/* CUDAStream::stream() takes over 50 instructions, and always gives one answer for one number. */
C10_ALWAYS_INLINE cudaStream_t handle_of(c10::cuda::CUDAStream stream)
{
    const auto number = static_cast<size_t>(stream.id());
    if (C10_UNLIKELY(number >= OWN_NUMBERS)) {
        return stream.stream();
    }
    std::atomic<uintptr_t> &entry = known_handles[index_of(stream.device_index())][number];
    uintptr_t inverted = entry.load(std::memory_order_relaxed);
    if (C10_UNLIKELY(!inverted)) {
        entry = inverted = ~reinterpret_cast<uintptr_t>(stream.stream());
    }
    return reinterpret_cast<cudaStream_t>(~inverted);
}

C10_ALWAYS_INLINE DeviceIndex current_device()
{
    DeviceIndex device = 0;
    if (const cudaError_t error = c10::cuda::GetDevice(&device)) {
        C10_CUDA_CHECK(error);
    }
    return device;
}

C10_ALWAYS_INLINE block on_current_stream(size_t bytes, DeviceIndex device)
{
    const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream(device);
    cudaStream_t handle = handle_of(stream);
    return {bytes, handle, nullptr, device, is_never_destroyed(stream, handle), false};
}

void delete_block(void *pointer);

c10::DataPtr owner_of(void *pointer, DeviceIndex device)
{
    return {pointer, pointer, delete_block, c10::Device(c10::kCUDA, device)};
}

class gpubuf_allocator final : public CUDAAllocator
{
  public:
    gpubuf_allocator(gpubuf_runtime *runtime, CUDAAllocator &stock)
        : runtime_(runtime), stock_(stock), blocks_(runtime, stock)
    {
        enable(stock.isEnabled());
    }

    std::string name() override
    {
        return "gpubuf";
    }

    void init(int device_count) override
    {
        stock_.init(device_count);
        for (DeviceIndex device = 0; device < devices_of(runtime_); device++) {
            blocks_.apply_fraction(device); /* PYTORCH_ALLOC_CONF may have set one */
        }
    }

    bool initialized() override
    {
        return stock_.initialized();
    }

    /* Blocks */

    [[gnu::flatten]] c10::DataPtr allocate(size_t bytes) override
    {
        const DeviceIndex device = current_device();
        if (C10_UNLIKELY(bytes == 0 || bytes >= TOO_MANY_BYTES || is_uncached_ ||
                         blocks_.private_pools.has_routes())) {
            return allocate_slowly(on_current_stream(bytes, device));
        }
        const block wanted = on_current_stream(bytes, device);
        void *const pointer = blocks_.try_allocate(wanted);
        return owner_of(C10_LIKELY(pointer) ? pointer : blocks_.allocate_in_shortage(wanted),
                        device);
    }

    void *raw_alloc(size_t bytes) override
    {
        return allocate(bytes).release_context();
    }

    void *raw_alloc_with_stream(size_t bytes, cudaStream_t stream) override
    {
        block wanted = on_current_stream(bytes, current_device());
        wanted.stream_lasts = wanted.stream_lasts && stream == wanted.stream;
        wanted.stream = stream;
        pools::held pool;
        if (!choose_pool(wanted, pool)) {
            return from_stock(wanted.device,
                              [&] { return stock_.raw_alloc_with_stream(bytes, stream); });
        }
        return serve(wanted);
    }

    C10_ALWAYS_INLINE void raw_delete(void *pointer) override
    {
        if (pointer) {
            blocks_.free(pointer);
        }
    }

    c10::DeleterFnPtr raw_deleter() const override
    {
        return delete_block;
    }

    using CUDAAllocator::recordStream;
    void recordStream(const c10::DataPtr &data, c10::cuda::CUDAStream stream) override
    {
        cudaStream_t handle = stream.stream();
        const uint32_t flags = is_never_destroyed(stream, handle) ? GPUBUF_HOOKS_STREAM_LASTS : 0;
        if (data && gpubuf_hooks_record_stream(data.get(), stream.device_index(), handle, flags) !=
                        GPUBUF_OK) {
            stock_.recordStream(data, stream);
        }
    }

    /* With caching off, each block is one cudaMalloc, for tools that check bounds. */
    void enable(bool caches) override
    {
        stock_.enable(caches);
        is_uncached_ = !caches || c10::utils::check_env("PYTORCH_NO_CUDA_MEMORY_CACHING") == true;
    }

    bool isEnabled() const override
    {
        return stock_.isEnabled();
    }

    /* A MemPool names itself here when it ends. If a graph still uses it, nothing can go. */
    void emptyCache(MempoolId_t pool) override
    {
        blocks_.empty_stock_cache(pool);
        if (initialized() && !is_in_use(pool)) {
            check(gpubuf_hooks_empty_cache());
        }
    }

    /* Limits */

    double getMemoryFraction(DeviceIndex device) override
    {
        return stock_.getMemoryFraction(device);
    }

    void setMemoryFraction(double fraction, DeviceIndex device) override
    {
        stock_.setMemoryFraction(fraction, device);
        blocks_.apply_fraction(device);
    }

    /* cudnn.benchmark asks how large a workspace it may try. Free memory can be mapped anew. */
    void cacheInfo(DeviceIndex device, size_t *largest) override
    {
        stock_.cacheInfo(device, largest);
        const size_t cached = counter("pool_device_free", device);
        const size_t used = counter("device_reserved", device) - cached;
        const size_t limit =
            std::min(blocks_.cap_of(device), counter("device_limit", device, SIZE_MAX));
        *largest = std::min(std::max(*largest, cached), limit - std::min(limit, used));
    }

    void attachOutOfMemoryObserver(OutOfMemoryObserver observer) override
    {
        stock_.attachOutOfMemoryObserver(observer);
        blocks_.add_observer(std::move(observer));
    }

    /* Statistics */

    DeviceStats getDeviceStats(DeviceIndex device) override
    {
        DeviceStats stats = stock_.getDeviceStats(device); /* which checks the device's number */
        blocks_.live.with_usage(device, [&](device_usage &usage) { usage.add_to(stats); });
#if TORCH_IS_AT_LEAST(2, 13)
        for (const auto &[address, memory] : blocks_.private_pools.memory_of(device)) {
            StatArray &reserved = stats.reserved_bytes_by_private_pools[memory.pool];
            reserved[TOTAL].increase(memory.bytes);
            reserved[LARGE].increase(memory.bytes);
        }
#endif
        return stats;
    }

    void resetAccumulatedStats(DeviceIndex device) override
    {
        stock_.resetAccumulatedStats(device);
        blocks_.live.with_usage(device, [](device_usage &usage) { usage.reset_totals(); });
    }

    void resetPeakStats(DeviceIndex device) override
    {
        stock_.resetPeakStats(device);
        blocks_.live.with_usage(device, [](device_usage &usage) { usage.reset_peaks(); });
    }

    void *getBaseAllocation(void *pointer, size_t *bytes) override
    {
        const std::optional<live_block> found = blocks_.live.find(pointer);
        if (!found) {
            return stock_.getBaseAllocation(pointer, bytes);
        }
        const std::vector<SegmentInfo> segments =
            blocks_.live.segments_of(found->record.device, {});
        const SegmentInfo &base =
            *std::find_if(segments.begin(), segments.end(),
                          [&](const SegmentInfo &each) { return end_of(each) > found->address; });
        if (bytes) {
            *bytes = base.total_size;
        }
        return reinterpret_cast<void *>(base.address);
    }

    /* History and snapshots */

    bool isHistoryEnabled() override
    {
        return stock_.isHistoryEnabled();
    }

#if TORCH_IS_AT_LEAST(2, 11)
    void recordHistory(bool enabled, CreateContextFn gather, size_t most_events,
                       RecordContext level, bool clears,
                       const std::vector<std::string> &skipped) override
    {
        stock_.recordHistory(enabled, gather, most_events, level, clears, skipped);
        blocks_.live.configure_history({enabled, most_events, skipped}, clears, gather, level);
    }

    SnapshotInfo snapshot(MempoolId_t pool, bool with_events) override
    {
        return add_ours(stock_.snapshot(pool, with_events), pool, with_events);
    }
#else
    void recordHistory(bool enabled, CreateContextFn gather, size_t most_events,
                       RecordContext level, bool clears) override
    {
        stock_.recordHistory(enabled, gather, most_events, level, clears);
        blocks_.live.configure_history({enabled, most_events, {}}, clears, gather, level);
    }

    SnapshotInfo snapshot(MempoolId_t pool) override
    {
        return add_ours(stock_.snapshot(pool), pool, true);
    }
#endif

    void attachAllocatorTraceTracker(AllocatorTraceTracker tracker) override
    {
        stock_.attachAllocatorTraceTracker(tracker);
        blocks_.live.with_history([&](history &events) { events.add_tracker(std::move(tracker)); });
    }

    void recordAnnotation(const std::vector<std::pair<std::string, std::string>> &fields) override
    {
        stock_.recordAnnotation(fields);
    }

    void pushCompileContext(std::string &region) override
    {
        stock_.pushCompileContext(region);
        labels.compiled_regions.push_back(region);
    }

    void popCompileContext() override
    {
        stock_.popCompileContext();
        if (!labels.compiled_regions.empty()) {
            labels.compiled_regions.pop_back();
        }
    }

    /* Private pools */

#if TORCH_IS_AT_LEAST(2, 11)
    using pool_allocator = std::shared_ptr<CUDAAllocator>;
#else
    using pool_allocator = CUDAAllocator *;
#endif
    void createOrIncrefPool(DeviceIndex device, MempoolId_t pool, pool_allocator source) override
    {
        stock_.createOrIncrefPool(device, pool, source);
        blocks_.private_pools.add_user(device, pool, getPoolUseCount(device, pool),
                                       source != nullptr);
    }

    void beginAllocateToPool(DeviceIndex device, MempoolId_t pool,
                             pools::stream_filter filter) override
    {
        stock_.beginAllocateToPool(device, pool, filter);
        blocks_.private_pools.add_user(device, pool, getPoolUseCount(device, pool), false);
        blocks_.private_pools.begin_route(device, pool, std::move(filter));
    }

    void endAllocateToPool(DeviceIndex device, MempoolId_t pool) override
    {
        stock_.endAllocateToPool(device, pool);
        blocks_.private_pools.end_route(device, pool);
    }

    void releasePool(DeviceIndex device, MempoolId_t pool) override
    {
        const bool is_last_user = getPoolUseCount(device, pool) == 1;
        stock_.releasePool(device, pool);
        if (is_last_user) {
            blocks_.private_pools.release(device, pool);
        }
    }

    int getPoolUseCount(DeviceIndex device, MempoolId_t pool) override
    {
        return stock_.getPoolUseCount(device, pool);
    }

#if TORCH_IS_AT_LEAST(2, 11)
    void setUseOnOOM(DeviceIndex device, MempoolId_t pool, bool serves) override
    {
        stock_.setUseOnOOM(device, pool, serves);
        blocks_.private_pools.set_serves_shortages(device, pool, serves);
    }
#else
    void setUseOnOOM(DeviceIndex device, MempoolId_t pool) override
    {
        stock_.setUseOnOOM(device, pool);
        blocks_.private_pools.set_serves_shortages(device, pool, true);
    }
#endif

    bool checkPoolLiveAllocations(DeviceIndex device, MempoolId_t id,
                                  const std::unordered_set<void *> &expected) override
    {
        const pools::held pool = blocks_.private_pools.find_ours(device, id);
        if (!pool) {
            return stock_.checkPoolLiveAllocations(device, id, expected);
        }
        const std::vector<live_block> live = blocks_.live.blocks_of(pool.get());
        return live.size() == expected.size() &&
               std::all_of(live.begin(), live.end(), [&](const live_block &each) {
                   return expected.count(reinterpret_cast<void *>(each.address)) != 0;
               });
    }

    std::shared_ptr<AllocatorState> getCheckpointState(DeviceIndex device, MempoolId_t id) override
    {
        const pools::held pool = blocks_.private_pools.find_ours(device, id);
        if (!pool) {
            return stock_.getCheckpointState(device, id);
        }
        const auto saved = std::make_shared<checkpoint>();
        saved->pool = id;
        saved->blocks = blocks_.live.blocks_of(pool.get());
        return saved;
    }

    CheckpointDelta setCheckpointPoolState(DeviceIndex device,
                                           std::shared_ptr<AllocatorState> state) override
    {
        const auto *const saved = dynamic_cast<const checkpoint *>(state.get());
        if (!saved) {
            return stock_.setCheckpointPoolState(device, std::move(state));
        }
        const pools::held pool = blocks_.private_pools.find_ours(device, saved->pool);
        TORCH_CHECK(pool, "gpubuf: the checkpoint's pool has been released");
        CheckpointDelta delta;
        for (const live_block &each : blocks_.live.blocks_of(pool.get())) {
            delta.ptrs_freed.push_back(reinterpret_cast<void *>(each.address));
            raw_delete(delta.ptrs_freed.back());
        }
        for (const live_block &each : saved->blocks) {
            delta.dataptrs_allocd.push_back(restore(each, pool.get()));
        }
        return delta;
    }

    /* Other devices and processes */

    /* gpubuf opens mapped memory to every peer when it maps it. This opens its slabs too. */
    void enablePeerAccess(DeviceIndex device, DeviceIndex owner) override
    {
        stock_.enablePeerAccess(device, owner);
    }

    /* Between devices that are not peers, only cudaMemcpyPeerAsync takes mapped memory. */
    cudaError_t memcpyAsync(void *to, int to_device, const void *from, int from_device,
                            size_t bytes, cudaStream_t stream, bool are_peers) override
    {
        return are_peers || to_device == from_device
                   ? cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream)
                   : cudaMemcpyPeerAsync(to, to_device, from, from_device, bytes, stream);
    }

    void copy_data(void *to, const void *from, size_t bytes) const override
    {
        stock_.copy_data(to, from, bytes);
    }

    ShareableHandle shareIpcHandle(void *pointer) override
    {
        const std::optional<live_block> found = blocks_.live.find(pointer);
        if (!found) {
            return stock_.shareIpcHandle(pointer);
        }
        const c10::DeviceGuard on_its_device(c10::Device(c10::kCUDA, found->record.device));
        C10_CUDA_CHECK(cudaSetDevice(found->record.device)); /* a new thread has no context yet */
        blocks_.live.mark_shared(pointer);
        shared_block shared = share(pointer, found->record.bytes());
        return {shared.offset, std::move(shared.handle)};
    }

    std::shared_ptr<void> getIpcDevPtr(std::string handle) override
    {
        if (!is_our_handle(handle)) {
            return stock_.getIpcDevPtr(std::move(handle));
        }
        C10_CUDA_CHECK(cudaSetDevice(current_device()));
        return open_shared(handle);
    }

    /* What later versions of PyTorch have added */

#if TORCH_IS_AT_LEAST(2, 10)
    void setNoSplit(DeviceIndex device, MempoolId_t pool) override
    {
        stock_.setNoSplit(device, pool);
        blocks_.private_pools.leave_to_stock(device, pool);
    }

    std::vector<StreamSegmentSize> getExpandableSegmentSizes(DeviceIndex device) override
    {
        std::vector<StreamSegmentSize> sizes = stock_.getExpandableSegmentSizes(device);
        for (const SegmentInfo &each : blocks_.live.segments_of(device, {})) {
            if (each.is_expandable && each.stream) {
                sizes.emplace_back(static_cast<cudaStream_t>(each.stream), !each.is_large,
                                   each.total_size);
            }
        }
        return sizes;
    }

    void setUserMetadata(const std::string &metadata) override
    {
        stock_.setUserMetadata(metadata);
        labels.metadata = metadata;
    }

    std::string getUserMetadata() override
    {
        return labels.metadata;
    }
#endif

#if TORCH_IS_AT_LEAST(2, 12)
    std::shared_ptr<c10::GatheredContext> getContextForPointer(const void *pointer) override
    {
        const std::optional<live_block> found = blocks_.live.find(pointer);
        return found ? found->stack : stock_.getContextForPointer(pointer);
    }

    /* These hear of a policy of the stock allocator's own. */
    void attachOomRejectionObserver(OomRejectionObserver observer) override
    {
        stock_.attachOomRejectionObserver(std::move(observer));
    }
#endif

#if TORCH_IS_AT_LEAST(2, 13)
    void markCaptureBegin(DeviceIndex device) override
    {
        stock_.markCaptureBegin(device);
    }

    void markCaptureEnd(DeviceIndex device) override
    {
        stock_.markCaptureEnd(device);
    }

    c10::DataPtr allocateWithAddress(size_t bytes, void *address) override
    {
        block wanted = on_current_stream(bytes, current_device());
        pools::held pool;
        if (!choose_pool(wanted, pool)) {
            return stock_.allocateWithAddress(bytes, address);
        }
        TORCH_CHECK(wanted.pool, "gpubuf: an address can be chosen only within a private pool");
        return restore({reinterpret_cast<uintptr_t>(address), wanted, nullptr}, wanted.pool);
    }
#endif

#if TORCH_IS_AT_LEAST(2, 14)
    bool supportsUserMetadata() override
    {
        return true;
    }

    void annotateMemory(const void *pointer, const std::string &metadata) override
    {
        const std::optional<live_block> found = blocks_.live.find(pointer);
        if (!found) {
            stock_.annotateMemory(pointer, metadata);
            return;
        }
        TraceEntry event =
            history::event_now(TraceEntry::ANNOTATE, found->address, found->record.requested_bytes,
                               found->record, blocks_.live.gather_stack(RecordContext::ALLOC));
        event.user_metadata_ = metadata;
        blocks_.live.with_history([&](history &events) { events.add(std::move(event)); });
    }
#endif

#if TORCH_IS_AT_LEAST(2, 16)
    bool isCaptureContext(DeviceIndex device) override
    {
        return stock_.isCaptureContext(device);
    }
#endif

  private:
    /* False if the block is the stock allocator's to make, or to refuse. */
    bool choose_pool(block &wanted, pools::held &chosen)
    {
        if (is_uncached_ || wanted.requested_bytes >= TOO_MANY_BYTES) {
            return false;
        }
        chosen = blocks_.private_pools.route_of(wanted.device, wanted.stream);
        wanted.pool = chosen.get();
        return !wanted.pool || wanted.pool->memory;
    }

    C10_NOINLINE c10::DataPtr allocate_slowly(block wanted)
    {
        pools::held pool;
        if (!choose_pool(wanted, pool)) {
            return from_stock(wanted.device,
                              [&] { return stock_.allocate(wanted.requested_bytes); });
        }
        return owner_of(serve(wanted), wanted.device);
    }

    C10_NOINLINE void *serve(const block &wanted)
    {
        if (wanted.requested_bytes == 0) {
            return nullptr;
        }
        void *const pointer = blocks_.try_allocate(wanted);
        return pointer ? pointer : blocks_.allocate_in_shortage(wanted);
    }

    /* The stock allocator cannot reach what gpubuf caches. */
    template <typename Allocate>
    auto from_stock(DeviceIndex device, Allocate allocate) -> decltype(allocate())
    {
        const auto count_what_it_took =
            c10::make_scope_exit([&] { blocks_.apply_fraction(device); });
        try {
            return allocate();
        } catch (const c10::OutOfMemoryError &) {
            check(gpubuf_hooks_empty_cache());
            return allocate();
        }
    }

    /* An external stream may have gone since, so the current one takes its place. */
    c10::DataPtr restore(const live_block &saved, private_pool *pool)
    {
        block wanted = saved.record.stream_lasts
                           ? saved.record
                           : on_current_stream(saved.record.requested_bytes, pool->device);
        wanted.pool = pool;
        wanted.is_shared = false;
        void *const pointer = blocks_.try_allocate(wanted, reinterpret_cast<void *>(saved.address));
        check(pointer ? GPUBUF_OK : GPUBUF_ERROR_OUT_OF_MEMORY);
        return owner_of(pointer, pool->device);
    }

    bool is_in_use(MempoolId_t pool)
    {
        for (DeviceIndex device = 0; device < devices_of(runtime_); device++) {
            if (blocks_.private_pools.find_ours(device, pool)) {
                return true;
            }
        }
        return false;
    }

    /* `otherwise` is for a counter that the configured plugins lack. */
    size_t counter(const char *name, DeviceIndex device, size_t otherwise = 0) const
    {
        uint64_t value = otherwise;
        (void)gpubuf_stat(runtime_, c10::str(name, ".", int{device}).c_str(), &value);
        return value;
    }

    /* A pool's id of zero asks for all the memory. */
    SnapshotInfo add_ours(SnapshotInfo all, MempoolId_t pool, bool with_events)
    {
        const auto to_nanoseconds = clock_.makeConverter();
        for (DeviceIndex device = 0; device < devices_of(runtime_); device++) {
            size_t active_bytes = 0;
            for (SegmentInfo &segment :
                 blocks_.live.segments_of(device, blocks_.private_pools.memory_of(device))) {
                if (pool == MempoolId_t{} || pool == segment.owner_private_pool_id) {
                    active_bytes += segment.active_size;
                    all.segments.push_back(std::move(segment));
                }
            }
            const block nothing = {0, nullptr, nullptr, device, true, false};
            const size_t index = index_of(device);
            blocks_.live.with_history([&](history &events) {
                if (with_events && index < all.device_traces.size()) {
                    merge_events(all.device_traces[index], events.events_of(device),
                                 to_nanoseconds);
                }
                events.add(
                    history::event_now(TraceEntry::SNAPSHOT, 0, active_bytes, nothing, nullptr));
            });
        }
        return all;
    }

    gpubuf_runtime *const runtime_;
    CUDAAllocator &stock_;
    std::atomic<bool> is_uncached_{false};
    block_server blocks_;
    c10::ApproximateClockToUnixTimeConverter clock_;
};

/* Never destroyed, since PyTorch frees its last tensors while the process exits. */
gpubuf_allocator *installed;

[[gnu::flatten]] void delete_block(void *pointer)
{
    installed->raw_delete(pointer);
}

} // namespace
} // namespace gpubuf_torch

/* Called once. Tensors that are live already stay with the stock allocator. */
extern "C" [[gnu::visibility("default")]] gpubuf_status gpubuf_torch_install()
try {
    using namespace gpubuf_torch;
    CUDAAllocator &stock = *c10::cuda::CUDACachingAllocator::get();
    gpubuf_runtime *runtime = nullptr;
    check(gpubuf_hooks_runtime(&runtime));
    installed = new gpubuf_allocator(runtime, stock);
    if (stock.initialized()) {
        installed->init(c10::cuda::device_count());
    }
    c10::cuda::CUDACachingAllocator::allocator.store(installed);
    c10::SetAllocator(c10::kCUDA, installed, 1); /* the stock one's priority is 0 */
    return GPUBUF_OK;
} catch (const c10::Error &error) {
    return gpubuf_set_last_error(GPUBUF_ERROR_DRIVER, error.what_without_backtrace());
} catch (const std::exception &error) {
    return gpubuf_set_last_error(GPUBUF_ERROR_SYSTEM, error.what());
}
