/* What a global-mode capture on stream `s` allows, and what loses it. */
#include "tests/standin/fixture.h"

static CUevent outside, inside;
static CUdeviceptr device;
static uint32_t *locked;

static void begin_capture(void)
{
    open_device();
    outside = recorded_on(s2);
    inside = new_event();
    device = device_memory(256);
    locked = locked_memory(256);
    OK(cu.CtxSynchronize());
    OK(cu.StreamBeginCapture(s, CU_STREAM_CAPTURE_MODE_GLOBAL));
}

SUITE(capture, begin_capture);

static void expect_lost(void)
{
    CUgraph graph = NULL;
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    cr_assert_neq(cu.StreamEndCapture(s, &graph), CUDA_SUCCESS);
    OK(cu.StreamIsCapturing(s, &status));
    cr_assert(!graph && status == CU_STREAM_CAPTURE_STATUS_NONE);
}

static CUresult query_outside(void)
{
    return cu.EventQuery(outside);
}

#define LOSES_CAPTURE(name, call, error)                                                           \
    Test(capture, name)                                                                            \
    {                                                                                              \
        ANSWERS(call, error);                                                                      \
        expect_lost();                                                                             \
    }

// clang-format off
LOSES_CAPTURE(allocation, cu.MemAlloc(&device, 256), STREAM_CAPTURE_UNSUPPORTED)
LOSES_CAPTURE(free, cu.MemFree(device), STREAM_CAPTURE_UNSUPPORTED)
LOSES_CAPTURE(host_allocation, cu.MemHostAlloc(&(void *){NULL}, 256, 0), STREAM_CAPTURE_UNSUPPORTED)
LOSES_CAPTURE(event_query, query_outside(), STREAM_CAPTURE_UNSUPPORTED)
LOSES_CAPTURE(event_wait, cu.EventSynchronize(outside), STREAM_CAPTURE_UNSUPPORTED)
LOSES_CAPTURE(outside_dependency, cu.StreamWaitEvent(s, outside, 0), STREAM_CAPTURE_ISOLATION)
LOSES_CAPTURE(stream_query, cu.StreamQuery(s), STREAM_CAPTURE_UNSUPPORTED)
LOSES_CAPTURE(other_stream_wait, cu.StreamSynchronize(s2), STREAM_CAPTURE_UNSUPPORTED)
LOSES_CAPTURE(context_wait, cu.CtxSynchronize(), STREAM_CAPTURE_UNSUPPORTED)
LOSES_CAPTURE(other_threads_query, on_new_thread(query_outside), STREAM_CAPTURE_UNSUPPORTED)

Test(capture, query_of_a_captured_event)
// clang-format on
{
    OK(cu.EventRecord(inside, s));
    ANSWERS(cu.EventQuery(inside), CAPTURED_EVENT);
    expect_lost();
}

static void order(CUstream first, CUstream second)
{
    OK(cu.EventRecord(inside, first));
    OK(cu.StreamWaitEvent(second, inside, 0));
}

Test(capture, a_fork_never_joined)
{
    order(s, s2);
    OK(cu.MemsetD32Async(device, 1, 1, s2));
    expect_lost();
}

Test(capture, harmless_calls)
{
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    map_new(reserve(GRANULE), GRANULE);
    new_event();
    OK(cu.MemcpyHtoDAsync(device, locked, 256, s));
    OK(cu.MemGetInfo(&free_bytes, &total_bytes));
    cr_assert_not_null(finish_graph());
}

Test(capture, a_relaxed_thread_may_allocate_and_query)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    OK(cu.ThreadExchangeStreamCaptureMode(&mode));
    cr_assert_eq(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
    device_memory(256);
    OK(query_outside());
    cr_assert_not_null(finish_graph());
}

Test(capture, not_even_a_relaxed_thread_may_wait_for_the_context)
{
    OK(cu.ThreadExchangeStreamCaptureMode(&(CUstreamCaptureMode){CU_STREAM_CAPTURE_MODE_RELAXED}));
    cr_assert_neq(cu.CtxSynchronize(), CUDA_SUCCESS);
    expect_lost();
}

Test(capture, a_graph_runs_at_each_launch_and_not_before)
{
    locked[1] = 0;
    OK(cu.MemcpyHtoDAsync(device, locked, 4, s));
    order(s, s2);
    OK(cu.MemcpyDtoHAsync(locked + 1, device, 4, s2));
    order(s2, s);
    CUgraphExec graph = finish_graph();
    OK(cu.CtxSynchronize());
    cr_assert_eq(locked[1], 0);
    for (uint32_t round = 1; round <= 3; round++) {
        locked[0] = round;
        OK(cu.GraphLaunch(graph, s2));
        OK(cu.StreamSynchronize(s2));
        cr_assert_eq(locked[1], round);
    }
    OK(cu.GraphExecDestroy(graph));
}
