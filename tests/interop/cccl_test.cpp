/* gpubuf.hpp with the toolkit's own Thrust and cuda::mr. Thrust's "device" is the CPU here. */
#define THRUST_DEVICE_SYSTEM THRUST_DEVICE_SYSTEM_CPP
#define LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE
#include "tests/interop/cxx_case.hpp"

#include <thread>
#include <thrust/device_vector.h>

#ifndef __clang_analyzer__ /* it finds a null reference inside Thrust */
TEST(thrust, a_device_vector_lives_in_the_pool)
{
    using allocator = gpubuf::allocator<int, thrust::device_ptr<int>>;
    gpubuf::runtime runtime =
        gpubuf::runtime::open({"pool.upstream=host", "device_limit=4MiB", "flow=check"});
    {
        const gpubuf::context device(runtime);
        thrust::device_vector<int, allocator> keys(1000, 3, device);
        keys.resize(5000, 4);
        const thrust::device_vector<int, allocator> copy = keys;
        cr_assert(copy[999] == 3 && copy[4999] == 4);
        thrown_by<std::bad_alloc>([&] { keys.resize(2000000); }, "device_limit");
        cr_assert_eq(keys.size(), 5000);
    }
    runtime.close();
}
#endif

#ifdef GPUBUF_HAS_CUDA_MR
#include <cuda/memory_resource>

/* As RMM does, these go through CCCL's type-erased reference. */
#if defined(CCCL_VERSION) && CCCL_VERSION >= 3001000
using resource_ref = cuda::mr::resource_ref<cuda::mr::device_accessible>;
#define ALLOCATE(ref, stream, bytes) (ref).allocate(stream, bytes, 256)
#define DEALLOCATE(ref, stream, block, bytes) (ref).deallocate(stream, block, bytes, 256)
#else
using resource_ref = cuda::mr::async_resource_ref<cuda::mr::device_accessible>;
#define ALLOCATE(ref, stream, bytes) (ref).allocate_async(bytes, 256, stream)
#define DEALLOCATE(ref, stream, block, bytes) (ref).deallocate_async(block, bytes, 256, stream)
#endif

static_assert(!cuda::has_property<gpubuf::device_resource, cuda::mr::host_accessible>);

static const size_t BLOCK = 6 << 20; /* two do not fit under the limit */

static gpubuf::context start()
{
    gpu_or_skip();
    setenv("GPUBUF_DEVICE_LIMIT", "8MiB", 1);
    gpubuf::context made(gpubuf::device_resource::runtime());
    made.make_current();
    return made;
}

TEST(cuda_mr, a_block_is_reused_behind_the_stream_that_freed_it)
{
    const gpubuf::context reader = start();
    const gpubuf::context owner(reader.runtime());
    gpubuf::device_resource resource;
    resource_ref ref = resource;

    void *const first = ALLOCATE(ref, owner.stream(), BLOCK);
    thrown_by<std::bad_alloc>([&] { (void)ALLOCATE(ref, owner.stream(), BLOCK); }, "device_limit");
    delay(reader.get());
    kernel_fill(reader.get(), first, 1, 100);
    DEALLOCATE(ref, reader.stream(), first, BLOCK);

    void *const second = ALLOCATE(ref, owner.stream(), BLOCK);
    kernel_fill(owner.get(), second, 2, 100);
    reader.synchronize();
    require_block_holds(owner.get(), second, 2, 100);
    DEALLOCATE(ref, owner.stream(), second, BLOCK);
}

TEST(cuda_mr, a_synchronous_block_may_be_used_on_any_stream)
{
    const gpubuf::context user = start();
    const gpubuf::context earlier(user.runtime());
    const gpubuf::device_resource resource;
    void *const first = resource.allocate(cuda::stream_ref(earlier.stream()), BLOCK);
    delay(earlier.get());
    kernel_fill(earlier.get(), first, 1, 100);
    resource.deallocate(cuda::stream_ref(earlier.stream()), first, BLOCK);

    void *const second = resource.allocate_sync(BLOCK);
    kernel_fill(user.get(), second, 2, 100);
    earlier.synchronize();
    require_block_holds(user.get(), second, 2, 100);
    resource.deallocate_sync(second, BLOCK);

    cr_assert_null(resource.allocate(0));
    thrown_by<std::bad_alloc>([&] { (void)resource.allocate(1, 1024); }, "up to 512");
    cr_assert(resource == gpubuf::device_resource(0) && resource != gpubuf::device_resource(1));
}

TEST(cuda_mr, threads_share_a_resource)
{
    const gpubuf::context first = start();
    gpubuf::device_resource resource;
    const auto work = [&](uint32_t value) {
        const gpubuf::context own(first.runtime());
        resource_ref ref = resource;
        for (int round = 0; round < 50; round++) {
            void *const block = ALLOCATE(ref, own.stream(), 400);
            kernel_fill(own.get(), block, value, 100);
            require_block_holds(own.get(), block, value, 100);
            DEALLOCATE(ref, own.stream(), block, 400);
        }
    };
    std::thread other(work, 1);
    work(2);
    other.join();
}
#endif
