/*
 * Draws one device's part of a snapshot. PyTorch wants *segments*, each wholly divided into blocks.
 *
 *   the runtime's memory   |======================|      |==========|
 *   a private pool's               |=======|
 *   live blocks            |aa|  |b|cc|        |dd|           |eeeee|
 *   segments               |aa|..|b|cc|....|...|dd|      |....|eeeee|      four of them
 *
 * Whatever is not a live block of PyTorch's is drawn as free, even CuPy's arrays and buffers.
 */
#ifndef INTEROP_TORCH_SEGMENTS_HPP
#define INTEROP_TORCH_SEGMENTS_HPP

#include "interop/torch/usage.hpp"

#include <algorithm>

namespace gpubuf_torch
{

/* Adjacent slabs of a private pool, by address. */
struct pool_memory {
    size_t bytes;
    MempoolId_t pool;
};
using pool_memory_map = std::map<uintptr_t, pool_memory>;

inline uintptr_t end_of(const SegmentInfo &segment)
{
    return segment.address + segment.total_size;
}

/* In order of address. Memory that was taken before we watched shows only where a block is. */
inline std::vector<SegmentInfo> join_runs(const device_usage::run_map &runs,
                                          const std::vector<live_block> &blocks)
{
    std::multimap<uintptr_t, run> parts(runs.begin(), runs.end());
    for (const live_block &each : blocks) {
        const block &record = each.record;
        parts.emplace(each.address,
                      run{record.bytes(), false, record.is_small(), record.stream, each.stack});
    }
    std::vector<SegmentInfo> joined;
    for (const auto &[address, part] : parts) {
        SegmentInfo *const last = joined.empty() ? nullptr : &joined.back();
        if (last && (address < end_of(*last) ||
                     (address == end_of(*last) && last->is_expandable && part.is_mapped))) {
            last->total_size = std::max(last->total_size, address + part.bytes - last->address);
            continue;
        }
        SegmentInfo &segment = joined.emplace_back();
        segment.address = address;
        segment.total_size = part.bytes;
        segment.stream = part.stream;
        segment.is_large = !part.is_small;
        segment.is_expandable = part.is_mapped;
        segment.context_when_allocated = part.stack;
    }
    return joined;
}

inline std::vector<SegmentInfo> cut_at_pools(const std::vector<SegmentInfo> &joined,
                                             const pool_memory_map &pools)
{
    std::vector<SegmentInfo> pieces;
    auto pool = pools.begin();
    for (const SegmentInfo &whole : joined) {
        for (uintptr_t at = whole.address; at < end_of(whole); at = end_of(pieces.back())) {
            while (pool != pools.end() && pool->first + pool->second.bytes <= at) {
                ++pool;
            }
            SegmentInfo &piece = pieces.emplace_back(whole);
            uintptr_t end = end_of(whole);
            if (pool != pools.end() && pool->first <= at) {
                piece.owner_private_pool_id = pool->second.pool;
                end = std::min(end, pool->first + pool->second.bytes);
            } else if (pool != pools.end()) {
                end = std::min(end, pool->first);
            }
            piece.address = at;
            piece.total_size = end - at;
        }
    }
    return pieces;
}

/* Takes the blocks that start in the segment off the front of [next, end). */
template <typename Iterator> void divide(SegmentInfo &segment, Iterator &next, Iterator end)
{
    uintptr_t at = segment.address;
    const auto add_gap_until = [&](uintptr_t address) {
        if (address > at) {
            segment.blocks.emplace_back().size = address - at;
        }
    };
    for (; next != end && next->address < end_of(segment); ++next) {
        add_gap_until(next->address);
        BlockInfo &info = segment.blocks.emplace_back();
        info.size = next->record.bytes();
        info.requested_size = next->record.requested_bytes;
        info.allocated = info.active = true;
        info.context_when_allocated = next->stack;
        segment.allocated_size += info.size;
        segment.active_size += info.size;
        segment.requested_size += info.requested_size;
        at = next->address + info.size;
    }
    add_gap_until(end_of(segment));
}

inline std::vector<SegmentInfo> draw_segments(DeviceIndex device, const device_usage::run_map &runs,
                                              const pool_memory_map &pools,
                                              std::vector<live_block> blocks)
{
    std::sort(blocks.begin(), blocks.end(),
              [](const live_block &a, const live_block &b) { return a.address < b.address; });
    std::vector<SegmentInfo> segments = cut_at_pools(join_runs(runs, blocks), pools);
    auto next = blocks.cbegin();
    for (SegmentInfo &segment : segments) {
        segment.device = device;
        divide(segment, next, blocks.cend());
    }
    return segments;
}

} // namespace gpubuf_torch

#endif
