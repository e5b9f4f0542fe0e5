/* The callbacks of PyTorch's CUDAPluggableAllocator. */
#include <gpubuf/hooks.h>
#include <gpubuf/runtime.h>

#include <stdexcept>
#include <string>

[[noreturn, gnu::cold, gnu::noinline]] static void throw_last_error(gpubuf_status status)
{
    /* Training loops that shrink their batch look for PyTorch's own first words. */
    const std::string kind = status == GPUBUF_ERROR_OUT_OF_MEMORY ? "CUDA out of memory. " : "";
    throw std::runtime_error(kind + "gpubuf: " + gpubuf_last_error());
}

void *gpubuf_torch_malloc(size_t bytes, int device, gpubuf_stream stream)
{
    void *pointer = nullptr;
    if (const gpubuf_status status = gpubuf_hooks_malloc(bytes, device, stream, &pointer)) {
        throw_last_error(status);
    }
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
