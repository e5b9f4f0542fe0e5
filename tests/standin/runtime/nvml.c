/* A libnvidia-ml.so.1 for PyTorch, which asks who else uses the GPU when it runs out of memory. */
#include "tests/standin/runtime/runtime.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

enum {
    NVML_SUCCESS = 0,
    NVML_NOT_SUPPORTED = 3,
    NVML_DRIVER_NOT_LOADED = 9
};

#define ANSWERS(name, status)                                                                      \
    EXPORT(int, name, void)                                                                        \
    {                                                                                              \
        return status;                                                                             \
    }

/* PyTorch's Python calls this one, and when it fails counts devices with the runtime. */
ANSWERS(nvmlInit, NVML_DRIVER_NOT_LOADED)
ANSWERS(nvmlInit_v2, NVML_SUCCESS)
ANSWERS(nvmlDeviceGetGpuFabricInfoV, NVML_NOT_SUPPORTED)
ANSWERS(nvmlDeviceGetNvLinkRemoteDeviceType, NVML_NOT_SUPPORTED)
ANSWERS(nvmlDeviceGetNvLinkRemotePciInfo_v2, NVML_NOT_SUPPORTED)

EXPORT(int, nvmlSystemGetCudaDriverVersion_v2, int *out)
{
    *out = CUDA_VERSION;
    return NVML_SUCCESS;
}

EXPORT(int, nvmlDeviceGetHandleByPciBusId_v2, const char *bus_id, void **out)
{
    static char device;
    *out = &device;
    return NVML_SUCCESS;
}

EXPORT(int, nvmlDeviceGetComputeRunningProcesses, void *device, unsigned *count)
{
    *count = 0;
    return NVML_SUCCESS;
}
