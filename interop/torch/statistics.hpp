/*
 * PyTorch's statistics of one device's blocks. They are not kept in its own structure, which has
 * more counters to update: sums, and what was freed, are worked out when they are asked for.
 */
#ifndef INTEROP_TORCH_STATISTICS_HPP
#define INTEROP_TORCH_STATISTICS_HPP

#include "interop/torch/torch.hpp"

namespace gpubuf_torch
{

class block_statistics
{
  public:
    enum measure {
        COUNT,
        BYTES,
        REQUESTED_BYTES,
        MEASURES
    };

    /* By value, so that the compiler knows that no counter is a part of it. */
    C10_ALWAYS_INLINE void add(const block made)
    {
        size_class &its_class = made.is_small() ? small_ : large_;
        increase(its_class, COUNT, 1);
        increase(its_class, BYTES, made.bytes());
        increase(its_class, REQUESTED_BYTES, made.requested_bytes);
    }

    C10_ALWAYS_INLINE void remove(const block freed)
    {
        size_class &its_class = freed.is_small() ? small_ : large_;
        decrease(its_class, COUNT, 1);
        decrease(its_class, BYTES, freed.bytes());
        decrease(its_class, REQUESTED_BYTES, freed.requested_bytes);
    }

    size_t bytes() const
    {
        return all_[BYTES].current;
    }

    StatArray of(measure wanted) const
    {
        const tally &small = small_[wanted];
        const tally &large = large_[wanted];
        const tally both = {all_[wanted], small.added + large.added,
                            small.at_reset + large.at_reset};
        StatArray stats;
        stats[TOTAL] = both.as_stat();
        stats[SMALL] = small.as_stat();
        stats[LARGE] = large.as_stat();
        return stats;
    }

    void reset_peaks()
    {
        for (size_t i = 0; i < MEASURES; i++) {
            for (level *const each : {&all_[i], &small_[i].live, &large_[i].live}) {
                each->peak = each->current;
            }
        }
    }

    void reset_totals()
    {
        for (size_t i = 0; i < MEASURES; i++) {
            for (tally *const each : {&small_[i], &large_[i]}) {
                each->added = 0;
                each->at_reset = each->live.current;
            }
        }
    }

  private:
    struct level {
        size_t current, peak;

        C10_ALWAYS_INLINE void raise(size_t amount)
        {
            current += amount;
            if (C10_UNLIKELY(current > peak)) {
                peak = current;
            }
        }
    };

    struct tally {
        level live;
        size_t added;    /* since reset_totals() */
        size_t at_reset; /* what was live then */

        Stat as_stat() const
        {
            Stat stat;
            stat.current = static_cast<int64_t>(live.current);
            stat.peak = static_cast<int64_t>(live.peak);
            stat.allocated = static_cast<int64_t>(added);
            stat.freed = static_cast<int64_t>(at_reset + added - live.current);
            return stat;
        }
    };

    using size_class = std::array<tally, MEASURES>;

    C10_ALWAYS_INLINE void increase(size_class &its_class, measure which, size_t amount)
    {
        all_[which].raise(amount);
        its_class[which].live.raise(amount);
        its_class[which].added += amount;
    }

    C10_ALWAYS_INLINE void decrease(size_class &its_class, measure which, size_t amount)
    {
        all_[which].current -= amount;
        its_class[which].live.current -= amount;
    }

    std::array<level, MEASURES> all_{};
    size_class small_{}, large_{};
};

} // namespace gpubuf_torch

#endif
