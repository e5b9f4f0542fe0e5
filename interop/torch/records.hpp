/* The live blocks, and each device's usage and history, under one lock. */
#ifndef INTEROP_TORCH_RECORDS_HPP
#define INTEROP_TORCH_RECORDS_HPP

#include "interop/torch/history.hpp"
#include "interop/torch/segments.hpp"
#include "interop/torch/usage.hpp"

#include <c10/util/flat_hash_map.h>

#include <mutex>
#include <optional>

namespace gpubuf_torch
{

/* A device's bytes just after a change, for the profiler. */
struct totals {
    size_t allocated, reserved;
};

class records
{
  public:
    explicit records(int device_count) : devices_(static_cast<size_t>(device_count))
    {
    }

    /* The caller's frames, if the history wants them at that level. It may take Python's lock. */
    call_stack gather_stack(RecordContext level) const
    {
        return C10_LIKELY(stack_level_.load() < level) ? nullptr : gather_.load()();
    }

    C10_ALWAYS_INLINE totals add_block(void *pointer, const block &made, const call_stack &stack)
    {
        const guard hold(lock_);
        blocks_.emplace(pointer, made);
        device_usage &usage = usage_of(made.device);
        usage.add_block(made);
        if (C10_UNLIKELY(history_.is_wanted())) {
            note_allocation(pointer, made, stack);
        }
        return {usage.allocated_bytes(), usage.reserved_bytes()};
    }

    /* False if it is not a live block of ours. */
    C10_ALWAYS_INLINE bool remove_block(void *pointer, const call_stack &stack, block &freed,
                                        totals &after)
    {
        const guard hold(lock_);
        const auto found = blocks_.find(pointer);
        if (C10_UNLIKELY(found == blocks_.end())) {
            return false;
        }
        freed = found->second;
        blocks_.erase(found);
        device_usage &usage = usage_of(freed.device);
        usage.remove_block(freed);
        if (C10_UNLIKELY(history_.is_wanted() || !stacks_.empty())) {
            note_free(pointer, freed, stack);
        }
        after = {usage.allocated_bytes(), usage.reserved_bytes()};
        return true;
    }

    /* `cause` is the allocation that the thread is making, if any. */
    void change_memory(const gpubuf_memory_change &change, block cause, const call_stack &stack)
    {
        const auto address = reinterpret_cast<uintptr_t>(change.address);
        const bool is_small = cause.requested_bytes && cause.is_small();
        cause.device = static_cast<DeviceIndex>(change.device);
        const guard hold(lock_);
        device_usage &usage = usage_of(cause.device);
        TraceEntry::Action action{};
        if (change.is_taken) {
            usage.add_memory(address,
                             {change.bytes, change.is_mapped, is_small, cause.stream, stack});
            action = change.is_mapped ? TraceEntry::SEGMENT_MAP : TraceEntry::SEGMENT_ALLOC;
        } else {
            usage.remove_memory(address, change.bytes);
            action = change.is_mapped ? TraceEntry::SEGMENT_UNMAP : TraceEntry::SEGMENT_FREE;
        }
        add_event(action, address, change.bytes, cause, stack);
    }

    totals note_out_of_memory(const block &wanted, size_t free_bytes, const call_stack &stack)
    {
        const guard hold(lock_);
        device_usage &usage = usage_of(wanted.device);
        usage.count_out_of_memory();
        add_event(TraceEntry::OOM, free_bytes, wanted.bytes(), wanted, stack);
        return {usage.allocated_bytes(), usage.reserved_bytes()};
    }

    std::optional<live_block> find(const void *pointer) const
    {
        const guard hold(lock_);
        const auto found = blocks_.find(const_cast<void *>(pointer));
        return found == blocks_.end() ? std::nullopt : std::optional(describe(*found));
    }

    void mark_shared(void *pointer)
    {
        const guard hold(lock_);
        blocks_.at(pointer).is_shared = true;
    }

    std::vector<live_block> blocks_of(const private_pool *pool) const
    {
        const guard hold(lock_);
        return blocks_that([pool](const block &each) { return each.pool == pool; });
    }

    std::vector<SegmentInfo> segments_of(DeviceIndex device, const pool_memory_map &pools) const
    {
        guard hold(lock_);
        const device_usage::run_map runs = devices_[index_of(device)].runs();
        std::vector<live_block> blocks =
            blocks_that([device](const block &each) { return each.device == device; });
        hold.unlock();
        return draw_segments(device, runs, pools, std::move(blocks));
    }

    void configure_history(history_settings settings, bool clears, CreateContextFn gather,
                           RecordContext level)
    {
        const guard hold(lock_);
        const bool gathers = settings.is_enabled && gather;
        if (gathers) { /* it is never cleared, since another thread may be about to call it */
            gather_ = gather;
        }
        stack_level_ = gathers ? level : RecordContext::NEVER;
        history_.configure(std::move(settings), clears);
    }

    template <typename Work> auto with_usage(DeviceIndex device, Work work)
    {
        const guard hold(lock_);
        return work(usage_of(device));
    }

    template <typename Work> auto with_history(Work work)
    {
        const guard hold(lock_);
        return work(history_);
    }

  private:
    using guard = std::unique_lock<std::mutex>;

    device_usage &usage_of(DeviceIndex device)
    {
        return devices_[index_of(device)];
    }

    void add_event(TraceEntry::Action action, uintptr_t address, size_t bytes, const block &about,
                   const call_stack &stack)
    {
        if (history_.is_wanted()) {
            const bool keeps_stack = stack_level_.load() >= RecordContext::ALLOC;
            history_.add(
                history::event_now(action, address, bytes, about, keeps_stack ? stack : nullptr));
        }
    }

    C10_NOINLINE void note_allocation(void *pointer, const block &made, const call_stack &stack)
    {
        if (stack) {
            stacks_[pointer] = stack;
        }
        add_event(TraceEntry::ALLOC, reinterpret_cast<uintptr_t>(pointer), made.requested_bytes,
                  made, stack);
    }

    /* With no frames of its own, a free shows those of its allocation. */
    C10_NOINLINE void note_free(void *pointer, const block &freed, const call_stack &stack)
    {
        const call_stack shown = stack ? stack : stack_of(pointer);
        stacks_.erase(pointer);
        for (const auto action : {TraceEntry::FREE_REQUESTED, TraceEntry::FREE_COMPLETED}) {
            add_event(action, reinterpret_cast<uintptr_t>(pointer), freed.requested_bytes, freed,
                      shown);
        }
    }

    call_stack stack_of(void *pointer) const
    {
        const auto found = stacks_.find(pointer);
        return found == stacks_.end() ? nullptr : found->second;
    }

    live_block describe(const std::pair<void *, block> &entry) const
    {
        return {reinterpret_cast<uintptr_t>(entry.first), entry.second, stack_of(entry.first)};
    }

    template <typename Test> std::vector<live_block> blocks_that(Test is_wanted) const
    {
        std::vector<live_block> found;
        for (const auto &entry : blocks_) {
            if (is_wanted(entry.second)) {
                found.push_back(describe(entry));
            }
        }
        return found;
    }

    std::atomic<RecordContext> stack_level_{RecordContext::NEVER};
    std::atomic<CreateContextFn> gather_{nullptr};

    mutable std::mutex lock_; /* for the rest */
    ska::flat_hash_map<void *, block> blocks_;
    std::unordered_map<void *, call_stack> stacks_; /* of the live blocks that have one */
    std::vector<device_usage> devices_;
    history history_;
};

} // namespace gpubuf_torch

#endif
