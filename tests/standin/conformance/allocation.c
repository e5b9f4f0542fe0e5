/* Allocating, registering and describing memory. */
#include "tests/standin/fixture.h"

#include <stdalign.h>

SUITE(allocation, open_device);

static alignas(4096) char pages[3 * 4096];

Test(allocation, zero_bytes)
{
    CUdeviceptr address = 0;
    void *block = NULL;
    ANSWERS(cu.MemAlloc(&address, 0), INVALID_VALUE);
    OK(cu.MemHostAlloc(&block, 0, 0));
    ANSWERS(cu.MemAllocManaged(&address, 0, CU_MEM_ATTACH_GLOBAL), INVALID_VALUE);
    if (has_attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED))
        OK(cu.MemAllocAsync(&address, 0, s));
}

Test(allocation, out_of_memory_is_not_sticky)
{
    CUdeviceptr address = 0;
    ANSWERS(cu.MemAlloc(&address, 1024 * GIB), OUT_OF_MEMORY);
    OK(cu.MemAlloc(&address, 256));
}

Test(allocation, small_blocks_are_512_bytes_apart)
{
    const CUdeviceptr first = device_memory(16);
    cr_assert_eq(device_memory(16) - first, 512);
}

Test(allocation, only_a_live_start_can_be_freed)
{
    const CUdeviceptr address = device_memory(MIB);
    ANSWERS(cu.MemFree(address + 256), INVALID_VALUE);
    OK(cu.MemFree(address));
    ANSWERS(cu.MemFree(address), INVALID_VALUE);
    OK(cu.MemFree(0));
}

Test(allocation, stream_ordered_memory_lives_until_its_free_runs)
{
    NEEDS(MEMORY_POOLS_SUPPORTED);
    uint32_t *word = locked_memory(4);
    CUdeviceptr address = 0;
    OK(cu.MemAllocAsync(&address, MIB, s));
    OK(cu.MemsetD32Async(address, 5, 1, s));
    OK(cu.MemcpyDtoHAsync(word, address, 4, s));
    OK(cu.MemFreeAsync(address, s));
    OK(cu.StreamSynchronize(s));
    cr_assert_eq(*word, 5);
}

Test(allocation, registration_is_by_the_byte)
{
    NEEDS(HOST_REGISTER_SUPPORTED);
    OK(cu.MemHostRegister(pages + 100, 1001, 0));
    ANSWERS(cu.MemHostRegister(pages + 100, 1001, 0), HOST_MEMORY_ALREADY_REGISTERED);
    OK(cu.MemHostRegister(pages + 2000, 100, 0));
    ANSWERS(cu.MemHostUnregister(pages + 200), INVALID_VALUE);
    OK(cu.MemHostUnregister(pages + 100));
    ANSWERS(cu.MemHostRegister(locked_memory(4096), 4096, 0), INVALID_VALUE);
}

Test(allocation, a_copy_is_judged_by_where_it_starts)
{
    NEEDS(HOST_REGISTER_SUPPORTED);
    const CUdeviceptr device = device_memory(sizeof pages);
    OK(cu.MemHostRegister(pages + 4096, 4096, 0));
    ANSWERS(cu.MemcpyHtoDAsync(device, pages + 4096, 8192, s), INVALID_VALUE);
    OK(cu.MemcpyHtoDAsync(device, pages, sizeof pages, s));
    OK(cu.MemHostRegister(pages + 8192, 4096, 0));
    ANSWERS(cu.MemcpyHtoDAsync(device, pages + 4096, 8192, s), INVALID_VALUE);
}

Test(allocation, page_locked_memory_has_one_address)
{
    void *block = locked_memory(4096);
    CUdeviceptr address = 0;
    OK(cu.MemHostGetDevicePointer(&address, block, 0));
    cr_assert_eq(pointer_to(address), block);
}

Test(allocation, pointer_attributes)
{
    const struct {
        CUdeviceptr address;
        unsigned type, managed;
    } kinds[] = {
        {device_memory(64) + 8, CU_MEMORYTYPE_DEVICE, 0},
        {(uintptr_t)locked_memory(64), CU_MEMORYTYPE_HOST, 0},
        {managed_memory(64), CU_MEMORYTYPE_DEVICE, 1},
        {(uintptr_t)pages, 0, 0},
    };
    CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                   CU_POINTER_ATTRIBUTE_IS_MANAGED};
    unsigned type = 0;
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        unsigned managed = 0;
        OK(cu.PointerGetAttributes(2, asked, (void *[]){&type, &managed}, kinds[i].address));
        cr_expect(type == kinds[i].type && managed == kinds[i].managed, "kind %zu", i);
    }
    ANSWERS(cu.PointerGetAttribute(&type, asked[0], (uintptr_t)pages), INVALID_VALUE);
}

Test(allocation, prefetch_keeps_managed_bytes_and_refuses_others)
{
    NEEDS(CONCURRENT_MANAGED_ACCESS);
    const CUdeviceptr address = managed_memory(MIB);
    uint32_t *words = pointer_to(address);
    words[0] = 11;
    OK(cu.MemAdvise(address, MIB, CU_MEM_ADVISE_SET_PREFERRED_LOCATION, 0));
    OK(cu.MemPrefetchAsync(address, MIB, 0, s));
    OK(cu.MemsetD32Async(address + 4, 12, 1, s));
    OK(cu.MemPrefetchAsync(address, MIB, CU_DEVICE_CPU, s));
#if CUDA_VERSION >= 13000
    if (FUNCTION(cuMemPrefetchAsync, 12020))
        OK(FUNCTION(cuMemPrefetchAsync, 12020)(address, MIB, memory_on(0).location, 0, s));
#endif
    OK(cu.StreamSynchronize(s));
    cr_assert(words[0] == 11 && words[1] == 12);
    ANSWERS(cu.MemPrefetchAsync(device_memory(MIB), MIB, 0, s), INVALID_VALUE);
}
