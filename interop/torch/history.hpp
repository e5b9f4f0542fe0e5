/* What torch.cuda.memory._record_memory_history() keeps, and what trackers are told. */
#ifndef INTEROP_TORCH_HISTORY_HPP
#define INTEROP_TORCH_HISTORY_HPP

#include "interop/torch/torch.hpp"

#include <algorithm>
#include <deque>

namespace gpubuf_torch
{

/* What this thread's events are labelled with. */
struct thread_labels {
    std::vector<std::string> compiled_regions; /* the innermost is last */
    std::string metadata;
};
inline thread_local thread_labels labels;

struct history_settings {
    bool is_enabled = false;
    size_t most_events = 1; /* for each device */
    std::vector<std::string> skipped_actions;
};

/* The names of TraceEntry's actions in Python, in the order of their numbers. */
constexpr const char *ACTION_NAMES[] = {
    "alloc",       "free_requested", "free_completed", "segment_alloc", "segment_free",
    "segment_map", "segment_unmap",  "snapshot",       "oom",           "annotate"};

/* The events of all the devices. */
class history
{
  public:
    /* Whether add() has anything to do. */
    bool is_wanted() const
    {
        return is_wanted_;
    }

    void configure(history_settings settings, bool clears)
    {
        settings_ = std::move(settings);
        is_wanted_ = settings_.is_enabled || !trackers_.empty();
        if (clears || !settings_.is_enabled) {
            events_.clear();
        }
    }

    void add_tracker(AllocatorTraceTracker tracker)
    {
        trackers_.push_back(std::move(tracker));
        is_wanted_ = true;
    }

    static TraceEntry event_now(TraceEntry::Action action, uintptr_t address, size_t bytes,
                                const block &about, call_stack stack)
    {
        const std::vector<std::string> &regions = labels.compiled_regions;
        TraceEntry event(action, about.device, address, bytes, about.stream, about.pool_id(),
                         c10::getApproximateTime(), std::move(stack),
                         regions.empty() ? "N/A" : regions.back());
#if TORCH_IS_AT_LEAST(2, 10)
        event.user_metadata_ = labels.metadata;
#endif
        return event;
    }

    void add(TraceEntry event)
    {
        for (const AllocatorTraceTracker &tracker : trackers_) {
            tracker(event);
        }
        if (!settings_.is_enabled || is_skipped(event.action_)) {
            return;
        }
        std::deque<TraceEntry> &events = events_[event.device_];
        events.push_back(std::move(event));
        while (events.size() > std::max<size_t>(settings_.most_events, 1)) {
            events.pop_front();
        }
    }

    /* The oldest first. Their times are still ticks of getApproximateTime(). */
    std::vector<TraceEntry> events_of(DeviceIndex device) const
    {
        const auto found = events_.find(device);
        if (found == events_.end()) {
            return {};
        }
        return {found->second.begin(), found->second.end()};
    }

  private:
    bool is_skipped(TraceEntry::Action action) const
    {
        const std::vector<std::string> &skipped = settings_.skipped_actions;
        return std::find(skipped.begin(), skipped.end(), ACTION_NAMES[action]) != skipped.end();
    }

    bool is_wanted_ = false;
    history_settings settings_;
    std::vector<AllocatorTraceTracker> trackers_;
    std::unordered_map<DeviceIndex, std::deque<TraceEntry>> events_;
};

/* Turns our events' ticks into microseconds, and puts the stock allocator's events among them. */
inline void merge_events(std::vector<TraceEntry> &stock, std::vector<TraceEntry> ours,
                         const std::function<time_t(c10::approx_time_t)> &to_nanoseconds)
{
    for (TraceEntry &event : ours) {
        event.time_.t_ = to_nanoseconds(event.time_.approx_t_) / 1000;
    }
    auto next = ours.begin();
    std::vector<TraceEntry> merged;
    for (TraceEntry &event : stock) {
        for (; next != ours.end() && next->time_.t_ <= event.time_.t_; ++next) {
            merged.push_back(std::move(*next));
        }
        if (event.action_ != TraceEntry::SNAPSHOT) { /* ours has each of those too */
            merged.push_back(std::move(event));
        }
    }
    std::move(next, ours.end(), std::back_inserter(merged));
    stock = std::move(merged);
}

} // namespace gpubuf_torch

#endif
