/* Initialisation, and what the devices say about themselves. */
#include "tests/standin/src/driver.h"

#include <stdio.h>

CUresult device_check(CUdevice device)
{
    REQUIRE(device >= 0 && device < driver.settings.device_count, INVALID_DEVICE);
    return CUDA_SUCCESS;
}

bool devices_are_peers(CUdevice device, CUdevice peer)
{
    return driver.settings.peer_access && device != peer;
}

CUresult cuInit(unsigned flags)
{
    ENTER(BEFORE_INIT);
    REQUIRE(!flags, INVALID_VALUE);
    REQUIRE(driver.settings.device_count, NO_DEVICE);
    driver.initialized = true;
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *out)
{
    ENTER(BEFORE_INIT);
    REQUIRE(out, INVALID_VALUE);
    *out = driver.settings.driver_version;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *out)
{
    ENTER(PLAIN);
    REQUIRE(out, INVALID_VALUE);
    *out = driver.settings.device_count;
    return CUDA_SUCCESS;
}

static CUresult check_question(const void *out, CUdevice device)
{
    return out ? device_check(device) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGet(CUdevice *out, int ordinal)
{
    ENTER(PLAIN);
    TRY(check_question(out, ordinal));
    *out = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *out, int capacity, CUdevice device)
{
    ENTER(PLAIN);
    TRY(check_question(out, device));
    REQUIRE(capacity > 0, INVALID_VALUE);
    (void)snprintf(out, (size_t)capacity, "gpubuf stand-in (not a GPU)");
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *out, CUdevice device)
{
    ENTER(PLAIN);
    TRY(check_question(out, device));
    *out = driver.settings.device_bytes;
    return CUDA_SUCCESS;
}

static bool mappings_offer(unsigned sharing)
{
    return driver.settings.vmm && (driver.hardware.sharing & sharing);
}

static int attribute_value(CUdevice_attribute attribute, CUdevice device)
{
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT:
        return 3;
    case CU_DEVICE_ATTRIBUTE_MAX_PITCH:
        return INT32_MAX;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        return 9;
    /* The limits on a launch are those of compute capability 9.0. */
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR:
        return 32;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y:
        return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z:
        return 64;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X:
        return INT32_MAX;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z:
        return 65535;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
        return 2048;
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR:
        return 65536;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK:
        return 48 << 10;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
        return 227 << 10;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR:
        return 228 << 10;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
        return device + 1;
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
        return driver.settings.vmm;
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED:
        return (driver.hardware.sharing & STANDIN_RDMA) != 0;
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
        return mappings_offer(STANDIN_RDMA);
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
        return mappings_offer(STANDIN_POSIX_HANDLE);
#if CUDA_VERSION >= 12030
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED:
        return mappings_offer(STANDIN_FABRIC_HANDLE);
#endif
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS:
        return !driver.hardware.wsl;
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS:
    case CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
    case CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
        return 1;
    default:
        return 0;
    }
}

CUresult cuDeviceGetAttribute(int *out, CUdevice_attribute attribute, CUdevice device)
{
    ENTER(PLAIN);
    TRY(check_question(out, device));
    REQUIRE(attribute > 0 && attribute < CU_DEVICE_ATTRIBUTE_MAX, INVALID_VALUE);
    *out = attribute_value(attribute, device);
    return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *out, CUdevice device, CUdevice peer)
{
    ENTER(PLAIN);
    TRY(check_question(out, device));
    TRY(device_check(peer));
    *out = devices_are_peers(device, peer);
    return CUDA_SUCCESS;
}
