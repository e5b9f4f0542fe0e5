/* The live blocks by address, and the lock for them. They are written out here because c10's
   flat_hash_map and std::mutex took a sixth of the instructions of an allocation and its free. */
#ifndef INTEROP_TORCH_TABLE_HPP
#define INTEROP_TORCH_TABLE_HPP

#include "interop/torch/torch.hpp"

#include <deque>
#include <thread>

namespace gpubuf_torch
{

/* As in common/lock.h, which is C: waiters poll, so that unlocking is a plain store. */
class word_lock
{
  public:
    void lock()
    {
        if (C10_UNLIKELY(is_taken_.exchange(true, std::memory_order_acquire))) {
            wait_and_lock();
        }
    }

    void unlock()
    {
        is_taken_.store(false, std::memory_order_release);
    }

  private:
    /* Most holders leave at once, but one that takes a snapshot may stay for milliseconds. */
    C10_NOINLINE void wait_and_lock()
    {
        constexpr unsigned YIELDING_ROUNDS = 256;
        for (unsigned round = 0; is_taken_ || is_taken_.exchange(true); round++) {
            if (round < YIELDING_ROUNDS) {
                std::this_thread::yield();
            } else {
                std::this_thread::sleep_for(std::chrono::microseconds(50));
            }
        }
    }

    std::atomic<bool> is_taken_{false};
};

/* A chained hash table that has as many buckets as entries, and keeps its entries for reuse. */
class block_table
{
  public:
    /* The new entry has no stack. */
    C10_ALWAYS_INLINE live_block &add(uintptr_t address, const block &record)
    {
        if (C10_UNLIKELY(!spares_)) {
            grow();
        }
        entry *const added = spares_;
        spares_ = added->next;
        added->live.address = address;
        added->live.record = record;
        link(added);
        return added->live;
    }

    /* NULL if it is not there. The result lasts until the next add(). Clear its stack. */
    C10_ALWAYS_INLINE live_block *remove(uintptr_t address)
    {
        entry **const place = place_of(address);
        entry *const removed = *place;
        if (C10_UNLIKELY(!removed)) {
            return nullptr;
        }
        *place = removed->next;
        removed->next = spares_;
        spares_ = removed;
        return &removed->live;
    }

    live_block *find(uintptr_t address)
    {
        entry *const found = *place_of(address);
        return found ? &found->live : nullptr;
    }

    template <typename Test> std::vector<live_block> copy_those_that(Test is_wanted) const
    {
        std::vector<live_block> found;
        for (const entry *each : buckets_) {
            for (; each; each = each->next) {
                if (is_wanted(each->live.record)) {
                    found.push_back(each->live);
                }
            }
        }
        return found;
    }

  private:
    struct entry {
        entry *next;
        live_block live;
    };

    /* 2^64 over the golden ratio, which spreads aligned addresses over the product's top bits. */
    static constexpr uint64_t SPREAD = 0x9e3779b97f4a7c15;
    static constexpr unsigned FIRST_BITS = 8;

    C10_ALWAYS_INLINE entry *&bucket_of(uintptr_t address)
    {
        return buckets_[address * SPREAD >> shift_];
    }

    C10_ALWAYS_INLINE entry **place_of(uintptr_t address)
    {
        entry **place = &bucket_of(address);
        while (*place && (*place)->live.address != address) {
            place = &(*place)->next;
        }
        return place;
    }

    C10_ALWAYS_INLINE void link(entry *added)
    {
        entry *&bucket = bucket_of(added->live.address);
        added->next = bucket;
        bucket = added;
    }

    /* Adds one spare. Every entry is live when it is called. */
    C10_NOINLINE void grow()
    {
        if (entries_.size() == buckets_.size()) {
            buckets_ = std::vector<entry *>(2 * buckets_.size());
            shift_--;
            for (entry &each : entries_) {
                link(&each);
            }
        }
        spares_ = &entries_.emplace_back();
    }

    std::vector<entry *> buckets_ = std::vector<entry *>(size_t{1} << FIRST_BITS);
    unsigned shift_ = 64 - FIRST_BITS;
    entry *spares_ = nullptr;
    std::deque<entry> entries_; /* which never moves them */
};

} // namespace gpubuf_torch

#endif
