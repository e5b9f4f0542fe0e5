/* The table of functions, which answers cuGetProcAddress and keeps the call counts. */
#include "tests/standin/src/driver.h"

#include <cudaTypedefs.h>
#include <string.h>

/* Compiles only if the function has the type that the toolkit gives to that version. */
// NOLINTNEXTLINE(bugprone-macro-parentheses): a type cannot be parenthesised
#define CHECKED(type, function) _Generic(&(function), type : (void (*)(void))(function))
#define ROW(name, version)                                                                         \
    {                                                                                              \
#name, version, CHECKED(PFN_##name##_v##version, name), 0, 0                               \
    }
#define ROW_V2(name, version)                                                                      \
    {                                                                                              \
#name, version, CHECKED(PFN_##name##_v##version, name##_v2), 0, 0                          \
    }

/* A function's versions are in rising order. */
// clang-format off
static struct function functions[] = {
    ROW(cuCtxEnablePeerAccess, 4000),
    ROW(cuCtxGetCurrent, 4000),
    ROW(cuCtxGetDevice, 2000),
    ROW(cuCtxGetId, 12000),
    ROW(cuCtxGetLimit, 3010),
    ROW(cuCtxGetStreamPriorityRange, 5050),
    ROW(cuCtxPopCurrent, 4000),
    ROW(cuCtxPushCurrent, 4000),
    ROW(cuCtxSetCurrent, 4000),
    ROW(cuCtxSetLimit, 3010),
    ROW(cuCtxSynchronize, 2000),
    ROW(cuDeviceCanAccessPeer, 4000),
    ROW(cuDeviceGet, 2000),
    ROW(cuDeviceGetAttribute, 2000),
    ROW(cuDeviceGetCount, 2000),
    ROW(cuDeviceGetName, 2000),
    ROW(cuDevicePrimaryCtxGetState, 7000),
    ROW(cuDevicePrimaryCtxRelease, 11000),
    ROW(cuDevicePrimaryCtxReset, 11000),
    ROW(cuDevicePrimaryCtxRetain, 7000),
    ROW(cuDeviceTotalMem, 3020),
    ROW(cuDriverGetVersion, 2020),
    ROW(cuEventCreate, 2000),
    ROW(cuEventDestroy, 4000),
    ROW(cuEventElapsedTime, 2000),
    ROW(cuEventQuery, 2000),
    ROW(cuEventRecord, 2000),
    ROW(cuEventSynchronize, 2000),
    ROW(cuFuncGetAttribute, 2020),
    ROW(cuFuncSetAttribute, 9000),
    ROW(cuFuncSetCacheConfig, 3000),
    ROW(cuGetErrorName, 6000),
    ROW(cuGetErrorString, 6000),
    ROW(cuGetExportTable, 3000),
    ROW(cuGetProcAddress, 12000),
    ROW(cuGraphDestroy, 10000),
    ROW(cuGraphExecDestroy, 10000),
    ROW(cuGraphGetNodes, 10000),
    ROW(cuGraphInstantiateWithFlags, 11040),
    ROW(cuGraphLaunch, 10000),
    ROW(cuGraphRetainUserObject, 11030),
    ROW(cuInit, 2000),
    ROW(cuIpcCloseMemHandle, 4010),
    ROW(cuIpcGetMemHandle, 4010),
    ROW(cuIpcOpenMemHandle, 11000),
    ROW(cuLaunchHostFunc, 10000),
    ROW(cuLaunchKernel, 4000),
    ROW(cuLaunchKernelEx, 11060),
    ROW(cuMemAddressFree, 10020),
    ROW(cuMemAddressReserve, 10020),
    ROW(cuMemAdvise, 8000),
    ROW(cuMemAlloc, 3020),
    ROW(cuMemAllocAsync, 11020),
    ROW(cuMemAllocHost, 3020),
    ROW(cuMemAllocManaged, 6000),
    ROW(cuMemCreate, 10020),
    ROW(cuMemExportToShareableHandle, 10020),
    ROW(cuMemFree, 3020),
    ROW(cuMemFreeAsync, 11020),
    ROW(cuMemFreeHost, 2000),
    ROW(cuMemGetAccess, 10020),
    ROW(cuMemGetAddressRange, 3020),
    ROW(cuMemGetAllocationGranularity, 10020),
    ROW(cuMemGetAllocationPropertiesFromHandle, 10020),
    ROW(cuMemGetInfo, 3020),
    ROW(cuMemHostAlloc, 2020),
    ROW(cuMemHostGetDevicePointer, 3020),
    ROW(cuMemHostRegister, 6050),
    ROW(cuMemHostUnregister, 4000),
    ROW(cuMemImportFromShareableHandle, 10020),
    ROW(cuMemMap, 10020),
    ROW(cuMemPrefetchAsync, 8000),
    ROW(cuMemRelease, 10020),
    ROW(cuMemRetainAllocationHandle, 11000),
    ROW(cuMemSetAccess, 10020),
    ROW(cuMemUnmap, 10020),
    ROW(cuMemcpy, 4000),
    ROW(cuMemcpy2DAsync, 3020),
    ROW(cuMemcpy3DAsync, 3020),
    ROW(cuMemcpy3DPeerAsync, 4000),
    ROW(cuMemcpyAsync, 4000),
    ROW(cuMemcpyDtoD, 3020),
    ROW(cuMemcpyDtoDAsync, 3020),
    ROW(cuMemcpyDtoH, 3020),
    ROW(cuMemcpyDtoHAsync, 3020),
    ROW(cuMemcpyHtoD, 3020),
    ROW(cuMemcpyHtoDAsync, 3020),
    ROW(cuMemcpyPeerAsync, 4000),
    ROW(cuMemsetD16Async, 3020),
    ROW(cuMemsetD2D16Async, 3020),
    ROW(cuMemsetD2D32Async, 3020),
    ROW(cuMemsetD2D8Async, 3020),
    ROW(cuMemsetD32Async, 3020),
    ROW(cuMemsetD8Async, 3020),
    ROW(cuModuleGetFunction, 2000),
    ROW(cuModuleLoad, 2000),
    ROW(cuModuleLoadData, 2000),
    ROW(cuModuleUnload, 2000),
    ROW(cuPointerGetAttribute, 4000),
    ROW(cuPointerGetAttributes, 7000),
    ROW(cuStreamBeginCapture, 10010),
    ROW(cuStreamCreate, 2000),
    ROW(cuStreamCreateWithPriority, 5050),
    ROW(cuStreamDestroy, 4000),
    ROW(cuStreamEndCapture, 10000),
    ROW_V2(cuStreamGetCaptureInfo, 11030),
    ROW(cuStreamGetCtx, 9020),
    ROW(cuStreamGetFlags, 5050),
    ROW(cuStreamGetId, 12000),
    ROW(cuStreamIsCapturing, 10000),
    ROW(cuStreamQuery, 2000),
    ROW(cuStreamSynchronize, 2000),
    ROW(cuStreamWaitEvent, 3020),
    ROW(cuStreamWaitValue32, 8000),
    ROW(cuStreamWriteValue32, 11070),
    ROW(cuThreadExchangeStreamCaptureMode, 10010),
    ROW(cuUserObjectCreate, 11030),
    ROW(cuUserObjectRelease, 11030),
#if CUDA_VERSION >= 13000
    ROW_V2(cuCtxGetDevice, 13000),
    ROW_V2(cuCtxSynchronize, 13000),
    ROW_V2(cuMemAdvise, 12020),
    ROW_V2(cuMemPrefetchAsync, 12020),
    ROW(cuMemcpyBatchAsync, 12080),
    ROW_V2(cuMemcpyBatchAsync, 13000),
    ROW(cuStreamGetCaptureInfo, 12030),
    ROW_V2(cuStreamGetCtx, 12050),
#endif
};
// clang-format on

enum {
    FUNCTION_COUNT = sizeof functions / sizeof *functions
};

struct function *function_named(const char *name)
{
    const size_t length = strcspn(name, "_");
    for (size_t i = 0; i < FUNCTION_COUNT; i++)
        if (strncmp(functions[i].name, name, length) == 0 && !functions[i].name[length])
            return &functions[i];
    fatal(name, "no such function");
}

uint64_t functions_total_calls(void)
{
    uint64_t total = 0;
    for (size_t i = 0; i < FUNCTION_COUNT; i++)
        total += functions[i].calls;
    return total;
}

void functions_reset_calls(void)
{
    for (size_t i = 0; i < FUNCTION_COUNT; i++)
        functions[i].calls = 0;
}

CUresult cuGetProcAddress(const char *name, void **out, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *status)
{
    ENTER(NEVER_FAILS);
    REQUIRE(name && out, INVALID_VALUE);
    REQUIRE(flags <= CU_GET_PROC_ADDRESS_LEGACY_STREAM, NOT_SUPPORTED);
    CUdriverProcAddressQueryResult found = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    *out = NULL;
    for (size_t i = 0; i < FUNCTION_COUNT; i++) {
        const struct function *function = &functions[i];
        if (function->version > driver.settings.driver_version || strcmp(function->name, name) != 0)
            continue;
        if (function->version <= version)
            memcpy(out, &function->address, sizeof *out);
        found = *out ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
    }
    if (status)
        *status = found;
    return CUDA_SUCCESS;
}

/* The private tables are missing, but NVRTC crashes if this function is. */
CUresult cuGetExportTable(const void **out, const CUuuid *id)
{
    ENTER(NEVER_FAILS);
    (void)id;
    *out = NULL;
    return CUDA_ERROR_NOT_SUPPORTED;
}
