/* The stand-in shows what real machines do: resets, shortages, shared queues and collectives. */
#include "tests/standin/fixture.h"

#include <string.h>

SUITE(hardware, open_standin);

static bool has_finished(CUstream stream)
{
    standin->run_pending();
    return cu.StreamQuery(stream) == CUDA_SUCCESS;
}

Test(hardware, using_what_a_reset_destroyed_is_a_violation)
{
    const CUdeviceptr device = device_memory(64);
    void *locked = locked_memory(64);
    CUevent event = recorded_on(s);
    const CUdeviceptr mapped = reserve(GRANULE);
    map_new(mapped, GRANULE);
    new_handle(GRANULE);
    OK(cu.DevicePrimaryCtxReset(0));
    const standin_resources live = standin->resources();
    cr_assert_eq(live.device_bytes + live.locked_bytes + live.streams + live.events, 0);
    cr_assert_eq(live.handles + live.mappings + live.reservations, 0);
    OK(cu.DevicePrimaryCtxRetain(&context, 0));
    CUstream fresh = new_stream(0);
    new_stream(0);
    ANSWERS(cu.StreamDestroy(s), INVALID_HANDLE);
    ANSWERS(cu.EventQuery(event), INVALID_HANDLE);
    ANSWERS(cu.MemsetD8Async(device, 0, 8, fresh), INVALID_VALUE);
    ANSWERS(cu.MemFree(device), INVALID_VALUE);
    ANSWERS(cu.MemFreeHost(locked), INVALID_VALUE);
    ANSWERS(cu.MemUnmap(mapped, GRANULE), INVALID_VALUE);
    cr_assert_eq(standin->violations(), 6);
    cr_assert_not_null(strstr(standin->last_violation(), "reset"));
}

Test(hardware, a_release_takes_effect_despite_a_left_over_error)
{
    const CUdeviceptr device = device_memory(64);
    standin->set_hardware(&(standin_hardware){.left_over_errors = true});
    standin->keep_failing(NULL, 1, 0);
    ANSWERS(cu.MemFree(device), UNKNOWN);
    ANSWERS(cu.StreamDestroy(s), UNKNOWN);
    cr_assert(standin->resources().device_bytes == 0 && standin->resources().streams == 1);
    ANSWERS(cu.StreamDestroy(s), INVALID_HANDLE);
    cr_assert_eq(standin->violations(), 1);
}

Test(hardware, a_brief_context_is_remembered)
{
    standin_settings settings = standin->settings();
    settings.device_count = 4;
    reopen_standin(settings);
    OK(cu.DevicePrimaryCtxRetain(&(CUcontext){NULL}, 2));
    OK(cu.DevicePrimaryCtxRelease(2));
    cr_assert_eq(standin->devices_with_contexts(), 1U << 0 | 1U << 2);
}

Test(hardware, sharing_can_be_missing_or_refused)
{
    CUmemAllocationProp exportable = memory_on(0);
    CUmemAllocationProp rdma = memory_on(0);
    CUmemGenericAllocationHandle handle = 0;
    exportable.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    rdma.allocFlags.gpuDirectRDMACapable = 1;
    standin->set_hardware(
        &(standin_hardware){.sharing = STANDIN_RDMA, .refused_sharing = STANDIN_RDMA});
    cr_assert(has_attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED));
    cr_assert_not(has_attribute(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED));
    ANSWERS(cu.MemCreate(&handle, GRANULE, &exportable, 0), NOT_SUPPORTED);
    ANSWERS(cu.MemCreate(&handle, GRANULE, &rdma, 0), NOT_PERMITTED);
    new_handle(GRANULE);
}

Test(hardware, wsl_is_not_ready_when_memory_is_short)
{
    standin->set_hardware(&(standin_hardware){.wsl = true});
    ANSWERS(cu.MemAlloc(&(CUdeviceptr){0}, 1024 * GIB), NOT_READY);
    cr_assert_not(has_attribute(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS));
    ANSWERS(cu.MemPrefetchAsync(managed_memory(64), 64, 0, s), INVALID_DEVICE);
}

Test(hardware, streams_and_the_first_kernel_need_memory)
{
    const size_t total = standin->settings().device_bytes;
    standin->set_hardware(&(standin_hardware){.stream_bytes = MIB, .kernel_bytes = 8 * MIB});
    const CUdeviceptr most = device_memory(total - MIB);
    CUstream last = new_stream(0);
    ANSWERS(cu.StreamCreate(&(CUstream){NULL}, 0), OUT_OF_MEMORY);
    OK(cu.StreamDestroy(last));
    ANSWERS(standin->launch(s, NULL, NULL, 0, NULL, 0), OUT_OF_MEMORY);
    OK(cu.MemFree(most));
    OK(standin->launch(s, NULL, NULL, 0, NULL, 0));
    device_memory(total - 8 * MIB);
    OK(standin->launch(s, NULL, NULL, 0, NULL, 0));
}

Test(hardware, a_stall_delays_the_streams_that_share_its_queue)
{
    CUstream streams[3];
    standin->set_hardware(&(standin_hardware){.queues = 2});
    for (size_t i = 0; i < 3; i++)
        streams[i] = new_stream(CU_STREAM_NON_BLOCKING);
    OK(standin->stall(streams[0]));
    OK(standin->launch(streams[1], NULL, NULL, 0, NULL, 0));
    OK(standin->launch(streams[2], NULL, NULL, 0, NULL, 0));
    cr_assert(has_finished(streams[1]) && !has_finished(streams[2]));
    OK(standin->release(streams[0]));
    OK(cu.StreamSynchronize(streams[2]));
}

Test(hardware, a_collective_ends_when_every_rank_has_started)
{
    OK(standin->collective(s, 7, 2));
    cr_assert_not(has_finished(s));
    OK(standin->launch(s2, NULL, NULL, 0, NULL, 0));
    OK(standin->collective(s2, 7, 2));
    OK(cu.StreamSynchronize(s));
    OK(cu.StreamSynchronize(s2));
}

Test(hardware, a_rank_that_waits_for_the_others_collective_deadlocks)
{
    OK(standin->collective(s, 7, 2));
    OK(cu.StreamWaitEvent(s2, recorded_on(s), 0));
    OK(standin->collective(s2, 7, 2));
    cr_assert(!has_finished(s) && !has_finished(s2));
}
