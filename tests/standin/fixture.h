/* What the driver's tests share: libcuda.so.1, whichever that is, with a context and two streams.
 */
#ifndef TESTS_STANDIN_FIXTURE_H
#define TESTS_STANDIN_FIXTURE_H

#include "tests/standin/standin.h"

#include <criterion/criterion.h>
#include <cudaTypedefs.h>

// clang-format off
#define DRIVER_FUNCTIONS(X) \
    X(CtxEnablePeerAccess, 4000) \
    X(CtxGetCurrent, 4000) \
    X(CtxGetDevice, 2000) \
    X(CtxGetId, 12000) \
    X(CtxPopCurrent, 4000) \
    X(CtxPushCurrent, 4000) \
    X(CtxSetCurrent, 4000) \
    X(CtxSynchronize, 2000) \
    X(DeviceCanAccessPeer, 4000) \
    X(DeviceGet, 2000) \
    X(DeviceGetAttribute, 2000) \
    X(DeviceGetCount, 2000) \
    X(DevicePrimaryCtxGetState, 7000) \
    X(DevicePrimaryCtxRelease, 11000) \
    X(DevicePrimaryCtxReset, 11000) \
    X(DevicePrimaryCtxRetain, 7000) \
    X(DriverGetVersion, 2020) \
    X(EventCreate, 2000) \
    X(EventDestroy, 4000) \
    X(EventElapsedTime, 2000) \
    X(EventQuery, 2000) \
    X(EventRecord, 2000) \
    X(EventSynchronize, 2000) \
    X(GetErrorName, 6000) \
    X(GraphDestroy, 10000) \
    X(GraphExecDestroy, 10000) \
    X(GraphInstantiateWithFlags, 11040) \
    X(GraphLaunch, 10000) \
    X(Init, 2000) \
    X(IpcGetMemHandle, 4010) \
    X(LaunchHostFunc, 10000) \
    X(MemAddressFree, 10020) \
    X(MemAddressReserve, 10020) \
    X(MemAdvise, 8000) \
    X(MemAlloc, 3020) \
    X(MemAllocAsync, 11020) \
    X(MemAllocManaged, 6000) \
    X(MemCreate, 10020) \
    X(MemFree, 3020) \
    X(MemFreeAsync, 11020) \
    X(MemFreeHost, 2000) \
    X(MemGetAccess, 10020) \
    X(MemGetAllocationGranularity, 10020) \
    X(MemGetAllocationPropertiesFromHandle, 10020) \
    X(MemGetInfo, 3020) \
    X(MemHostAlloc, 2020) \
    X(MemHostGetDevicePointer, 3020) \
    X(MemHostRegister, 6050) \
    X(MemHostUnregister, 4000) \
    X(MemMap, 10020) \
    X(MemPrefetchAsync, 8000) \
    X(MemRelease, 10020) \
    X(MemRetainAllocationHandle, 11000) \
    X(MemSetAccess, 10020) \
    X(MemUnmap, 10020) \
    X(Memcpy2DAsync, 3020) \
    X(Memcpy3DAsync, 3020) \
    X(Memcpy3DPeerAsync, 4000) \
    X(MemcpyAsync, 4000) \
    X(MemcpyDtoDAsync, 3020) \
    X(MemcpyDtoH, 3020) \
    X(MemcpyDtoHAsync, 3020) \
    X(MemcpyHtoD, 3020) \
    X(MemcpyHtoDAsync, 3020) \
    X(MemcpyPeerAsync, 4000) \
    X(MemsetD2D16Async, 3020) \
    X(MemsetD32Async, 3020) \
    X(MemsetD8Async, 3020) \
    X(PointerGetAttribute, 4000) \
    X(PointerGetAttributes, 7000) \
    X(StreamBeginCapture, 10010) \
    X(StreamCreate, 2000) \
    X(StreamDestroy, 4000) \
    X(StreamEndCapture, 10000) \
    X(StreamGetCtx, 9020) \
    X(StreamGetId, 12000) \
    X(StreamIsCapturing, 10000) \
    X(StreamQuery, 2000) \
    X(StreamSynchronize, 2000) \
    X(StreamWaitEvent, 3020) \
    X(StreamWaitValue32, 11070) \
    X(ThreadExchangeStreamCaptureMode, 10010)
// clang-format on

extern struct driver_functions {
    PFN_cuGetProcAddress_v12000 GetProcAddress;
#define DECLARE(name, version) PFN_cu##name##_v##version name;
    DRIVER_FUNCTIONS(DECLARE)
#undef DECLARE
} cu;

extern const standin_controls *standin; /* NULL on a real driver */
extern CUcontext context;
extern CUstream s, s2; /* non-blocking */

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)
#define GRANULE (2 * MIB)
/* The same number of seconds as in every other test program. */
#define TEST_TIMEOUT 120
#define SUITE(name, setup) TestSuite(name, .init = (setup), .timeout = TEST_TIMEOUT)

/* Setups. Each skips the test where it cannot run. */
void load_driver(void);
void open_device(void);
void open_standin(void);
/* Starts the stand-in afresh, counting violations, and opens its first device. */
void reopen_standin(standin_settings settings);

void expect_result(CUresult got, CUresult wanted, const char *call, const char *file, int line);
#define ANSWERS(call, error) expect_result(call, CUDA_ERROR_##error, #call, __FILE__, __LINE__)
#define OK(call) expect_result(call, CUDA_SUCCESS, #call, __FILE__, __LINE__)

/* NULL if the driver lacks the function at that version. */
void (*driver_function(const char *name, int version))(void);
#define FUNCTION(name, version) ((PFN_##name##_v##version)driver_function(#name, version))

bool has_attribute(CUdevice_attribute attribute);
/* Skips the test if the device lacks it. */
void require_attribute(CUdevice_attribute attribute, const char *name);
#define NEEDS(attribute) require_attribute(CU_DEVICE_ATTRIBUTE_##attribute, #attribute)

CUdeviceptr device_memory(size_t bytes);
void *locked_memory(size_t bytes);
CUdeviceptr managed_memory(size_t bytes);
CUstream new_stream(unsigned flags);
CUevent new_event(void);
CUevent recorded_on(CUstream stream);
/* Reads the word, after waiting for the whole context. */
uint32_t word_at(CUdeviceptr address);
void *pointer_to(CUdeviceptr address);

CUmemAllocationProp memory_on(CUdevice device);
CUmemGenericAllocationHandle new_handle(size_t bytes);
CUdeviceptr reserve(size_t bytes);
CUresult allow_access(CUdeviceptr address, size_t bytes, CUdevice device);
/* Maps new memory of device 0 there and allows access; the mapping alone keeps it alive. */
void map_new(CUdeviceptr address, size_t bytes);

/* Holds up the stream until resume_stream, in a way that works on real hardware too. */
void stall_stream(CUstream stream);
void resume_stream(void);
/* Runs the function on a new thread and returns its result. */
CUresult on_new_thread(CUresult (*function)(void));
/* The function, run in a child, must print `cause` and abort. Criterion's own .signal would fail
   a test that is skipped. */
void expect_abort(void (*function)(void), const char *cause);

/* Ends the capture on `s` and returns its graph, ready to launch. */
CUgraphExec finish_graph(void);

#endif
