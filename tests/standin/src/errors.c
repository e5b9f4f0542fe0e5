/* Names and descriptions of the errors that the stand-in can give. */
#include "tests/standin/src/driver.h"

#define ERROR(name, text)                                                                          \
    {                                                                                              \
        CUDA_ERROR_##name, "CUDA_ERROR_" #name, text                                               \
    }

static const struct error {
    CUresult code;
    const char *name, *text;
} errors[] = {
    {CUDA_SUCCESS, "CUDA_SUCCESS", "no error"},
    ERROR(INVALID_VALUE, "invalid argument"),
    ERROR(OUT_OF_MEMORY, "out of memory"),
    ERROR(NOT_INITIALIZED, "the driver is not initialized"),
    ERROR(NO_DEVICE, "there is no device"),
    ERROR(INVALID_DEVICE, "invalid device"),
    ERROR(INVALID_CONTEXT, "invalid context"),
    ERROR(PEER_ACCESS_UNSUPPORTED, "the devices are not peers"),
    ERROR(INVALID_HANDLE, "invalid handle"),
    ERROR(ILLEGAL_STATE, "not possible in this state"),
    ERROR(NOT_READY, "the work has not finished"),
    ERROR(ILLEGAL_ADDRESS, "a kernel used a bad address"),
    ERROR(PEER_ACCESS_ALREADY_ENABLED, "peer access is already enabled"),
    ERROR(CONTEXT_IS_DESTROYED, "the context is destroyed"),
    ERROR(HOST_MEMORY_ALREADY_REGISTERED, "the memory is already registered"),
    ERROR(HOST_MEMORY_NOT_REGISTERED, "the memory is not registered"),
    ERROR(LAUNCH_FAILED, "a kernel failed"),
    ERROR(NOT_PERMITTED, "not permitted"),
    ERROR(NOT_SUPPORTED, "not supported"),
    ERROR(STREAM_CAPTURE_UNSUPPORTED, "not permitted during a capture"),
    ERROR(STREAM_CAPTURE_INVALIDATED, "an earlier error ended the capture"),
    ERROR(STREAM_CAPTURE_MERGE, "it would merge two captures"),
    ERROR(STREAM_CAPTURE_UNMATCHED, "the capture did not begin on this stream"),
    ERROR(STREAM_CAPTURE_UNJOINED, "a stream did not rejoin the capture"),
    ERROR(STREAM_CAPTURE_ISOLATION, "a capture may not wait for work outside it"),
    ERROR(STREAM_CAPTURE_IMPLICIT, "the legacy stream would depend on a capture"),
    ERROR(CAPTURED_EVENT, "the event was last recorded in a capture"),
    ERROR(STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture"),
    ERROR(UNKNOWN, "unknown error"),
};

static CUresult describe(CUresult code, bool by_name, const char **out)
{
    REQUIRE(out, INVALID_VALUE);
    *out = NULL;
    for (size_t i = 0; i < sizeof errors / sizeof *errors; i++)
        if (errors[i].code == code)
            *out = by_name ? errors[i].name : errors[i].text;
    return *out ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorName(CUresult code, const char **out)
{
    ENTER(NEVER_FAILS);
    return describe(code, true, out);
}

CUresult cuGetErrorString(CUresult code, const char **out)
{
    ENTER(NEVER_FAILS);
    return describe(code, false, out);
}
