// A C++ program that uses the core, and each interop library that is installed.
#include "must.h"

#include <gpubuf/inspect.h>
#ifdef WITH_DLPACK
#include <gpubuf/dlpack.h>
#endif
#ifdef WITH_HOOKS
#include <gpubuf/hooks.h>
#endif

#include <vector>

int main()
{
    std::vector<float> values(64);
    const float seven = 7;
    gpubuf_runtime *runtime;
    gpubuf_context *host;
    gpubuf_buffer *buffer;
    must(gpubuf_open(nullptr, nullptr, &runtime));
    must(gpubuf_context_host(runtime, &host));
    must(gpubuf_buffer_wrap_host(runtime, values.data(), values.size(), sizeof(float), &buffer));
    must(gpubuf_buffer_fill(buffer, host, &seven));
    must(gpubuf_buffer_release(buffer));
    bool right = values == std::vector<float>(64, seven);

#ifdef WITH_DLPACK
    DLDevice device{};
    must(gpubuf_dlpack_device(host, &device));
    right = right && device.device_type == kDLCPU;
#endif
#ifdef WITH_HOOKS
    must(gpubuf_hooks_free(nullptr));
#endif

    must(gpubuf_context_release(host));
    must(gpubuf_close(runtime));
    puts(right ? "C++ is right" : "C++ is wrong");
    return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
