/* Which calls wait while stream `s` is busy. */
#include "tests/standin/fixture.h"

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

SUITE(blocking, open_device);

static char pageable[16 * MIB];
static atomic_bool resumed;

static void *resume_soon(void *unused)
{
    usleep(50 * 1000);
    resumed = true;
    resume_stream();
    return unused;
}

/* The call must not return before another thread resumes the stream. */
#define BLOCKS(call)                                                                               \
    do {                                                                                           \
        pthread_t resumer;                                                                         \
        stall_stream(s);                                                                           \
        cr_assert_eq(pthread_create(&resumer, NULL, resume_soon, NULL), 0);                        \
        OK(call);                                                                                  \
        cr_expect(resumed, "%s did not wait", #call);                                              \
        pthread_join(resumer, NULL);                                                               \
    } while (0)

Test(blocking, free)
{
    const CUdeviceptr address = device_memory(MIB);
    BLOCKS(cu.MemFree(address));
}

Test(blocking, free_host)
{
    void *block = locked_memory(4 * MIB);
    BLOCKS(cu.MemFreeHost(block));
}

Test(blocking, unregister)
{
    OK(cu.MemHostRegister(pageable, MIB, 0));
    BLOCKS(cu.MemHostUnregister(pageable));
}

Test(blocking, large_pageable_upload)
{
    const CUdeviceptr address = device_memory(sizeof pageable);
    BLOCKS(cu.MemcpyHtoDAsync(address, pageable, sizeof pageable, s));
}

Test(blocking, pageable_download)
{
    const CUdeviceptr address = device_memory(4 * KIB);
    BLOCKS(cu.MemcpyDtoHAsync(pageable, address, 4 * KIB, s));
}

/* In the rest, a call that waited would hang: nobody else resumes the stream. */
static void expect_still_busy(void)
{
    ANSWERS(cu.StreamQuery(s), NOT_READY);
    resume_stream();
    OK(cu.StreamSynchronize(s));
}

Test(blocking, not_allocations_or_small_copies)
{
    stall_stream(s);
    const CUdeviceptr address = device_memory(MIB);
    const CUdeviceptr unrelated = device_memory(4 * KIB);
    OK(cu.MemHostRegister(pageable + 8 * MIB, MIB, 0));
    OK(cu.MemcpyHtoDAsync(address, locked_memory(MIB), MIB, s));
    OK(cu.MemcpyHtoDAsync(address, pageable, 4 * KIB, s));
    OK(cu.MemcpyDtoHAsync(pageable, unrelated, 4 * KIB, s2));
    OK(cu.MemcpyDtoH(pageable, unrelated, 4 * KIB));
    expect_still_busy();
}

Test(blocking, not_a_pageable_upload_of_one_mebibyte)
{
    const CUdeviceptr address = device_memory(MIB);
    stall_stream(s);
    OK(cu.MemcpyHtoDAsync(address, pageable, MIB, s));
    expect_still_busy();
}

Test(blocking, not_virtual_memory_calls)
{
    const CUdeviceptr base = reserve(GRANULE);
    stall_stream(s);
    map_new(base, GRANULE);
    OK(cu.MemUnmap(base, GRANULE));
    expect_still_busy();
}
