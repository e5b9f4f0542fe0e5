/*
 * gpubuf_malloc() for streams that a framework owns, and may destroy at any time.
 *
 * Such a stream is known to be alive only while the framework passes it in, which a free does not
 * prove. So a free just parks the block. The stream's next allocation frees it properly, or a wait
 * for the whole device does when memory is short. The legacy stream never dies, and skips all this.
 */
#ifndef INTEROP_HOOKS_ALLOCATOR_HPP
#define INTEROP_HOOKS_ALLOCATOR_HPP

#include <gpubuf/gpubuf.h>

#include <list>
#include <map>
#include <mutex>
#include <tuple>
#include <unordered_map>
#include <vector>

/* Its calls throw only std::bad_alloc, and then change nothing. */
class stream_allocator
{
  public:
    explicit stream_allocator(gpubuf_runtime *runtime) : runtime_(runtime)
    {
    }

    gpubuf_runtime *runtime() const
    {
        return runtime_;
    }

    gpubuf_status allocate(size_t bytes, int device, gpubuf_stream stream, void **out);
    gpubuf_status free(void *pointer);
    void record_stream(void *pointer, gpubuf_stream stream);
    gpubuf_status empty_cache();

  private:
    struct lane;

    struct block {
        void *pointer = nullptr;
        lane *owner = nullptr;
        std::vector<gpubuf_context *> users; /* Of its other streams. */
        bool has_mortal_user = false;
        bool needs_device_wait = false; /* It is used on a stream that we cannot name. */
    };
    /* A block is a list node for life, so that freeing it allocates nothing. */
    using blocks = std::list<block>;

    /* One stream handle. Lanes and their contexts last for good, and serve reused handles. */
    struct lane {
        int device = 0;
        gpubuf_stream stream = nullptr;
        std::mutex lock; /* For the rest, and for calls on the context. */
        gpubuf_context *context = nullptr;
        uint64_t stream_id = 0;
        blocks parked;    /* Freed, awaiting proof that the stream is alive. */
        blocks unordered; /* Freed, awaiting a wait for the device. */
    };

    gpubuf_status enter(int device, gpubuf_stream stream, lane *&entered,
                        std::unique_lock<std::mutex> &hold);
    gpubuf_status try_allocate(size_t bytes, int device, gpubuf_stream stream, block &made);
    bool add_user(block &b, gpubuf_stream stream) noexcept;
    gpubuf_status reclaim(int device);
    static void free_all(gpubuf_context *context, blocks &freed);

    gpubuf_runtime *const runtime_;
    std::mutex lock_; /* For the two tables and live blocks; nothing is locked under it. */
    /* By device and handle, and for the per-thread handle, by stream id too. */
    std::map<std::tuple<int, gpubuf_stream, uint64_t>, lane> lanes_;
    std::unordered_map<void *, blocks> live_;
};

#endif
