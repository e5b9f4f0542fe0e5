/* One device's statistics, and the runs of memory that the runtime has taken from its driver. */
#ifndef INTEROP_TORCH_USAGE_HPP
#define INTEROP_TORCH_USAGE_HPP

#include "interop/torch/statistics.hpp"

#include <map>

namespace gpubuf_torch
{

/* A slab, or adjacent mappings. The rest is of the allocation that first needed the memory. */
struct run {
    size_t bytes;
    bool is_mapped;
    bool is_small;
    cudaStream_t stream;
    call_stack stack;
};

class device_usage
{
  public:
    block_statistics blocks;

    /* Memory whose address is zero was taken before we watched. It is counted, but is in no run. */
    void add_memory(uintptr_t address, run taken)
    {
        stats_.num_device_alloc++;
        increase(stats_.reserved_bytes, taken.is_small, taken.bytes);
        if (!address) {
            return;
        }
        const auto after = runs_.lower_bound(address);
        auto joined = after == runs_.begin() ? runs_.end() : std::prev(after);
        if (joined != runs_.end() && continues(*joined, {address, taken})) {
            joined->second.bytes += taken.bytes;
        } else {
            joined = add_run(address, std::move(taken));
        }
        if (after != runs_.end() && continues(*joined, *after)) {
            joined->second.bytes += after->second.bytes;
            remove_run(after);
        }
    }

    void remove_memory(uintptr_t address, size_t bytes)
    {
        stats_.num_device_free++;
        const uintptr_t end = address + bytes;
        size_t in_no_run = bytes;
        for (auto each = first_run_after(address); each != runs_.end() && each->first < end;) {
            const auto cut = each++;
            const uintptr_t start = cut->first;
            const uintptr_t run_end = start + cut->second.bytes;
            const size_t removed = std::min(end, run_end) - std::max(address, start);
            decrease(stats_.reserved_bytes, cut->second.is_small, removed);
            in_no_run -= removed;
            if (run_end > end) {
                add_run(end, cut->second)->second.bytes = run_end - end;
            }
            if (start < address) {
                cut->second.bytes = address - start;
            } else {
                remove_run(cut);
            }
        }
        decrease(stats_.reserved_bytes, false, in_no_run);
    }

    using run_map = std::map<uintptr_t, run>;

    const run_map &runs() const
    {
        return runs_;
    }

    size_t allocated_bytes() const
    {
        return blocks.bytes();
    }

    size_t reserved_bytes() const
    {
        return static_cast<size_t>(stats_.reserved_bytes[TOTAL].current);
    }

    void count_retry()
    {
        stats_.num_alloc_retries++;
    }

    void count_out_of_memory()
    {
        stats_.num_ooms++;
    }

    /* Adds ours to the stock allocator's. If both have had blocks, their peaks add up too. */
    void add_to(DeviceStats &total) const
    {
        for (const auto member : OWN_STATS) {
            add(total.*member, stats_.*member);
        }
        add(total.allocation, blocks.of(block_statistics::COUNT));
        add(total.allocated_bytes, blocks.of(block_statistics::BYTES));
        add(total.requested_bytes, blocks.of(block_statistics::REQUESTED_BYTES));
        /* A block that other streams still use is not kept active: the pool has it, with fences. */
        add(total.active, blocks.of(block_statistics::COUNT));
        add(total.active_bytes, blocks.of(block_statistics::BYTES));
        for (const auto member : OWN_COUNTS) {
            total.*member += stats_.*member;
        }
    }

    void reset_peaks()
    {
        blocks.reset_peaks();
        for (const auto member : OWN_STATS) {
            for (Stat &stat : stats_.*member) {
                stat.reset_peak();
            }
        }
    }

    void reset_totals()
    {
        blocks.reset_totals();
        for (const auto member : OWN_STATS) {
            for (Stat &stat : stats_.*member) {
                stat.reset_accumulated();
            }
        }
        for (const auto member : OWN_COUNTS) {
            stats_.*member = 0;
        }
    }

  private:
    static constexpr StatArray DeviceStats::*OWN_STATS[] = {&DeviceStats::segment,
                                                            &DeviceStats::reserved_bytes};
    static constexpr int64_t DeviceStats::*OWN_COUNTS[] = {
        &DeviceStats::num_alloc_retries, &DeviceStats::num_ooms, &DeviceStats::num_device_alloc,
        &DeviceStats::num_device_free};

    static void increase(StatArray &stats, bool is_small, size_t amount)
    {
        stats[TOTAL].increase(amount);
        stats[is_small ? SMALL : LARGE].increase(amount);
    }

    static void decrease(StatArray &stats, bool is_small, size_t amount)
    {
        stats[TOTAL].decrease(amount);
        stats[is_small ? SMALL : LARGE].decrease(amount);
    }

    static void add(StatArray &total, const StatArray &part)
    {
        for (size_t i = 0; i < total.size(); i++) {
            total[i].current += part[i].current;
            total[i].peak += part[i].peak;
            total[i].allocated += part[i].allocated;
            total[i].freed += part[i].freed;
        }
    }

    static bool continues(const run_map::value_type &first, const run_map::value_type &second)
    {
        return first.first + first.second.bytes == second.first && first.second.is_mapped &&
               second.second.is_mapped && first.second.is_small == second.second.is_small;
    }

    /* The first that ends after the address. */
    run_map::iterator first_run_after(uintptr_t address)
    {
        const auto after = runs_.upper_bound(address);
        if (after == runs_.begin()) {
            return after;
        }
        const auto before = std::prev(after);
        return before->first + before->second.bytes > address ? before : after;
    }

    run_map::iterator add_run(uintptr_t address, run added)
    {
        increase(stats_.segment, added.is_small, 1);
        return runs_.emplace(address, std::move(added)).first;
    }

    void remove_run(run_map::iterator removed)
    {
        decrease(stats_.segment, removed->second.is_small, 1);
        runs_.erase(removed);
    }

    DeviceStats stats_;
    run_map runs_;
};

} // namespace gpubuf_torch

#endif
