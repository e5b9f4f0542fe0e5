/* Lets a C test see the exception that PyTorch would. */
#include "tests/interop/catch.h"

#include <gpubuf/hooks.h>

#include <exception>
#include <string>

const char *thrown_by_torch_malloc(size_t bytes, int device, gpubuf_stream stream)
{
    static std::string text;
    try {
        gpubuf_torch_free(gpubuf_torch_malloc(bytes, device, stream), bytes, device, stream);
        text.clear();
    } catch (const std::exception &error) {
        text = error.what();
    }
    return text.c_str();
}
