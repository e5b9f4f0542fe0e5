/*
 * The allocator behind the hooks: gpubuf_malloc() for streams that a framework owns.
 *
 * The framework may destroy a stream at any time, and passing a dead handle to the driver can
 * crash. A stream is known to be alive only during a call that allocates on it or records it, and
 * a free is no such call. So a freed block is often *held back*: it goes to the pool only when the
 * work on it can be waited for.
 *
 *   live ──free──┬─ its streams are sure to be alive ──────────────────────────────> the pool
 *                ├─> awaiting its stream ── the stream's next allocation ──────────> the pool
 *                │         │ (another stream gets the handle, or memory is short)
 *                │         v
 *                └─> awaiting the device ── a wait for all the device's streams ───> the pool
 *
 * A block's *owner* is the stream that allocated it, and its *users* are the other streams given
 * to record_stream(). The legacy stream is always alive, and so is the calling thread's own. The
 * caller promises that a user, and then the owner too, lasts until the free.
 *
 * The order of locks is `reclaiming_`, then `lock_`. Neither is held while waiting for the device,
 * and `lock_` is held across no call into gpubuf or the driver.
 */
#ifndef INTEROP_HOOKS_ALLOCATOR_HPP
#define INTEROP_HOOKS_ALLOCATOR_HPP

#include <gpubuf/gpubuf.h>

#include <list>
#include <map>
#include <mutex>
#include <unordered_map>
#include <utility>
#include <vector>

/* Its calls throw only std::bad_alloc, and then lose no block. */
class stream_allocator
{
  public:
    /* `host` is a host context of the runtime, for this object's use alone. */
    stream_allocator(gpubuf_runtime *runtime, gpubuf_context *host) : runtime_(runtime), host_(host)
    {
    }

    gpubuf_runtime *runtime() const
    {
        return runtime_;
    }

    gpubuf_status allocate(size_t bytes, int device, gpubuf_stream handle, void **out);
    gpubuf_status free(void *pointer);
    void record_stream(void *pointer, gpubuf_stream handle);

    /* Waits for the device and frees what is held back on it. No driver call if there is none. */
    void reclaim(int device) noexcept;

  private:
    struct stream_state;
    struct device_state;
    using guard = std::unique_lock<std::mutex>;

    /* One particular stream: CUDA may give its handle, and so its state, to a later one. */
    struct stream_ref {
        stream_state *state = nullptr;
        uint64_t id = 0;

        bool was_replaced() const;
    };

    struct block {
        void *pointer = nullptr;
        size_t bytes = 0;
        stream_ref owner;
        std::vector<stream_ref> users;
        std::vector<gpubuf_context *> user_contexts; /* One for each of `users`. */
        bool has_unknown_user = false; /* Only a wait for the device covers all of its work. */
        uint64_t held_back_at = 0;     /* A value of `hold_back_count_`. */
    };
    /* A block is a list node all its life, so that holding it back cannot fail. */
    using block_list = std::list<block>;

    /* A context serves one thread at a time. A thread that finds all of a stream's contexts in
       use makes another, since the first thread may be waiting for the GPU. */
    struct context_slot {
        gpubuf_context *context = nullptr;
        bool in_use = false;
    };

    struct stream_state {
        device_state *device = nullptr;
        gpubuf_stream handle = nullptr; /* NULL for the legacy stream. */
        uint64_t id = 0;                /* Of the latest stream seen with this handle. */
        uint64_t thread = 0;            /* For the per-thread handle: whose stream that is. */
        std::list<context_slot> contexts;
        block_list awaiting_stream;
    };

    struct device_state {
        int number = 0;
        /* By handle and, for the per-thread handle, by an address of the thread's. Both are reused,
           so this stays small though none is ever removed. */
        std::map<std::pair<gpubuf_stream, const void *>, stream_state> streams;
        block_list awaiting_device;
        size_t awaiting_device_bytes = 0;
    };

    /* Those that take a guard need it locked. Some drop it for a while, and say so. */
    stream_state &find_stream_dropping_lock(guard &lock, int device, gpubuf_stream handle,
                                            uint64_t id);
    gpubuf_status take_context_dropping_lock(guard &lock, stream_state &stream,
                                             context_slot *&out) noexcept;
    gpubuf_status allocate_block_dropping_lock(guard &lock, stream_state &stream, block &made);
    bool add_user(block &used, int device, gpubuf_stream handle) noexcept;
    void await_stream(const guard &lock, block_list &freed) noexcept;
    void await_device(const guard &lock, block_list &freed) noexcept;
    block_list take_held_back(const guard &lock, device_state &device, uint64_t until) noexcept;
    static void give_to_pool(gpubuf_context *context, block_list &freed) noexcept;

    gpubuf_runtime *const runtime_;

    std::mutex reclaiming_; /* For `host_`. */
    gpubuf_context *const host_;

    std::mutex lock_; /* For the rest, and for all that they hold. */
    std::map<int, device_state> devices_;
    std::unordered_map<void *, block_list> live_; /* Each list has one block. */
    uint64_t hold_back_count_ = 0;
};

#endif
