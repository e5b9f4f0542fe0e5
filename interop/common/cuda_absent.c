/* cuda.h in a build without the CUDA Toolkit, whose own strategies find no CUDA device either. */
#include "interop/common/cuda.h"

#include "interop/common/error.h"

static gpubuf_status refuse(void)
{
    return fail(GPUBUF_ERROR_NO_DEVICE,
                "gpubuf was built without CUDA; install the CUDA Toolkit and build it again");
}

gpubuf_status cuda_wait_for_device(int device)
{
    (void)device;
    return refuse();
}

// NOLINTNEXTLINE(readability-non-const-parameter): as in cuda.h
gpubuf_status cuda_identify_stream(int device, gpubuf_stream stream, uint64_t *id)
{
    (void)device, (void)stream, (void)id;
    return refuse();
}

gpubuf_status cuda_find_capture(int device, gpubuf_stream stream, cuda_capture *out)
{
    (void)device, (void)stream, (void)out;
    return refuse();
}

gpubuf_status cuda_call_at_end_of_graph(const cuda_capture *capture, void (*ended)(void *),
                                        void *argument)
{
    (void)capture;
    ended(argument);
    return refuse();
}
