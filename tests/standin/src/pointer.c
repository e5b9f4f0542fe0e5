/* Questions about pointers, and hints about managed memory. */
#include "tests/standin/src/memory.h"
#include "tests/standin/src/stream.h"

#include <string.h>

#define ANSWER(type, value) (memcpy(out, &(type){(type)(value)}, sizeof(type)), CUDA_SUCCESS)

static CUmemorytype memory_type(const struct allocation *allocation)
{
    return allocation_is_host(allocation) ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
}

static bool is_rdma_capable(const struct allocation *allocation)
{
    if (allocation->kind == MEMORY_MAPPING)
        return mapping_properties(allocation)->allocFlags.gpuDirectRDMACapable;
    return allocation->kind == MEMORY_DEVICE && (driver.hardware.sharing & STANDIN_RDMA);
}

/* Memory that the driver does not know (a NULL allocation) gets each attribute's default. */
static CUresult describe(void *out, CUpointer_attribute attribute,
                         const struct allocation *allocation, CUdeviceptr address)
{
    REQUIRE(out, INVALID_VALUE);
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        return ANSWER(CUcontext, allocation && allocation->kind != MEMORY_MAPPING
                                     ? allocation->context
                                     : NULL);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return ANSWER(unsigned, allocation ? memory_type(allocation) : 0);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        return ANSWER(CUdeviceptr, allocation ? address : 0);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        return ANSWER(uintptr_t, is_device_address(address) ? 0 : address);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        return ANSWER(unsigned, allocation && allocation->kind == MEMORY_MANAGED);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return ANSWER(int, allocation ? device_of(allocation->context) : CU_DEVICE_INVALID);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        return ANSWER(CUdeviceptr, allocation ? allocation->span.start : 0);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        return ANSWER(size_t, allocation ? allocation_whole(allocation).bytes : 0);
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
        return ANSWER(unsigned, allocation &&is_rdma_capable(allocation));
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
        return ANSWER(unsigned, allocation && allocation->kind == MEMORY_MAPPING
                                    ? mapping_properties(allocation)->requestedHandleTypes
                                    : CU_MEM_HANDLE_TYPE_NONE);
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuPointerGetAttribute(void *out, CUpointer_attribute attribute, CUdeviceptr address)
{
    ENTER(PLAIN);
    const struct allocation *allocation = allocation_at(address);
    REQUIRE(allocation, INVALID_VALUE);
    REQUIRE(attribute != CU_POINTER_ATTRIBUTE_HOST_POINTER || !is_device_address(address),
            INVALID_VALUE);
    return describe(out, attribute, allocation, address);
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **out,
                                CUdeviceptr address)
{
    ENTER(PLAIN);
    REQUIRE(count && attributes && out, INVALID_VALUE);
    for (unsigned i = 0; i < count; i++)
        TRY(describe(out[i], attributes[i], allocation_at(address), address));
    return CUDA_SUCCESS;
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *out, void *host, unsigned flags)
{
    ENTER(NEEDS_CONTEXT);
    const struct allocation *allocation = allocation_at((uintptr_t)host);
    REQUIRE(out && !flags && allocation && allocation_is_host(allocation), INVALID_VALUE);
    *out = (uintptr_t)host;
    return CUDA_SUCCESS;
}

/* Of mapped memory, it gives the one mapping. */
CUresult cuMemGetAddressRange(CUdeviceptr *start, size_t *bytes, CUdeviceptr address)
{
    ENTER(NEEDS_CONTEXT);
    const struct allocation *allocation = allocation_at(address);
    REQUIRE(allocation, NOT_FOUND);
    if (start)
        *start = allocation->span.start;
    if (bytes)
        *bytes = allocation_whole(allocation).bytes;
    return CUDA_SUCCESS;
}

static CUresult check_place(CUdevice device)
{
    return device == CU_DEVICE_CPU ? CUDA_SUCCESS : device_check(device);
}

static CUresult check_managed(CUdeviceptr address, size_t bytes)
{
    const struct allocation *allocation = allocation_at(address);
    REQUIRE(allocation && allocation->kind == MEMORY_MANAGED && bytes &&
                bytes <= allocation->span.end - address,
            INVALID_VALUE);
    return CUDA_SUCCESS;
}

static CUresult prefetch(CUdeviceptr address, size_t bytes, CUdevice device, CUstream handle)
{
    struct stream *stream = NULL;
    TRY(stream_find_uncaptured(handle, &stream));
    TRY(check_managed(address, bytes));
    TRY(check_place(device));
    REQUIRE(!driver.hardware.wsl, INVALID_DEVICE); /* it needs concurrent managed access */
    /* It has no mode: moving pages conflicts with no access. */
    const standin_range range = {.address = as_pointer(address), .bytes = bytes};
    struct op *op = op_create(OP_BUILT_IN, &range, 1, 0);
    op->traffic = &driver.traffic.prefetched;
    op->prefetches_to_host = device == CU_DEVICE_CPU;
    return stream_submit(stream, op);
}

CUresult cuMemPrefetchAsync(CUdeviceptr address, size_t bytes, CUdevice device, CUstream stream)
{
    ENTER(PLAIN);
    return prefetch(address, bytes, device, stream);
}

static CUresult advise(CUdeviceptr address, size_t bytes, CUmem_advise advice, CUdevice device)
{
    TRY(check_managed(address, bytes));
    switch (advice) {
    case CU_MEM_ADVISE_SET_READ_MOSTLY:
    case CU_MEM_ADVISE_UNSET_READ_MOSTLY:
    case CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION:
        return CUDA_SUCCESS;
    case CU_MEM_ADVISE_SET_PREFERRED_LOCATION:
    case CU_MEM_ADVISE_SET_ACCESSED_BY:
    case CU_MEM_ADVISE_UNSET_ACCESSED_BY:
        return check_place(device);
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuMemAdvise(CUdeviceptr address, size_t bytes, CUmem_advise advice, CUdevice device)
{
    ENTER(NEEDS_CONTEXT);
    return advise(address, bytes, advice, device);
}

#if CUDA_VERSION >= 13000
static CUdevice place_of(CUmemLocation location)
{
    if (location.type == CU_MEM_LOCATION_TYPE_DEVICE)
        return location.id >= 0 ? location.id : CU_DEVICE_INVALID;
    const bool is_host = location.type >= CU_MEM_LOCATION_TYPE_HOST &&
                         location.type <= CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT;
    return is_host ? CU_DEVICE_CPU : CU_DEVICE_INVALID;
}

CUresult cuMemPrefetchAsync_v2(CUdeviceptr address, size_t bytes, CUmemLocation location,
                               unsigned flags, CUstream stream)
{
    ENTER(PLAIN);
    REQUIRE(!flags, INVALID_VALUE);
    return prefetch(address, bytes, place_of(location), stream);
}

CUresult cuMemAdvise_v2(CUdeviceptr address, size_t bytes, CUmem_advise advice,
                        CUmemLocation location)
{
    ENTER(NEEDS_CONTEXT);
    return advise(address, bytes, advice, place_of(location));
}
#endif
