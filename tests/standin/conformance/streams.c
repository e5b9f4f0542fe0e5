/* Streams and events. */
#include "tests/standin/fixture.h"

SUITE(streams, open_device);

Test(streams, an_event_never_recorded_is_complete)
{
    CUevent event = new_event();
    OK(cu.EventQuery(event));
    OK(cu.StreamWaitEvent(s, event, 0));
    OK(cu.StreamQuery(s));
}

Test(streams, only_timing_events_give_a_time)
{
    CUevent events[2];
    float milliseconds = -1;
    for (size_t i = 0; i < 2; i++) {
        OK(cu.EventCreate(&events[i], CU_EVENT_DEFAULT));
        OK(cu.EventRecord(events[i], s));
        OK(cu.MemsetD8Async(device_memory(MIB), 0, MIB, s));
    }
    CUevent untimed = recorded_on(s);
    OK(cu.EventSynchronize(untimed));
    OK(cu.EventElapsedTime(&milliseconds, events[0], events[1]));
    cr_assert_gt(milliseconds, 0);
    ANSWERS(cu.EventElapsedTime(&milliseconds, untimed, untimed), INVALID_HANDLE);
}

Test(streams, a_wait_keeps_the_record_that_it_saw)
{
    CUstream idle = new_stream(CU_STREAM_NON_BLOCKING);
    stall_stream(s);
    CUevent event = recorded_on(s);
    ANSWERS(cu.EventQuery(event), NOT_READY);
    OK(cu.StreamWaitEvent(s2, event, 0));
    OK(cu.EventRecord(event, idle));
    OK(cu.EventSynchronize(event));
    ANSWERS(cu.StreamQuery(s2), NOT_READY);
    resume_stream();
    OK(cu.StreamSynchronize(s2));
}

Test(streams, polling_ends)
{
    uint32_t *word = locked_memory(4);
    OK(cu.MemsetD32Async((uintptr_t)word, 3, 1, s));
    CUevent event = recorded_on(s);
    CUresult result = CUDA_ERROR_NOT_READY;
    while (result == CUDA_ERROR_NOT_READY)
        result = cu.EventQuery(event);
    OK(result);
    cr_assert_eq(*word, 3);
}

Test(streams, a_handle_is_reused_and_an_id_is_not)
{
    unsigned long long old_id = 0;
    unsigned long long new_id = 0;
    CUcontext owner = NULL;
    OK(cu.StreamGetId(s, &old_id));
    OK(cu.StreamDestroy(s));
    CUstream next = new_stream(CU_STREAM_NON_BLOCKING);
    OK(cu.StreamGetId(next, &new_id));
    OK(cu.StreamGetCtx(next, &owner));
    cr_assert(next == s && new_id != old_id && owner == context);
}

Test(streams, work_outlives_its_stream)
{
    const CUdeviceptr address = device_memory(4);
    stall_stream(s);
    OK(cu.MemsetD32Async(address, 8, 1, s));
    CUevent event = recorded_on(s);
    OK(cu.StreamDestroy(s));
    ANSWERS(cu.EventQuery(event), NOT_READY);
    resume_stream();
    cr_assert_eq(word_at(address), 8);
}

static void expect_implicit_order(CUstream first, CUstream second)
{
    stall_stream(first);
    CUevent event = recorded_on(second);
    ANSWERS(cu.EventQuery(event), NOT_READY);
    OK(cu.EventSynchronize(recorded_on(s)));
    resume_stream();
    OK(cu.EventSynchronize(event));
}

Test(streams, the_legacy_stream_is_ordered_with_blocking_streams_only)
{
    CUstream blocking = new_stream(CU_STREAM_DEFAULT);
    expect_implicit_order(blocking, NULL);
    expect_implicit_order(CU_STREAM_LEGACY, blocking);
    expect_implicit_order(CU_STREAM_PER_THREAD, NULL);
}

static CUresult wait_for_own_stream(void)
{
    const CUresult result = cu.CtxSetCurrent(context);
    return result ? result : cu.StreamSynchronize(CU_STREAM_PER_THREAD);
}

Test(streams, each_thread_has_its_own_stream)
{
    stall_stream(CU_STREAM_PER_THREAD);
    OK(on_new_thread(wait_for_own_stream));
    ANSWERS(cu.StreamQuery(CU_STREAM_PER_THREAD), NOT_READY);
    resume_stream();
}

static CUevent shared_event;
static CUdeviceptr shared_memory;

static CUresult allocate(void)
{
    return cu.MemAlloc(&shared_memory, 256);
}

static CUresult record_on_legacy(void)
{
    return cu.EventRecord(shared_event, NULL);
}

static CUresult use_created_streams(void)
{
    CUresult result = cu.EventRecord(shared_event, s);
    result = result ? result : cu.StreamWaitEvent(s2, shared_event, 0);
    result = result ? result : cu.MemcpyHtoDAsync(shared_memory, "abc", 4, s);
    result = result ? result : cu.StreamSynchronize(s);
    return result ? result : cu.EventQuery(shared_event);
}

Test(streams, a_created_stream_needs_no_current_context)
{
    shared_event = new_event();
    shared_memory = device_memory(4);
    OK(on_new_thread(use_created_streams));
    ANSWERS(on_new_thread(record_on_legacy), INVALID_CONTEXT);
    ANSWERS(on_new_thread(allocate), INVALID_CONTEXT);
}

static void allocate_in_host_function(void *result)
{
    *(CUresult *)result = allocate();
}

Test(streams, a_host_function_may_not_call_the_driver)
{
    CUresult result = CUDA_SUCCESS;
    OK(cu.LaunchHostFunc(s, allocate_in_host_function, &result));
    OK(cu.StreamSynchronize(s));
    ANSWERS(result, NOT_PERMITTED);
}
