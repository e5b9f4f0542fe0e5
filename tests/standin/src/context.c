/* Primary contexts, and each thread's stack of current ones. */
#include "tests/standin/src/memory.h"
#include "tests/standin/src/stream.h"

static bool is_context(CUcontext context)
{
    for (CUdevice device = 0; device < driver.settings.device_count; device++)
        if (context == &driver.devices[device])
            return true;
    return false;
}

static CUcontext top_of_stack(void)
{
    const struct thread *thread = this_thread();
    return thread->depth ? thread->contexts[thread->depth - 1] : NULL;
}

static CUresult check_alive(CUcontext context)
{
    REQUIRE(context && is_context(context), INVALID_CONTEXT);
    REQUIRE(context->active, CONTEXT_IS_DESTROYED);
    return CUDA_SUCCESS;
}

CUresult context_check(CUcontext context)
{
    TRY(check_alive(context));
    return context->fault;
}

CUresult context_current(CUcontext *out)
{
    *out = top_of_stack();
    return context_check(*out);
}

int gpubuf_standin_current_device(void)
{
    CUcontext context = top_of_stack();
    return context ? device_of(context) : -1;
}

CUresult context_load_kernels(CUcontext context)
{
    if (!context->kernels_loaded)
        TRY(device_charge_overhead(context, driver.hardware.kernel_bytes));
    context->kernels_loaded = true;
    return CUDA_SUCCESS;
}

static CUresult activate(CUcontext context)
{
    static unsigned long long last_id;
    TRY(device_charge_overhead(context, driver.hardware.context_bytes));
    context->active = true;
    context->id = ++last_id;
    driver.devices_with_contexts |= 1U << device_of(context);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *out, CUdevice device)
{
    ENTER(ALLOCATES);
    REQUIRE(out, INVALID_VALUE);
    TRY(device_check(device));
    if (!driver.devices[device].active)
        TRY(activate(&driver.devices[device]));
    *out = &driver.devices[device];
    (*out)->retains++;
    driver.live.context_retains++;
    return CUDA_SUCCESS;
}

static void reset(CUcontext context)
{
    streams_drop(context);
    events_drop(context);
    allocations_drop(context);
    for (CUdevice device = 0; device < driver.settings.device_count; device++)
        driver.devices[device].enabled_peers &= ~(1U << device_of(context));
    context->enabled_peers = 0;
    context->fault = CUDA_SUCCESS;
    context->overhead_bytes = 0;
    context->kernels_loaded = false;
    context->active = false;
    context->resets++;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
    ENTER(RELEASES);
    TRY(device_check(device));
    CUcontext context = &driver.devices[device];
    if (context->retains == 1)
        work_wait_for_context(context);
    REQUIRE(context->retains, INVALID_CONTEXT);
    driver.live.context_retains--;
    if (--context->retains)
        return released();
    /* What was left behind goes on counting as a leak, unless a fault made freeing impossible. */
    const standin_resources before = driver.live;
    const bool faulted = context->fault != CUDA_SUCCESS;
    reset(context);
    if (!faulted)
        driver.live = before;
    return released();
}

/* What cudaDeviceReset does. Those who retained the context must still release it. */
CUresult cuDevicePrimaryCtxReset(CUdevice device)
{
    ENTER(PLAIN);
    TRY(device_check(device));
    CUcontext context = &driver.devices[device];
    work_wait_for_context(context);
    allocations_remember_as_dead(context);
    vmm_drop(context);
    reset(context);
    return CUDA_SUCCESS;
}

CUresult cuCtxGetId(CUcontext context, unsigned long long *out)
{
    ENTER(THREAD_STATE);
    REQUIRE(out, INVALID_VALUE);
    context = context ? context : top_of_stack();
    TRY(check_alive(context));
    *out = context->id;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active)
{
    ENTER(PLAIN);
    REQUIRE(flags && active, INVALID_VALUE);
    TRY(device_check(device));
    *flags = 0;
    *active = driver.devices[device].active;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context)
{
    ENTER(THREAD_STATE);
    struct thread *thread = this_thread();
    REQUIRE(is_context(context), INVALID_CONTEXT);
    if (thread->depth == CONTEXT_STACK_DEPTH) {
        violation("%d contexts were pushed and not popped", CONTEXT_STACK_DEPTH);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    thread->contexts[thread->depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *out)
{
    ENTER(THREAD_STATE);
    REQUIRE(top_of_stack(), INVALID_CONTEXT);
    if (out)
        *out = top_of_stack();
    this_thread()->depth--;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    ENTER(THREAD_STATE);
    struct thread *thread = this_thread();
    REQUIRE(!context || is_context(context), INVALID_CONTEXT);
    if (thread->depth)
        thread->depth--;
    if (context)
        thread->contexts[thread->depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *out)
{
    ENTER(THREAD_STATE);
    REQUIRE(out, INVALID_VALUE);
    *out = top_of_stack();
    return CUDA_SUCCESS;
}

static CUresult get_device(CUdevice *out, CUcontext context)
{
    REQUIRE(out, INVALID_VALUE);
    TRY(check_alive(context));
    *out = device_of(context);
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *out)
{
    ENTER(PLAIN);
    return get_device(out, top_of_stack());
}

#if CUDA_VERSION >= 13000
CUresult cuCtxGetDevice_v2(CUdevice *out, CUcontext context)
{
    ENTER(PLAIN);
    return get_device(out, context ? context : top_of_stack());
}
#endif

static CUresult synchronize(CUcontext context)
{
    TRY(context_check(context));
    struct capture *capture = capture_in_context(context, false);
    if (capture)
        return capture_invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    work_wait_for_context(context);
    return context->fault;
}

CUresult cuCtxSynchronize(void)
{
    ENTER(UNSAFE_IN_CAPTURE);
    return synchronize(top_of_stack());
}

#if CUDA_VERSION >= 13000
CUresult cuCtxSynchronize_v2(CUcontext context)
{
    ENTER(UNSAFE_IN_CAPTURE);
    return synchronize(context ? context : top_of_stack());
}
#endif

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags)
{
    ENTER(PLAIN);
    CUcontext context = NULL;
    TRY(context_current(&context));
    TRY(context_check(peer));
    REQUIRE(!flags, INVALID_VALUE);
    REQUIRE(devices_are_peers(device_of(context), device_of(peer)), PEER_ACCESS_UNSUPPORTED);
    const unsigned bit = 1U << device_of(peer);
    REQUIRE(!(context->enabled_peers & bit), PEER_ACCESS_ALREADY_ENABLED);
    context->enabled_peers |= bit;
    return CUDA_SUCCESS;
}
