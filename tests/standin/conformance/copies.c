/* What copies and fills accept, and the bytes that they leave. */
#include "tests/standin/fixture.h"

#include <string.h>

SUITE(copies, open_device);

static void expect_text(CUdeviceptr address, const char *wanted)
{
    char text[64] = {0};
    OK(cu.MemcpyDtoHAsync(text, address, strlen(wanted), s));
    OK(cu.StreamSynchronize(s));
    cr_assert_str_eq(text, wanted);
}

static CUdeviceptr device_text(const char *text)
{
    const CUdeviceptr address = device_memory(strlen(text));
    OK(cu.MemcpyHtoDAsync(address, text, strlen(text), s));
    return address;
}

Test(copies, bounds_and_alignment)
{
    const CUdeviceptr small = device_memory(2 * MIB);
    const CUdeviceptr large = device_memory(4 * MIB);
    OK(cu.MemcpyHtoDAsync(small, "", 0, s));
    ANSWERS(cu.MemcpyHtoDAsync(small, locked_memory(4 * MIB), 4 * MIB, s), INVALID_VALUE);
    ANSWERS(cu.MemcpyHtoDAsync(large, locked_memory(2 * MIB), 4 * MIB, s), INVALID_VALUE);
    ANSWERS(cu.MemsetD32Async(small + 1, 0, 1, s), INVALID_VALUE);
}

Test(copies, a_pageable_source_may_be_reused_at_once)
{
    char text[] = "before";
    const CUdeviceptr address = device_memory(sizeof text);
    stall_stream(s);
    OK(cu.MemcpyHtoDAsync(address, text, sizeof text, s));
    text[0] = '!';
    resume_stream();
    expect_text(address, "before");
}

Test(copies, a_page_locked_source_is_read_in_stream_order)
{
    uint32_t *word = locked_memory(4);
    const CUdeviceptr address = device_memory(4);
    OK(cu.MemsetD32Async((uintptr_t)word, 9, 1, s));
    OK(cu.MemcpyAsync(address, (uintptr_t)word, 4, s));
    cr_assert_eq(word_at(address), 9);
}

Test(copies, a_large_pageable_round_trip)
{
    static uint32_t words[MIB];
    const CUdeviceptr address = device_memory(sizeof words);
    words[MIB - 1] = 77;
    OK(cu.MemcpyHtoD(address, words, sizeof words));
    words[MIB - 1] = 0;
    OK(cu.MemcpyDtoH(words, address, sizeof words));
    cr_assert_eq(words[MIB - 1], 77);
}

Test(copies, fills_keep_their_gaps)
{
    const CUdeviceptr address = device_text("................");
    OK(cu.MemsetD2D16Async(address + 2, 8, 'a' | 'b' << 8, 3, 2, s));
    OK(cu.MemsetD8Async(address + 1, 'x', 2, s));
    expect_text(address, ".xxbabab..ababab");
}

Test(copies, a_2d_copy_keeps_its_gaps)
{
    const CUdeviceptr address = device_text("............");
    CUDA_MEMCPY2D shape = {.srcMemoryType = CU_MEMORYTYPE_HOST,
                           .srcHost = "abcdefghi",
                           .srcPitch = 3,
                           .srcXInBytes = 1,
                           .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                           .dstDevice = address,
                           .dstPitch = 4,
                           .dstY = 1,
                           .WidthInBytes = 2,
                           .Height = 2};
    OK(cu.Memcpy2DAsync(&shape, s));
    expect_text(address, "....bc..ef..");
    shape.dstPitch = 1;
    ANSWERS(cu.Memcpy2DAsync(&shape, s), INVALID_VALUE);
}

Test(copies, a_3d_copy_keeps_its_gaps)
{
    const CUdeviceptr from = device_text("abcdefgh");
    const CUdeviceptr to = device_text("..................");
    CUDA_MEMCPY3D shape = {.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                           .srcDevice = from,
                           .srcPitch = 2,
                           .srcHeight = 2,
                           .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                           .dstDevice = to,
                           .dstPitch = 3,
                           .dstHeight = 3,
                           .WidthInBytes = 2,
                           .Height = 2,
                           .Depth = 2};
    OK(cu.Memcpy3DAsync(&shape, s));
    expect_text(to, "ab.cd....ef.gh....");
    shape.dstHeight = 1;
    ANSWERS(cu.Memcpy3DAsync(&shape, s), INVALID_VALUE);
}

Test(copies, peer_copies_work_within_one_device)
{
    const CUdeviceptr from = device_text("abcdefgh");
    const CUdeviceptr to = device_text("........");
    const CUDA_MEMCPY3D_PEER shape = {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                                      .srcDevice = from,
                                      .srcContext = context,
                                      .srcPitch = 2,
                                      .srcHeight = 2,
                                      .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                                      .dstDevice = to,
                                      .dstContext = context,
                                      .dstPitch = 2,
                                      .dstHeight = 2,
                                      .WidthInBytes = 1,
                                      .Height = 2,
                                      .Depth = 2};
    OK(cu.Memcpy3DPeerAsync(&shape, s));
    OK(cu.MemcpyPeerAsync(to + 7, context, from, context, 1, s));
    expect_text(to, "a.c.e.ga");
}

#if CUDA_VERSION >= 13000
Test(copies, batches_at_both_versions)
{
    if (!FUNCTION(cuCtxGetDevice, 13000))
        cr_skip_test("needs a 13.0 driver");
    const CUdeviceptr source = device_text("abcdef");
    const CUdeviceptr target = device_text("......");
    CUdeviceptr to[] = {target, target + 4};
    CUdeviceptr from[] = {source + 4, source};
    size_t sizes[] = {1, 2};
    size_t start = 0;
    size_t failed = 0;
    CUmemcpyAttributes order = {.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
    OK(FUNCTION(cuMemcpyBatchAsync, 12080)(to, from, sizes, 2, &order, &start, 1, &failed, s));
    to[0] += 2;
    const PFN_cuMemcpyBatchAsync_v13000 batch = FUNCTION(cuMemcpyBatchAsync, 13000);
    OK(batch(to, from, sizes, 1, &order, &start, 1, s));
    expect_text(target, "e.e.ab");
    ANSWERS(batch(to, from, sizes, 1, &order, &start, 1, NULL), INVALID_VALUE);
    order.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_INVALID;
    ANSWERS(batch(to, from, sizes, 1, &order, &start, 1, s), INVALID_VALUE);
}
#endif
