/*
 * PyTorch's private pools, for graphs and MemPools, and the *routes* that send allocations to them.
 *
 * The stock allocator is told of every pool too. It checks the calls and counts the users, and it
 * serves a pool that has an allocator of its own or must not split, or that is older than we are.
 */
#ifndef INTEROP_TORCH_POOLS_HPP
#define INTEROP_TORCH_POOLS_HPP

#include "interop/torch/segments.hpp"

#include <list>
#include <mutex>

namespace gpubuf_torch
{

class pools
{
  public:
    using stream_filter = std::function<bool(cudaStream_t)>;

    struct end_of_hold {
        pools *all;
        void operator()(private_pool *pool) const
        {
            all->let_go(pool);
        }
    };

    /* Keeps a pool and its memory usable, though another thread may release it meanwhile. */
    using held = std::unique_ptr<private_pool, end_of_hold>;

    bool has_routes() const
    {
        return has_routes_.load(std::memory_order_relaxed);
    }

    /* After the stock allocator has counted a new user, of whom there are now `users`. */
    void add_user(DeviceIndex device, MempoolId_t id, int users, bool needs_stock)
    {
        const guard hold(lock_);
        if (find_locked(device, id)) {
            return;
        }
        gpubuf_hooks_pool *memory = nullptr;
        if (users == 1 && !needs_stock) {
            check(gpubuf_hooks_pool_create(device, &memory));
        }
        pools_.push_back({id, device, memory});
    }

    void release(DeviceIndex device, MempoolId_t id)
    {
        const guard hold(lock_);
        if (private_pool *const pool = find_locked(device, id)) {
            /* A capture that failed may not have ended its route. */
            remove_routes_to(pool);
            pool->is_released = true;
            finish_release(pool);
        }
    }

    /* For a pool that has not been used yet. */
    void leave_to_stock(DeviceIndex device, MempoolId_t id)
    {
        const guard hold(lock_);
        private_pool *const pool = find_locked(device, id);
        if (pool && !pool->live_blocks && !pool->holds) {
            release_memory(*pool);
            pool->memory = nullptr;
        }
    }

    void set_serves_shortages(DeviceIndex device, MempoolId_t id, bool serves)
    {
        const guard hold(lock_);
        if (private_pool *const pool = find_locked(device, id)) {
            pool->serves_shortages = serves;
        }
    }

    void begin_route(DeviceIndex device, MempoolId_t id, stream_filter filter)
    {
        const guard hold(lock_);
        routes_.push_front({find_locked(device, id), std::move(filter)});
        has_routes_ = true;
    }

    void end_route(DeviceIndex device, MempoolId_t id)
    {
        const guard hold(lock_);
        private_pool *const pool = find_locked(device, id);
        const auto latest = std::find_if(routes_.begin(), routes_.end(),
                                         [pool](const route &each) { return each.pool == pool; });
        if (latest == routes_.end()) {
            return;
        }
        routes_.erase(latest);
        has_routes_ = !routes_.empty();
        if (pool->memory) {
            check(gpubuf_hooks_pool_end_capture(pool->memory));
        }
    }

    /* The pool of the latest route that takes this stream, or NULL. */
    held route_of(DeviceIndex device, cudaStream_t stream)
    {
        const guard hold(lock_);
        for (const route &each : routes_) {
            if (each.pool->device == device && each.filter(stream)) {
                return hold_locked(each.pool);
            }
        }
        return nullptr;
    }

    /* NULL unless it is in use and gpubuf serves it. */
    held find_ours(DeviceIndex device, MempoolId_t id)
    {
        const guard hold(lock_);
        private_pool *const pool = find_locked(device, id);
        return pool && pool->memory ? hold_locked(pool) : nullptr;
    }

    void add_block(private_pool *pool)
    {
        const guard hold(lock_);
        pool->live_blocks++;
    }

    /* Before gpubuf frees the block, as a released pool may be named only while it has one. */
    void remove_block(private_pool *pool)
    {
        const guard hold(lock_);
        pool->live_blocks--;
        forget_if_unused(pool);
    }

    /* The pools that were made with use_on_oom. */
    std::vector<MempoolId_t> serving_shortages(DeviceIndex device)
    {
        const guard hold(lock_);
        std::vector<MempoolId_t> found;
        for (const private_pool &pool : pools_) {
            if (pool.device == device && pool.serves_shortages && !pool.is_released) {
                found.push_back(pool.id);
            }
        }
        return found;
    }

    pool_memory_map memory_of(DeviceIndex device)
    {
        struct search {
            pool_memory_map found;
            MempoolId_t id;
        } all;
        const auto add = [](void *user, void *address, size_t bytes) {
            search &into = *static_cast<search *>(user);
            into.found[reinterpret_cast<uintptr_t>(address)] = {bytes, into.id};
        };
        const guard hold(lock_);
        for (const private_pool &pool : pools_) {
            if (pool.device == device && pool.memory) {
                all.id = pool.id;
                check(gpubuf_hooks_pool_each_slab(pool.memory, add, &all));
            }
        }
        return std::move(all.found);
    }

  private:
    using guard = std::lock_guard<std::mutex>;

    struct route {
        private_pool *pool;
        stream_filter filter;
    };

    private_pool *find_locked(DeviceIndex device, MempoolId_t id)
    {
        for (private_pool &pool : pools_) {
            if (pool.device == device && pool.id == id && !pool.is_released) {
                return &pool;
            }
        }
        return nullptr;
    }

    held hold_locked(private_pool *pool)
    {
        pool->holds++;
        return {pool, {this}};
    }

    void let_go(private_pool *pool)
    {
        const guard hold(lock_);
        pool->holds--;
        finish_release(pool);
    }

    /* A released pool gets no new hold, so this happens once. */
    void finish_release(const private_pool *pool)
    {
        if (pool->is_released && !pool->holds) {
            release_memory(*pool);
            forget_if_unused(pool);
        }
    }

    /* It is called from destructors, and fails only in a forked child. */
    static void release_memory(const private_pool &pool)
    {
        if (pool.memory) {
            (void)gpubuf_hooks_pool_release(pool.memory);
        }
    }

    void remove_routes_to(const private_pool *pool)
    {
        routes_.remove_if([pool](const route &each) { return each.pool == pool; });
        has_routes_ = !routes_.empty();
    }

    void forget_if_unused(const private_pool *pool)
    {
        if (pool->is_released && !pool->live_blocks && !pool->holds) {
            pools_.remove_if([pool](const private_pool &each) { return &each == pool; });
        }
    }

    std::atomic<bool> has_routes_{false};
    std::mutex lock_;               /* for the rest, and for the pools' fields */
    std::list<private_pool> pools_; /* a released one stays while it has blocks or holds */
    std::list<route> routes_;       /* the latest first */
};

} // namespace gpubuf_torch

#endif
