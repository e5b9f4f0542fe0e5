/* Virtual memory management. */
#include "tests/standin/fixture.h"

static void open_device_with_mappings(void)
{
    open_device();
    NEEDS(VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);
}

SUITE(virtual_memory, open_device_with_mappings);

Test(virtual_memory, sizes_are_whole_granules)
{
    const CUmemAllocationProp properties = memory_on(0);
    CUmemGenericAllocationHandle handle = 0;
    size_t granule = 0;
    OK(cu.MemGetAllocationGranularity(&granule, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    cr_assert_eq(granule, GRANULE);
    ANSWERS(cu.MemCreate(&handle, MIB, &properties, 0), INVALID_VALUE);
}

Test(virtual_memory, a_handle_is_mapped_and_unmapped_whole)
{
    const CUmemGenericAllocationHandle handle = new_handle(2 * GRANULE);
    const CUdeviceptr base = reserve(4 * GRANULE);
    CUipcMemHandle shared;
    ANSWERS(cu.MemMap(base, GRANULE, 0, handle, 0), NOT_SUPPORTED);
    ANSWERS(cu.MemMap(base, GRANULE, GRANULE, handle, 0), NOT_SUPPORTED);
    OK(cu.MemMap(base, 2 * GRANULE, 0, handle, 0));
    ANSWERS(cu.MemMap(base, 2 * GRANULE, 0, handle, 0), INVALID_VALUE);
    OK(allow_access(base, 2 * GRANULE, 0));
    ANSWERS(cu.MemUnmap(base, GRANULE), INVALID_VALUE);
    ANSWERS(cu.IpcGetMemHandle(&shared, base), INVALID_VALUE);
    ANSWERS(cu.MemAddressFree(base, 4 * GRANULE), INVALID_VALUE);
    OK(cu.MemUnmap(base, 2 * GRANULE));
    OK(cu.MemAddressFree(base, 4 * GRANULE));
    OK(cu.MemRelease(handle));
}

Test(virtual_memory, copies_and_unmaps_span_adjacent_mappings)
{
    const CUdeviceptr base = reserve(2 * GRANULE);
    const uint32_t words[] = {1, 2};
    map_new(base, GRANULE);
    map_new(base + GRANULE, GRANULE);
    OK(cu.MemcpyHtoDAsync(base + GRANULE - 4, words, sizeof words, s));
    cr_assert(word_at(base + GRANULE - 4) == 1 && word_at(base + GRANULE) == 2);
    OK(cu.MemUnmap(base, 2 * GRANULE));
    OK(cu.MemAddressFree(base, 2 * GRANULE));
}

Test(virtual_memory, bytes_belong_to_the_handle)
{
    const CUmemGenericAllocationHandle handle = new_handle(GRANULE);
    const CUdeviceptr base = reserve(3 * GRANULE);
    OK(cu.MemMap(base, GRANULE, 0, handle, 0));
    OK(cu.MemMap(base + GRANULE, GRANULE, 0, handle, 0));
    OK(allow_access(base, 2 * GRANULE, 0));
    OK(cu.MemsetD32Async(base + 8, 42, 1, s));
    cr_assert_eq(word_at(base + GRANULE + 8), 42);
    OK(cu.MemUnmap(base, 2 * GRANULE));
    OK(cu.MemMap(base + 2 * GRANULE, GRANULE, 0, handle, 0));
    OK(allow_access(base + 2 * GRANULE, GRANULE, 0));
    cr_assert_eq(word_at(base + 2 * GRANULE + 8), 42);
}

Test(virtual_memory, a_mapping_tells_how_it_can_be_shared)
{
    NEEDS(HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED);
    CUmemAllocationProp asked = memory_on(0);
    asked.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    asked.allocFlags.gpuDirectRDMACapable =
        has_attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
    const CUdeviceptr base = reserve(GRANULE);
    CUmemGenericAllocationHandle handle = 0;
    OK(cu.MemCreate(&handle, GRANULE, &asked, 0));
    OK(cu.MemMap(base, GRANULE, 0, handle, 0));
    OK(allow_access(base, GRANULE, 0));
    OK(cu.MemRelease(handle));

    CUmemAllocationProp told;
    unsigned rdma = 0;
    OK(cu.MemRetainAllocationHandle(&handle, pointer_to(base + 8)));
    OK(cu.MemGetAllocationPropertiesFromHandle(&told, handle));
    OK(cu.MemRelease(handle));
    OK(cu.PointerGetAttribute(&rdma, CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE, base));
    cr_assert_eq(told.requestedHandleTypes, asked.requestedHandleTypes);
    cr_assert_geq(rdma, asked.allocFlags.gpuDirectRDMACapable);
}

Test(virtual_memory, enabling_peer_access_does_not_open_a_mapping)
{
    int are_peers = 0;
    if (standin) {
        standin_settings settings = standin->settings();
        settings.device_count = 2;
        reopen_standin(settings);
    }
    if (cu.DeviceCanAccessPeer(&are_peers, 1, 0) != CUDA_SUCCESS || !are_peers)
        cr_skip_test("needs two GPUs that are peers");
    const CUdeviceptr base = reserve(GRANULE);
    const CUmemLocation peer = memory_on(1).location;
    CUcontext other = NULL;
    unsigned long long access = 0;
    map_new(base, GRANULE);
    OK(cu.DevicePrimaryCtxRetain(&other, 1));
    OK(cu.CtxSetCurrent(other));
    OK(cu.CtxEnablePeerAccess(context, 0));
    OK(cu.MemGetAccess(&access, &peer, base));
    cr_assert_eq(access, CU_MEM_ACCESS_FLAGS_PROT_NONE);
    OK(allow_access(base, GRANULE, 1));
    OK(cu.MemGetAccess(&access, &peer, base));
    cr_assert_eq(access, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
}
