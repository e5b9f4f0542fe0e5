/* The stand-in catches missing waits, and only those. */
#include "tests/standin/fixture.h"

#include <stdlib.h>
#include <string.h>

SUITE(races, open_standin);

static void touch(CUstream stream, standin_range range)
{
    OK(standin->launch(stream, NULL, NULL, 0, &range, 1));
}

static standin_range bytes_at(CUdeviceptr address, size_t bytes, standin_mode mode)
{
    return (standin_range){.address = pointer_to(address), .bytes = bytes, .mode = mode};
}

/* Checks how many violations there were since the last check. */
static void expect_violations(uint64_t count, const char *cause)
{
    static uint64_t seen;
    cr_assert_eq(standin->violations() - seen, count, "last: %s", standin->last_violation());
    cr_assert(strstr(standin->last_violation(), cause), "%s", standin->last_violation());
    seen += count;
}

static uint32_t write_then_read_elsewhere(bool wait)
{
    const CUdeviceptr address = device_memory(4);
    uint32_t *word = locked_memory(4);
    OK(cu.MemsetD32Async(address, 7, 1, s));
    if (wait)
        OK(cu.StreamWaitEvent(s2, recorded_on(s), 0));
    OK(cu.MemcpyDtoHAsync(word, address, 4, s2));
    OK(cu.StreamSynchronize(s2));
    return *word;
}

Test(races, a_missing_stream_wait_gives_a_report_and_wrong_bytes)
{
    cr_assert_eq(write_then_read_elsewhere(true), 7);
    expect_violations(0, "");
    cr_assert_neq(write_then_read_elsewhere(false), 7);
    expect_violations(1, "no order after the write by cuMemsetD32Async");
}

static CUdeviceptr doomed;

static void violate(void)
{
    standin->count_violations(false);
    standin->cpu_access(bytes_at(doomed, 1, STANDIN_READ));
}

Test(races, a_violation_aborts_unless_counted)
{
    doomed = device_memory(1);
    expect_abort(violate, "the CPU touches device memory");
}

Test(races, a_race_is_reported_even_when_the_bytes_are_right)
{
    const CUdeviceptr address = device_memory(4);
    OK(cu.MemsetD32Async(address, 7, 1, s));
    standin->run_pending();
    OK(cu.MemsetD32Async(address, 8, 1, s2));
    cr_assert_eq(word_at(address), 8);
    expect_violations(1, "race");
}

Test(races, a_missing_host_wait_gives_a_report_and_wrong_bytes)
{
    uint32_t *words[] = {locked_memory(4), pointer_to(managed_memory(4))};
    const CUdeviceptr address = device_memory(4);
    for (size_t i = 0; i < 2; i++) {
        const standin_range rewrite = {.address = words[i], .bytes = 4, .mode = STANDIN_WRITE};
        *words[i] = 1;
        OK(cu.MemcpyHtoDAsync(address, words[i], 4, s));
        standin->cpu_access(rewrite);
        *words[i] = 2;
        cr_assert_eq(word_at(address), 2);
        standin->cpu_access(rewrite);
        expect_violations(1, "the read by cuMemcpyHtoDAsync");
    }
}

Test(races, the_seed_decides_between_unordered_writes)
{
    standin_settings settings = standin->settings();
    unsigned winners[2] = {0};
    for (unsigned pass = 0; pass < 2; pass++) {
        for (settings.seed = 0; settings.seed < 16; settings.seed++) {
            reopen_standin(settings);
            const CUdeviceptr address = device_memory(4);
            OK(cu.MemsetD32Async(address, 0, 1, s));
            OK(cu.MemsetD32Async(address, 1, 1, s2));
            winners[pass] = winners[pass] << 1 | word_at(address);
        }
    }
    cr_assert(winners[0] == winners[1] && winners[0] != 0 && winners[0] != 0xffff);
}

Test(races, order_passes_through_other_streams_and_the_host)
{
    const standin_range range = bytes_at(device_memory(64), 64, STANDIN_WRITE);
    CUstream third = new_stream(CU_STREAM_NON_BLOCKING);
    touch(s, range);
    OK(cu.StreamWaitEvent(s2, recorded_on(s), 0));
    OK(cu.StreamWaitEvent(third, recorded_on(s2), 0));
    touch(third, range);
    CUevent too_early = recorded_on(s2);
    OK(cu.StreamSynchronize(third));
    touch(s2, range);
    expect_violations(0, "");
    OK(cu.StreamWaitEvent(s, too_early, 0));
    touch(s, range);
    expect_violations(1, "race");
}

enum {
    MODEL_BYTES = 96,
    MODEL_STREAMS = 3
};

/* For each stream and byte, the modes used since the host last waited for that stream. */
static unsigned model[MODEL_STREAMS][MODEL_BYTES];

static bool model_races(size_t stream, size_t offset, standin_range range)
{
    bool races = false;
    for (size_t i = 0; i < range.rows * range.bytes; i++) {
        const size_t at = offset + i / range.bytes * range.pitch + i % range.bytes;
        for (size_t other = 0; other < MODEL_STREAMS; other++)
            races |= other != stream && model[other][at] &&
                     ((model[other][at] | range.mode) & STANDIN_WRITE);
        model[stream][at] |= range.mode;
    }
    return races;
}

Test(races, detection_agrees_with_a_model_byte_for_byte)
{
    CUstream streams[MODEL_STREAMS] = {s, s2, new_stream(CU_STREAM_NON_BLOCKING)};
    const CUdeviceptr base = device_memory(MODEL_BYTES);
    unsigned seed = 1;
    for (int step = 0; step < 20000; step++) {
        const size_t stream = (size_t)rand_r(&seed) % MODEL_STREAMS;
        const size_t offset = (size_t)rand_r(&seed) % 64;
        standin_range range = bytes_at(base + offset, 1 + (size_t)rand_r(&seed) % 8,
                                       (standin_mode)(1 + rand_r(&seed) % 3));
        range.rows = 1 + (size_t)rand_r(&seed) % 3;
        range.pitch = range.bytes + (size_t)rand_r(&seed) % 4;
        const uint64_t before = standin->violations();
        touch(streams[stream], range);
        if ((standin->violations() > before) != model_races(stream, offset, range))
            cr_assert_fail("step %d", step);
        if (rand_r(&seed) % 4 == 0) {
            OK(cu.StreamSynchronize(streams[stream]));
            memset(model[stream], 0, sizeof model[stream]);
        }
    }
    cr_assert(standin->violations() > 2000 && standin->violations() < 18000);
}

Test(races, a_synchronous_pageable_upload_may_still_be_on_its_way)
{
    const CUdeviceptr address = device_memory(4);
    OK(cu.MemcpyHtoD(address, "abc", 4));
    touch(s, bytes_at(address, 4, STANDIN_READ));
    expect_violations(1, "the write by cuMemcpyHtoD");
}

Test(races, copies_may_not_overlap_themselves)
{
    const CUdeviceptr base = device_memory(64);
    OK(cu.MemcpyDtoDAsync(base, base + 8, 8, s));
    expect_violations(0, "");
    OK(cu.MemcpyDtoDAsync(base, base + 7, 8, s));
    expect_violations(1, "race");
#if CUDA_VERSION >= 13000
    CUmemcpyAttributes order = {.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
    OK(FUNCTION(cuMemcpyBatchAsync, 13000)((CUdeviceptr[]){base, base + 16},
                                           (CUdeviceptr[]){base + 8, base}, (size_t[]){4, 4}, 2,
                                           &order, &(size_t){0}, 1, s));
    expect_violations(1, "cuMemcpyBatchAsync");
#endif
}

Test(races, memory_may_not_go_while_work_is_pending)
{
    const CUdeviceptr base = reserve(GRANULE);
    map_new(base, GRANULE);
    touch(s, bytes_at(base + 100, 1, STANDIN_READ));
    OK(cu.MemUnmap(base, GRANULE));
    expect_violations(1, "unmaps");
    CUdeviceptr address = 0;
    OK(cu.MemAllocAsync(&address, 64, s));
    OK(cu.MemFreeAsync(address, s2));
    expect_violations(1, "frees");
    const standin_range gone = bytes_at(base, 1, STANDIN_READ);
    ANSWERS(standin->launch(s, NULL, NULL, 0, &gone, 1), ILLEGAL_ADDRESS);
    expect_violations(1, "cannot reach");
}

Test(races, two_addresses_of_one_handle_are_the_same_bytes)
{
    const CUmemGenericAllocationHandle handle = new_handle(GRANULE);
    const CUdeviceptr base = reserve(2 * GRANULE);
    OK(cu.MemMap(base, GRANULE, 0, handle, 0));
    OK(cu.MemMap(base + GRANULE, GRANULE, 0, handle, 0));
    ANSWERS(cu.MemsetD8Async(base, 0, 1, s), INVALID_VALUE);
    OK(allow_access(base, 2 * GRANULE, 0));
    touch(s, bytes_at(base, 1, STANDIN_WRITE));
    touch(s2, bytes_at(base + GRANULE, 1, STANDIN_READ));
    expect_violations(1, "race");
}

Test(races, graphs_are_checked_at_launch)
{
    const CUdeviceptr address = device_memory(4);
    OK(cu.StreamBeginCapture(s, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cu.StreamWaitEvent(s2, recorded_on(s), 0));
    touch(s, bytes_at(address, 4, STANDIN_WRITE));
    touch(s2, bytes_at(address, 4, STANDIN_READ));
    OK(cu.StreamWaitEvent(s, recorded_on(s2), 0));
    CUgraphExec graph = finish_graph();
    expect_violations(0, "");
    OK(cu.GraphLaunch(graph, s));
    expect_violations(1, "race");
    OK(cu.MemFree(address));
    OK(cu.GraphLaunch(graph, s));
    expect_violations(2, "has been freed");
}

Test(races, destroyed_handles_are_violations)
{
    CUevent event = new_event();
    OK(cu.EventDestroy(event));
    new_event();
    ANSWERS(cu.EventQuery(event), INVALID_HANDLE);
    expect_violations(1, "event");
    OK(cu.StreamDestroy(s));
    ANSWERS(cu.StreamQuery(s), INVALID_HANDLE);
    expect_violations(1, "stream");
}
