/* The live blocks, and each device's usage and history, under one lock. */
#ifndef INTEROP_TORCH_RECORDS_HPP
#define INTEROP_TORCH_RECORDS_HPP

#include "interop/torch/history.hpp"
#include "interop/torch/segments.hpp"
#include "interop/torch/table.hpp"
#include "interop/torch/usage.hpp"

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
    C10_ALWAYS_INLINE call_stack gather_stack(RecordContext level) const
    {
        return C10_LIKELY(stack_level_.load() < level) ? nullptr : gather_.load()();
    }

    C10_ALWAYS_INLINE totals add_block(void *pointer, const block &made, const call_stack &stack)
    {
        const guard hold(lock_);
        live_block &added = blocks_.add(reinterpret_cast<uintptr_t>(pointer), made);
        device_usage &usage = usage_of(made.device);
        usage.blocks.add(made);
        if (C10_UNLIKELY(history_.is_wanted())) {
            note_allocation(added, stack);
        }
        return {usage.allocated_bytes(), usage.reserved_bytes()};
    }

    /* False if it is not a live block of ours. */
    C10_ALWAYS_INLINE bool remove_block(void *pointer, const call_stack &stack, block &freed,
                                        totals &after)
    {
        const guard hold(lock_);
        live_block *const removed = blocks_.remove(reinterpret_cast<uintptr_t>(pointer));
        if (C10_UNLIKELY(!removed)) {
            return false;
        }
        if (C10_UNLIKELY(history_.is_wanted() || removed->stack)) {
            note_free(*removed, stack);
        }
        freed = removed->record;
        device_usage &usage = usage_of(freed.device);
        usage.blocks.remove(freed);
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

    std::optional<live_block> find(const void *pointer)
    {
        const guard hold(lock_);
        const live_block *const found = blocks_.find(reinterpret_cast<uintptr_t>(pointer));
        return found ? std::optional(*found) : std::nullopt;
    }

    void mark_shared(const void *pointer)
    {
        const guard hold(lock_);
        if (live_block *const found = blocks_.find(reinterpret_cast<uintptr_t>(pointer))) {
            found->record.is_shared = true;
        }
    }

    std::vector<live_block> blocks_of(const private_pool *pool)
    {
        const guard hold(lock_);
        return blocks_.copy_those_that([pool](const block &each) { return each.pool == pool; });
    }

    std::vector<SegmentInfo> segments_of(DeviceIndex device, const pool_memory_map &pools)
    {
        std::unique_lock<word_lock> hold(lock_);
        const device_usage::run_map runs = usage_of(device).runs();
        std::vector<live_block> blocks =
            blocks_.copy_those_that([device](const block &each) { return each.device == device; });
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
    using guard = std::lock_guard<word_lock>;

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

    C10_NOINLINE void note_allocation(live_block &made, const call_stack &stack)
    {
        made.stack = stack;
        add_event(TraceEntry::ALLOC, made.address, made.record.requested_bytes, made.record, stack);
    }

    /* With no frames of its own, a free shows those of its allocation. */
    C10_NOINLINE void note_free(live_block &freed, const call_stack &stack)
    {
        const call_stack of_allocation = std::move(freed.stack);
        for (const auto action : {TraceEntry::FREE_REQUESTED, TraceEntry::FREE_COMPLETED}) {
            add_event(action, freed.address, freed.record.requested_bytes, freed.record,
                      stack ? stack : of_allocation);
        }
    }

    std::atomic<RecordContext> stack_level_{RecordContext::NEVER};
    std::atomic<CreateContextFn> gather_{nullptr};

    word_lock lock_; /* for the rest */
    block_table blocks_;
    std::vector<device_usage> devices_;
    history history_;
};

} // namespace gpubuf_torch

#endif
