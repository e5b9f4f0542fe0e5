/* The callbacks of PyTorch's CUDAPluggableAllocator, for when interop/torch cannot be compiled. */
#include <gpubuf/hooks.h>
#include <gpubuf/inspect.h>

#include <atomic>
#include <cstring>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>

namespace
{

/* c10's MempoolId_t, and the test that PyTorch gives for the streams of one capture. */
using pool_id = std::pair<unsigned long long, unsigned long long>;
using stream_filter = std::function<bool(gpubuf_stream)>;
using guard = std::lock_guard<std::mutex>;

[[noreturn, gnu::cold, gnu::noinline]] void throw_last_error(gpubuf_status status)
{
    /* Training loops that shrink their batch look for PyTorch's own first words. */
    const std::string kind = status == GPUBUF_ERROR_OUT_OF_MEMORY ? "CUDA out of memory. " : "";
    throw std::runtime_error(kind + "gpubuf: " + gpubuf_last_error());
}

void check(gpubuf_status status)
{
    if (status != GPUBUF_OK) {
        throw_last_error(status);
    }
}

/* The private pools of graphs. Each capture counts as one user, until its graph is destroyed. */
class graph_pools
{
  public:
    void begin_capture(int device, pool_id id, stream_filter filter)
    {
        const guard hold(lock_);
        shared_pool &pool = pools_[{device, id}];
        if (!pool.memory) {
            check(gpubuf_hooks_pool_create(device, &pool.memory));
        }
        captures_.push_front({device, pool.memory, std::move(filter)});
        pool.users++;
    }

    void end_capture(int device, pool_id id)
    {
        const guard hold(lock_);
        const auto found = pools_.find({device, id});
        if (found != pools_.end()) {
            forget_captures(found->second.memory);
            check(gpubuf_hooks_pool_end_capture(found->second.memory));
        }
    }

    void release(int device, pool_id id)
    {
        const guard hold(lock_);
        const auto found = pools_.find({device, id});
        if (found != pools_.end() && --found->second.users == 0) {
            forget_captures(found->second.memory); /* one that failed may not have ended */
            (void)gpubuf_hooks_pool_release(found->second.memory);
            pools_.erase(found);
        }
    }

    gpubuf_hooks_pool *pool_for(int device, gpubuf_stream stream)
    {
        const guard hold(lock_);
        for (const capture &each : captures_) {
            if (each.device == device && each.filter(stream)) {
                return each.memory;
            }
        }
        return nullptr;
    }

  private:
    struct shared_pool {
        gpubuf_hooks_pool *memory = nullptr;
        size_t users = 0;
    };

    struct capture {
        int device;
        gpubuf_hooks_pool *memory;
        stream_filter filter;
    };

    void forget_captures(const gpubuf_hooks_pool *memory)
    {
        captures_.remove_if([memory](const capture &each) { return each.memory == memory; });
    }

    std::mutex lock_;
    std::map<std::pair<int, pool_id>, shared_pool> pools_;
    std::list<capture> captures_; /* the latest first */
};

/* Never destroyed, since PyTorch destroys its last graphs while the process exits. */
graph_pools &graphs()
{
    static graph_pools *const made = new graph_pools;
    return *made;
}

/* Until then, an allocation need not look for a pool. */
std::atomic<bool> has_captured;

void begin_allocate_to_pool(int device, pool_id id, stream_filter filter)
{
    has_captured = true;
    graphs().begin_capture(device, id, std::move(filter));
}

void end_allocate_to_pool(int device, pool_id id)
{
    graphs().end_capture(device, id);
}

void release_pool(int device, pool_id id)
{
    graphs().release(device, id);
}

/* A block's tag is its size. */
void *allocate(size_t bytes, int device, gpubuf_stream stream)
{
    gpubuf_hooks_request request = {};
    request.bytes = bytes;
    request.stream = stream;
    request.device = device;
    request.pool = has_captured ? graphs().pool_for(device, stream) : nullptr;
    request.tag = reinterpret_cast<void *>(bytes);
    void *pointer = nullptr;
    check(gpubuf_hooks_allocate(&request, &pointer));
    return pointer;
}

void *base_allocation(void *pointer, size_t *bytes)
{
    void *tag = nullptr;
    check(gpubuf_hooks_find(pointer, &tag));
    if (bytes) {
        *bytes = reinterpret_cast<size_t>(tag);
    }
    return pointer;
}

/* PyTorch does not say here whether the stream is its own, so any may be destroyed. */
void record_stream(void *pointer, gpubuf_stream stream)
{
    (void)gpubuf_hooks_record_stream(pointer, GPUBUF_DEFAULT_DEVICE, stream, 0);
}

gpubuf_runtime *open_runtime()
{
    gpubuf_runtime *runtime = nullptr;
    check(gpubuf_hooks_runtime(&runtime));
    return runtime;
}

void initialize(int /*device_count*/)
{
    (void)open_runtime();
}

void set_memory_fraction(double fraction, int device)
{
    if (!(fraction >= 0 && fraction <= 1)) {
        throw std::invalid_argument("gpubuf: a memory fraction is from 0 to 1");
    }
    gpubuf_runtime *const runtime = open_runtime();
    check(gpubuf_cap_device_memory(runtime, device, SIZE_MAX)); /* which checks the device */
    if (fraction < 1) {
        const gpubuf_runtime_info *info = nullptr;
        gpubuf_place_info place = {};
        place.size = sizeof place;
        check(gpubuf_describe(runtime, &info));
        check(GPUBUF_STRATEGY_CALL(info->services->strategy, describe_place, device, &place));
        const double bytes = fraction * static_cast<double>(place.total_bytes);
        check(gpubuf_cap_device_memory(runtime, device, static_cast<size_t>(bytes)));
    }
}

template <typename Function> void *address_of(Function *function)
{
    return reinterpret_cast<void *>(function);
}

} // namespace

void *gpubuf_torch_malloc(size_t bytes, int device, gpubuf_stream stream)
{
    void *pointer = nullptr;
    check(gpubuf_hooks_malloc(bytes, device, stream, &pointer));
    return pointer;
}

void gpubuf_torch_free(void *pointer, size_t /*bytes*/, int /*device*/, gpubuf_stream /*stream*/)
{
    (void)gpubuf_hooks_free(pointer);
}

void gpubuf_torch_record_stream(void *pointer, gpubuf_stream stream)
{
    (void)gpubuf_hooks_record_stream(pointer, GPUBUF_DEFAULT_DEVICE, stream,
                                     GPUBUF_HOOKS_STREAMS_OUTLIVE_BLOCK);
}

void gpubuf_torch_empty_cache()
{
    (void)gpubuf_hooks_empty_cache();
}

void *gpubuf_torch_callback(const char *name)
{
    const std::pair<const char *, void *> callbacks[] = {
        {"alloc_fn", address_of(allocate)},
        {"free_fn", address_of(gpubuf_torch_free)},
        {"init_fn", address_of(initialize)},
        {"reset_fn", address_of(gpubuf_torch_empty_cache)},
        {"memory_fraction_fn", address_of(set_memory_fraction)},
        {"base_alloc_fn", address_of(base_allocation)},
        {"record_stream_fn", address_of(record_stream)},
        {"begin_allocate_to_pool", address_of(begin_allocate_to_pool)},
        {"end_allocate_to_pool_fn", address_of(end_allocate_to_pool)},
        {"release_pool", address_of(release_pool)},
    };
    for (const auto &[known, address] : callbacks) {
        if (name && std::strcmp(name, known) == 0) {
            return address;
        }
    }
    return nullptr;
}
