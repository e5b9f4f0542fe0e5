/* The entry points for PyTorch and CuPy, and the one allocator behind them. */
#include "common/try.h"
#include "interop/common/error.h"
#include "interop/common/python.h"
#include "interop/hooks/allocator.hpp"
#include "plugins/backend/opencl/detect.h"

#include <gpubuf/hooks.h>

#include <atomic>
#include <pthread.h>
#include <stdexcept>
#include <string>

/* Never destroyed, since frameworks free their last tensors while the process exits. */
static std::atomic<stream_allocator *> shared_allocator;
static std::atomic<bool> forked;

static gpubuf_status refuse_for_want_of_memory()
{
    return fail(GPUBUF_ERROR_SYSTEM, "no host memory for the hooks' own records");
}

/* gpubuf calls it when any runtime of the process is trimmed, or is short of memory. */
static void reclaim(void * /*user*/, int device) noexcept
{
    stream_allocator *const allocator = shared_allocator;
    if (allocator && !forked) {
        allocator->reclaim(device);
    }
}

static gpubuf_status create_allocator(gpubuf_runtime *runtime)
{
    if (runtime_uses_opencl(runtime)) {
        return fail(GPUBUF_ERROR_UNSUPPORTED,
                    "PyTorch and CuPy need CUDA memory, and gpubuf is configured with the opencl "
                    "strategy; choose pinned or unified instead");
    }
    /* A child may find our locks taken for good, so it must not get as far as them. */
    if (pthread_atfork(nullptr, nullptr, [] { forked = true; }) != 0) {
        return refuse_for_want_of_memory();
    }
    TRY(gpubuf_add_reclaimer(runtime, reclaim, nullptr));
    gpubuf_context *host = nullptr;
    TRY(gpubuf_context_host(runtime, &host));
    shared_allocator = new (std::nothrow) stream_allocator(runtime, host);
    if (!shared_allocator) {
        (void)gpubuf_context_release(host);
        return refuse_for_want_of_memory();
    }
    return GPUBUF_OK;
}

static gpubuf_status open_once()
{
    static std::mutex opening;
    const std::lock_guard<std::mutex> hold(opening);
    if (shared_allocator) {
        return GPUBUF_OK;
    }
    const char *const overrides[] = {"gpubuf.fallback=none", nullptr};
    gpubuf_runtime *runtime = nullptr;
    TRY(gpubuf_open(nullptr, overrides, &runtime));
    const gpubuf_status status = create_allocator(runtime);
    if (status != GPUBUF_OK) {
        (void)gpubuf_close(runtime);
    }
    return status;
}

template <typename Work> static gpubuf_status with_allocator(Work work) noexcept
try {
    if (forked) {
        return fail(GPUBUF_ERROR_FORKED, "the GPU belongs to the parent of this process; "
                                         "start workers with spawn instead of fork");
    }
    const gpubuf_status status = shared_allocator ? GPUBUF_OK : open_once();
    return status == GPUBUF_OK ? work(*shared_allocator) : status;
} catch (const std::bad_alloc &) {
    return refuse_for_want_of_memory();
}

static gpubuf_status refuse_null_output()
{
    return fail(GPUBUF_ERROR_INVALID, "the place for the result is NULL");
}

gpubuf_status gpubuf_hooks_runtime(gpubuf_runtime **out)
{
    if (!out) {
        return refuse_null_output();
    }
    return with_allocator([out](stream_allocator &allocator) {
        *out = allocator.runtime();
        return GPUBUF_OK;
    });
}

gpubuf_status gpubuf_hooks_malloc(size_t bytes, int device, gpubuf_stream stream, void **out)
{
    if (!out) {
        return refuse_null_output();
    }
    if (device < 0) {
        return fail(GPUBUF_ERROR_INVALID, "there is no device %d", device);
    }
    if (bytes == 0) {
        *out = nullptr;
        return GPUBUF_OK;
    }
    return with_allocator([=](stream_allocator &allocator) {
        return allocator.allocate(bytes, device, stream, out);
    });
}

gpubuf_status gpubuf_hooks_free(void *pointer)
{
    if (!pointer) {
        return GPUBUF_OK;
    }
    return with_allocator([=](stream_allocator &allocator) { return allocator.free(pointer); });
}

void *gpubuf_torch_malloc(size_t bytes, int device, gpubuf_stream stream)
{
    void *pointer = nullptr;
    if (const gpubuf_status status = gpubuf_hooks_malloc(bytes, device, stream, &pointer)) {
        /* Training loops that shrink their batch look for PyTorch's own first words. */
        const std::string kind = status == GPUBUF_ERROR_OUT_OF_MEMORY ? "CUDA out of memory. " : "";
        throw std::runtime_error(kind + "gpubuf: " + gpubuf_last_error());
    }
    return pointer;
}

void gpubuf_torch_free(void *pointer, size_t /*bytes*/, int /*device*/, gpubuf_stream /*stream*/)
{
    (void)gpubuf_hooks_free(pointer);
}

void gpubuf_torch_record_stream(void *pointer, gpubuf_stream stream)
{
    (void)with_allocator([=](stream_allocator &allocator) {
        allocator.record_stream(pointer, stream);
        return GPUBUF_OK;
    });
}

void gpubuf_torch_empty_cache()
{
    if (shared_allocator) {
        (void)with_allocator(
            [](const stream_allocator &allocator) { return gpubuf_trim(allocator.runtime()); });
    }
}

void *gpubuf_cupy_malloc(void *stream, size_t bytes, int device)
{
    void *pointer = nullptr;
    if (const gpubuf_status status =
            gpubuf_hooks_malloc(bytes, device, static_cast<gpubuf_stream>(stream), &pointer)) {
        python_raise_last_error(status);
    }
    return pointer;
}

void gpubuf_cupy_free(void * /*stream*/, void *pointer, int /*device*/)
{
    (void)gpubuf_hooks_free(pointer);
}
