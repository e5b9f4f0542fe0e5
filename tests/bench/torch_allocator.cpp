/* Replays allocations through c10, for torch_allocator.py, and prints the peak of reserved bytes.
   Usage: torch_allocator EVENTS FIRST_STREAM [GPUBUF_ALLOCATOR_LIBRARY]
   EVENTS has lines of a slot, a size (0 frees) and a stream. Stream 0 is the default one. */
#include <c10/cuda/CUDACachingAllocator.h>

#include <dlfcn.h>
#include <fstream>
#include <iostream>

/* libtorch_cuda calls this when it loads. It is left out, as it would take minutes in valgrind. */
namespace c10::cuda::_internal
{
C10_CUDA_API void setHasPrimaryContext(bool (*answer)(DeviceIndex));
}

namespace
{

struct event {
    size_t slot, bytes, stream;
};

/* The first pass takes memory from the driver, and the second may still move some. */
constexpr int WARMING_PASSES = 2;

class player
{
  public:
    player(const char *path, size_t first_stream)
    {
        std::ifstream file(path);
        for (event next{}; file >> next.slot >> next.bytes >> next.stream;) {
            next.stream += first_stream;
            while (streams_.size() <= next.stream) {
                streams_.push_back(c10::cuda::getStreamFromPool());
            }
            slots_.resize(std::max(slots_.size(), next.slot + 1));
            events_.push_back(next);
        }
    }

    void play()
    {
        c10::Allocator *const allocator = c10::GetAllocator(c10::kCUDA);
        size_t current = SIZE_MAX;
        for (const event &each : events_) {
            if (!each.bytes) {
                slots_[each.slot].clear();
                continue;
            }
            if (each.stream != current) {
                current = each.stream;
                c10::cuda::setCurrentCUDAStream(streams_[current]);
            }
            slots_[each.slot] = allocator->allocate(each.bytes);
        }
    }

  private:
    std::vector<event> events_;
    std::vector<c10::DataPtr> slots_;
    std::vector<c10::cuda::CUDAStream> streams_ = {c10::cuda::getDefaultCUDAStream()};
};

bool install(const char *path)
{
    void *const library = dlopen(path, RTLD_NOW);
    void *const function = library ? dlsym(library, "gpubuf_torch_install") : nullptr;
    return function && reinterpret_cast<int (*)()>(function)() == 0;
}

} // namespace

/* Callgrind counts inside this function alone. */
extern "C" C10_NOINLINE void counted_pass(player &events)
{
    events.play();
}

int main(int argc, char **argv)
try {
    if (argc < 3 || (argc > 3 && !install(argv[3]))) {
        std::cerr << "bad arguments, or the allocator cannot be installed\n";
        return 2;
    }
    c10::cuda::_internal::setHasPrimaryContext([](c10::DeviceIndex) { return true; });
    c10::cuda::CUDACachingAllocator::init(c10::cuda::device_count());
    c10::cuda::set_device(0);
    player events(argv[1], std::stoul(argv[2]));
    for (int pass = 0; pass < WARMING_PASSES; pass++) {
        events.play();
    }
    counted_pass(events);
    std::cout << c10::cuda::CUDACachingAllocator::getDeviceStats(0).reserved_bytes[0].peak << '\n';
    return 0;
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
}
