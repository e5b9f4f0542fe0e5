/* Each control of standin.h does what it says. */
#include "tests/standin/fixture.h"

#include <stdlib.h>

SUITE(controls, open_standin);

Test(controls, counters)
{
    const CUdeviceptr address = device_memory(64);
    char bytes[16] = {0};
    standin->reset_counters();
    OK(cu.MemcpyHtoDAsync(address, bytes, 16, s));
    OK(cu.MemcpyDtoDAsync(address + 16, address, 8, s));
    cr_assert(standin->host_waits() == 0 && standin->pending() == 2);
    OK(cu.MemcpyDtoHAsync(bytes, address, 4, s));
    const standin_traffic moved = standin->traffic();
    cr_assert(moved.to_device == 16 && moved.within_device == 8 && moved.to_host == 4);
    cr_assert(standin->calls(NULL) == 3 && standin->calls("cuMemcpyHtoDAsync") == 1);
    cr_assert(standin->host_waits() == 1 && standin->pending() == 0);
}

static void misspell(void)
{
    standin->calls("cuMemAloc");
}

Test(controls, a_misspelt_name_aborts)
{
    expect_abort(misspell, "cuMemAloc: no such function");
}

Test(controls, leaks_outlive_the_context)
{
    OK(cu.MemFree(device_memory(1000)));
    device_memory(10);
    locked_memory(20);
    managed_memory(30);
    new_event();
    OK(cu.DevicePrimaryCtxRelease(0));
    const standin_resources live = standin->resources();
    cr_assert(live.device_bytes == 10 && live.device_peak == 1000);
    cr_assert(live.locked_bytes == 20 && live.managed_bytes == 30);
    cr_assert(live.streams == 2 && live.events == 1 && live.context_retains == 0);
}

Test(controls, the_nth_call_fails_once_and_does_nothing)
{
    CUdeviceptr address = 0;
    standin->fail_call(2);
    OK(cu.StreamQuery(s));
    cr_assert_null(standin->failed_call());
    ANSWERS(cu.MemAlloc(&address, 8), OUT_OF_MEMORY);
    cr_assert_str_eq(standin->failed_call(), "cuMemAlloc");
    cr_assert(address == 0 && standin->resources().device_bytes == 0);
    standin->fail_named_call("cuMemsetD8Async", 1);
    address = device_memory(8);
    ANSWERS(cu.MemsetD8Async(address, 0, 8, s), UNKNOWN);
    cr_assert_eq(standin->pending(), 0);
    OK(cu.MemsetD8Async(address, 0, 8, s));
}

Test(controls, a_persistent_failure_lasts_until_it_is_disarmed)
{
    standin->keep_failing("cuStreamQuery", 2, CUDA_ERROR_NOT_SUPPORTED);
    standin->keep_failing("cuMemAlloc", 1, 0);
    OK(cu.StreamQuery(s));
    for (int call = 0; call < 3; call++) {
        ANSWERS(cu.StreamQuery(s), NOT_SUPPORTED);
        ANSWERS(cu.MemAlloc(&(CUdeviceptr){0}, 8), OUT_OF_MEMORY);
        OK(cu.StreamSynchronize(s));
    }
    cr_assert_str_eq(standin->failed_call(), "cuStreamQuery");
    cr_assert_eq(standin->failed_calls(), 6);
    standin->stop_failing();
    OK(cu.StreamQuery(s));
}

Test(controls, a_persistent_failure_of_all_calls_spares_the_threads_own_state)
{
    standin->keep_failing(NULL, 1, 0);
    ANSWERS(cu.StreamSynchronize(s), UNKNOWN);
    OK(cu.CtxPopCurrent(&(CUcontext){NULL}));
    OK(cu.ThreadExchangeStreamCaptureMode(&(CUstreamCaptureMode){CU_STREAM_CAPTURE_MODE_RELAXED}));
    ANSWERS(cu.StreamQuery(s), UNKNOWN);
}

Test(controls, memory_can_be_withheld)
{
    CUdeviceptr address = 0;
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    standin->fail_allocations(true);
    ANSWERS(cu.MemAlloc(&address, 1), OUT_OF_MEMORY);
    ANSWERS(cu.MemHostAlloc(&(void *){NULL}, 1, 0), OUT_OF_MEMORY);
    standin->fail_allocations(false);
    standin->take_memory(0, standin->settings().device_bytes - MIB);
    OK(cu.MemGetInfo(&free_bytes, &total_bytes));
    cr_assert_eq(free_bytes, MIB);
    ANSWERS(cu.MemAlloc(&address, MIB + 1), OUT_OF_MEMORY);
    standin->take_memory(0, 0);
    OK(cu.MemAlloc(&address, MIB + 1));
}

Test(controls, a_stall_holds_until_released_even_without_its_stream)
{
    OK(standin->stall(s));
    CUevent event = recorded_on(s);
    OK(cu.StreamDestroy(s));
    for (int poll = 0; poll < 100; poll++)
        ANSWERS(cu.EventQuery(event), NOT_READY);
    OK(standin->release(s));
    OK(cu.EventSynchronize(event));
}

static void set_flag(void *flag)
{
    *(bool *)flag = true;
}

Test(controls, a_fault_is_sticky)
{
    CUdeviceptr address = device_memory(8);
    CUevent finished = recorded_on(s2);
    bool ran = false;
    OK(standin->fault(s));
    OK(cu.LaunchHostFunc(s, set_flag, &ran));
    OK(cu.EventQuery(finished));
    ANSWERS(cu.StreamSynchronize(s), LAUNCH_FAILED);
    ANSWERS(cu.EventQuery(finished), LAUNCH_FAILED);
    ANSWERS(cu.MemAlloc(&address, 8), LAUNCH_FAILED);
    ANSWERS(cu.MemFree(address), LAUNCH_FAILED);
    ANSWERS(cu.EventRecord(finished, s2), LAUNCH_FAILED);
    cr_assert_not(ran);
}

static void add_to_two_rows(void *const *data, void *amount)
{
    uint32_t *words = data[0];
    words[0] += *(uint32_t *)amount;
    words[2] += *(uint32_t *)amount;
}

Test(controls, a_captured_kernel_sees_adjacent_mappings_as_one)
{
    const CUdeviceptr base = reserve(2 * GRANULE);
    const CUdeviceptr first = base + GRANULE - 4;
    const standin_range rows = {pointer_to(first), 4, STANDIN_READ_WRITE, 2, 8};
    uint32_t amount = 5;
    map_new(base + GRANULE, GRANULE);
    map_new(base, GRANULE);
    OK(cu.MemsetD32Async(first, 1, 3, s));
    OK(cu.StreamBeginCapture(s, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(standin->launch(s, add_to_two_rows, &amount, sizeof amount, &rows, 1));
    amount = 0;
    CUgraphExec graph = finish_graph();
    OK(cu.GraphLaunch(graph, s));
    OK(cu.GraphLaunch(graph, s2));
    cr_assert(word_at(first) == 11 && word_at(first + 4) == 1 && word_at(first + 8) == 11);
    cr_assert_eq(standin->violations(), 0);
}

static void check_second_device(bool peers)
{
    standin_settings settings = standin->settings();
    settings.device_count = 4;
    settings.peer_access = peers;
    reopen_standin(settings);
    const CUdeviceptr near = device_memory(4);
    const CUdeviceptr mapped = reserve(GRANULE);
    map_new(mapped, GRANULE);
    CUcontext other = NULL;
    int can_access = -1;
    OK(cu.DevicePrimaryCtxRetain(&other, 3));
    OK(cu.CtxPushCurrent(other));
    const CUdeviceptr far = device_memory(4);
    ANSWERS(cu.EventRecord(new_event(), s), INVALID_HANDLE);
    OK(cu.DeviceCanAccessPeer(&can_access, 3, 0));
    cr_assert_eq(can_access, peers);
    ANSWERS(cu.MemsetD32Async(near, 4, 1, NULL), INVALID_VALUE);
    cr_assert_eq(cu.CtxEnablePeerAccess(context, 0) == CUDA_SUCCESS, peers);
    cr_assert_eq(cu.MemsetD32Async(near, 4, 1, NULL) == CUDA_SUCCESS, peers);
    cr_assert_eq(allow_access(mapped, GRANULE, 3) == CUDA_SUCCESS, peers);
    OK(cu.MemsetD32Async(far, 9, 1, NULL));
    OK(cu.MemcpyPeerAsync(near, context, far, other, 4, NULL));
    cr_assert(word_at(near) == 9 && standin->traffic().between_devices == 4);
}

Test(controls, several_devices)
{
    check_second_device(true);
    check_second_device(false);
}

Test(controls, the_environment_makes_an_older_driver)
{
    const CUmemAllocationProp properties = memory_on(0);
    setenv("GPUBUF_STANDIN_VERSION", "12000", 1);
    setenv("GPUBUF_STANDIN_MEMORY", "3MiB", 1);
    setenv("GPUBUF_STANDIN_VMM", "0", 1);
    standin->reset(NULL);
    open_device();
    cr_assert_eq(standin->settings().device_bytes, 3 * MIB);
    cr_assert_null(driver_function("cuMemcpyBatchAsync", 12080));
    ANSWERS(cu.MemCreate(&(CUmemGenericAllocationHandle){0}, GRANULE, &properties, 0),
            NOT_SUPPORTED);
    setenv("GPUBUF_STANDIN_DEVICES", "0", 1);
    standin->reset(NULL);
    ANSWERS(cu.Init(0), NO_DEVICE);
}

static void read_environment(void)
{
    standin->reset(NULL);
}

Test(controls, a_bad_setting_aborts)
{
    setenv("GPUBUF_STANDIN_MEMORY", "3 potatoes", 1);
    expect_abort(read_environment, "GPUBUF_STANDIN_MEMORY");
}
