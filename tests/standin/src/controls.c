/* The controls of standin.h. */
#include "tests/standin/src/memory.h"
#include "tests/standin/src/stream.h"

#include <string.h>

static standin_settings settings(void)
{
    LOCKED;
    return driver.settings;
}

static void reset(const standin_settings *wanted)
{
    LOCKED;
    driver_restart(wanted);
}

static standin_hardware hardware(void)
{
    LOCKED;
    return driver.hardware;
}

static void set_hardware(const standin_hardware *wanted)
{
    LOCKED;
    driver.hardware = *wanted;
}

static unsigned devices_with_contexts(void)
{
    LOCKED;
    return driver.devices_with_contexts;
}

static uint64_t calls(const char *name)
{
    LOCKED;
    return name ? function_named(name)->calls : functions_total_calls();
}

static uint64_t host_waits(void)
{
    LOCKED;
    return driver.host_waits;
}

static standin_traffic traffic(void)
{
    LOCKED;
    return driver.traffic;
}

static void reset_counters(void)
{
    LOCKED;
    functions_reset_calls();
    driver.host_waits = 0;
    driver.failed_calls = 0;
    driver.traffic = (standin_traffic){0};
    driver.live.device_peak = driver.live.device_bytes;
    driver.live.locked_peak = driver.live.locked_bytes;
    driver.live.managed_peak = driver.live.managed_bytes;
}

static standin_resources resources(void)
{
    LOCKED;
    return driver.live;
}

static size_t pending(void)
{
    LOCKED;
    size_t count = 0;
    for (size_t i = 0; fifo_at(i); i++)
        count += fifo_at(i)->issued - fifo_at(i)->done;
    return count;
}

static void fail_named_call(const char *name, uint64_t nth)
{
    LOCKED;
    failure_arm_once(name, nth);
}

static void before_call(const char *name, void (*interlude)(void *), void *argument)
{
    LOCKED;
    driver.interlude = (struct interlude){function_named(name), interlude, argument};
}

static void keep_failing(const char *name, uint64_t nth, int result)
{
    LOCKED;
    failure_arm_persistent(name, nth, (CUresult)result);
}

static void stop_failing(void)
{
    LOCKED;
    failures_disarm();
}

static uint64_t failed_calls(void)
{
    LOCKED;
    return driver.failed_calls;
}

static void fail_call(uint64_t nth)
{
    fail_named_call(NULL, nth);
}

static const char *failed_call(void)
{
    LOCKED;
    return driver.failed_call;
}

static void fail_allocations(bool on)
{
    LOCKED;
    driver.fail_allocations = on;
}

static void take_memory(int device, size_t bytes)
{
    LOCKED;
    if (device_check(device) != CUDA_SUCCESS)
        fatal("take_memory", "no such device");
    driver.devices[device].foreign_bytes = bytes;
}

static int stall(standin_stream handle)
{
    LOCKED;
    struct stream *stream = NULL;
    TRY(stream_find_uncaptured(handle, &stream));
    return stream_submit(stream, op_create(OP_STALL, NULL, 0, 0));
}

static int release(standin_stream handle)
{
    LOCKED;
    if (stream_is_special(handle)) {
        struct stream *stream = NULL;
        TRY(stream_find(handle, &stream));
        handle = stream->handle;
    }
    CUresult result = CUDA_ERROR_INVALID_HANDLE;
    for (size_t i = 0; fifo_at(i); i++) {
        if (fifo_at(i)->handle == handle) {
            fifo_at(i)->released = fifo_at(i)->issued;
            result = CUDA_SUCCESS;
        }
    }
    driver_wake();
    return result;
}

static int collective(standin_stream handle, uint64_t id, unsigned ranks)
{
    LOCKED;
    struct stream *stream = NULL;
    TRY(stream_find_uncaptured(handle, &stream));
    struct op *op = op_create(OP_COLLECTIVE, NULL, 0, 0);
    op->collective.id = id;
    op->collective.ranks = ranks;
    return stream_submit(stream, op);
}

static void run_fault(struct op *op, void *const *data)
{
    (void)data;
    op->faulted->fault = CUDA_ERROR_LAUNCH_FAILED;
}

static int fault(standin_stream handle)
{
    LOCKED;
    struct stream *stream = NULL;
    TRY(stream_find(handle, &stream));
    struct op *op = op_create(OP_KERNEL, NULL, 0, 0);
    op->run = run_fault;
    op->faulted = stream->context;
    return stream_submit(stream, op);
}

static void run_kernel(struct op *op, void *const *data)
{
    op->kernel.function(data, op->kernel.copied ? op_payload(op) : op->kernel.argument);
}

static int launch(standin_stream handle, standin_kernel *kernel, const void *argument,
                  size_t argument_bytes, const standin_range *ranges, size_t count)
{
    LOCKED;
    struct stream *stream = NULL;
    TRY(stream_find(handle, &stream));
    for (size_t i = 0; i < count; i++) {
        if (ranges[i].bytes && !range_is_reachable(&ranges[i], stream->context, REACH_BY_KERNEL)) {
            violation("device %d cannot reach range %zu of a kernel, %zu bytes at %p",
                      device_of(stream->context), i, ranges[i].bytes, ranges[i].address);
            return CUDA_ERROR_ILLEGAL_ADDRESS;
        }
    }
    TRY(context_load_kernels(stream->context));
    struct op *op = op_create(OP_KERNEL, ranges, count, argument_bytes);
    op->name = "a kernel";
    op->run = kernel ? run_kernel : NULL;
    op->kernel.function = kernel;
    op->kernel.argument = as_pointer((uintptr_t)argument);
    op->kernel.copied = argument_bytes > 0;
    if (argument_bytes)
        memcpy(op_payload(op), argument, argument_bytes);
    return stream_submit(stream, op);
}

static void cpu_access(standin_range range)
{
    LOCKED;
    if (range.bytes && is_device_address((uintptr_t)range.address))
        violation("the CPU touches device memory at %p", range.address);
    else
        race_check(NULL, &range, range.mode & STANDIN_WRITE ? "writes" : "reads");
}

static void run_pending(void)
{
    LOCKED;
    struct clock all = {0};
    work_everything(NULL, &all);
    work_advance(&all);
    clock_clear(&all);
}

static void count_violations(bool on)
{
    LOCKED;
    driver.count_violations = on;
}

static uint64_t violations(void)
{
    LOCKED;
    return driver.violations;
}

static const char *last_violation(void)
{
    static _Thread_local char copy[MESSAGE_BYTES];
    LOCKED;
    return memcpy(copy, driver.last_violation, sizeof copy);
}

__attribute__((visibility("default"))) const standin_controls gpubuf_standin_controls = {
    .settings = settings,
    .reset = reset,
    .calls = calls,
    .host_waits = host_waits,
    .traffic = traffic,
    .reset_counters = reset_counters,
    .resources = resources,
    .pending = pending,
    .fail_call = fail_call,
    .fail_named_call = fail_named_call,
    .failed_call = failed_call,
    .fail_allocations = fail_allocations,
    .take_memory = take_memory,
    .stall = stall,
    .release = release,
    .fault = fault,
    .launch = launch,
    .cpu_access = cpu_access,
    .run_pending = run_pending,
    .count_violations = count_violations,
    .violations = violations,
    .last_violation = last_violation,
    .keep_failing = keep_failing,
    .stop_failing = stop_failing,
    .failed_calls = failed_calls,
    .hardware = hardware,
    .set_hardware = set_hardware,
    .devices_with_contexts = devices_with_contexts,
    .collective = collective,
    .before_call = before_call,
};
