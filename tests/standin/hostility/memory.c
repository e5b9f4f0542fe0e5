/* The stand-in's memory is out of the CPU's reach, noisy, and cheap. */
#include "tests/standin/fixture.h"

#include <errno.h>
#include <sys/resource.h>
#include <unistd.h>

SUITE(memory, open_standin);

static size_t peak_resident_bytes(void)
{
    struct rusage usage;
    cr_assert_eq(getrusage(RUSAGE_SELF, &usage), 0);
    return (size_t)usage.ru_maxrss * KIB;
}

Test(memory, the_cpu_cannot_touch_device_memory)
{
    const CUdeviceptr address = device_memory(64);
    int ends[2];
    /* The kernel turns what would be a segmentation fault into an error. */
    cr_assert_eq(pipe(ends), 0);
    cr_assert(write(ends[1], pointer_to(address), 1) == -1 && errno == EFAULT);
    standin->cpu_access(
        (standin_range){.address = pointer_to(address), .bytes = 1, .mode = STANDIN_READ});
    cr_assert_eq(standin->violations(), 1);
}

static void expect_noise(CUdeviceptr address)
{
    uint8_t bytes[256];
    bool seen[256] = {false};
    size_t distinct = 0;
    OK(cu.MemcpyDtoH(bytes, address, sizeof bytes));
    for (size_t i = 0; i < sizeof bytes; i++) {
        distinct += !seen[bytes[i]];
        seen[bytes[i]] = true;
    }
    cr_assert_gt(distinct, 100);
}

Test(memory, fresh_and_reused_memory_holds_noise)
{
    for (int round = 0; round < 2; round++) {
        const CUdeviceptr mapped = reserve(GRANULE);
        map_new(mapped, GRANULE);
        const CUdeviceptr blocks[] = {device_memory(KIB), managed_memory(KIB),
                                      (uintptr_t)locked_memory(KIB), mapped};
        for (size_t i = 0; i < 4; i++) {
            OK(cu.MemsetD8Async(blocks[i], 0, 1, NULL));
            expect_noise(blocks[i]);
            OK(cu.MemsetD8Async(blocks[i], 0, KIB, NULL));
        }
        OK(cu.MemFree(blocks[0]));
        OK(cu.MemFree(blocks[1]));
        OK(cu.MemFreeHost(pointer_to(blocks[2])));
        OK(cu.MemUnmap(mapped, GRANULE));
    }
}

Test(memory, large_blocks_cost_only_the_pages_touched)
{
    const size_t before = peak_resident_bytes();
    const CUdeviceptr blocks[] = {device_memory(5 * GIB), (uintptr_t)locked_memory(5 * GIB)};
    for (size_t i = 0; i < 2; i++) {
        const CUdeviceptr last = blocks[i] + 5 * GIB - 4;
        expect_noise(last - KIB);
        OK(cu.MemsetD32Async(last, 6, 1, s));
        cr_assert_eq(word_at(last), 6);
    }
    cr_assert_lt(peak_resident_bytes() - before, 64 * MIB);
}

Test(memory, more_mappings_than_linux_would_allow)
{
    standin_settings settings = standin->settings();
    settings.device_bytes = 160 * GIB;
    reopen_standin(settings);
    const CUdeviceptr base = reserve(settings.device_bytes);
    for (size_t at = 0; at < settings.device_bytes; at += GRANULE)
        map_new(base + at, GRANULE);
    cr_assert_eq(standin->resources().mappings, 81920);
    ANSWERS(cu.MemAlloc(&(CUdeviceptr){0}, 1), OUT_OF_MEMORY);
    OK(cu.MemUnmap(base, settings.device_bytes));
    cr_assert_eq(standin->resources().device_bytes, 0);
}

Test(memory, a_million_operations_with_no_wait_leave_memory_flat)
{
    const CUdeviceptr base = device_memory(KIB);
    CUevent event = new_event();
    const size_t before = peak_resident_bytes();
    for (uint32_t i = 0; i < 1000000 / 3; i++) {
        CUstream stream = i % 2 ? s : s2;
        OK(cu.StreamWaitEvent(stream, event, 0));
        OK(cu.MemsetD32Async(base + (size_t)4 * (i % 250), i, 1 + i % 5, stream));
        OK(cu.EventRecord(event, stream));
    }
    cr_assert(standin->pending() > 0 && standin->pending() < 10000);
    cr_assert_lt(peak_resident_bytes() - before, 32 * MIB);
    cr_assert_eq(standin->violations(), 0);
}
